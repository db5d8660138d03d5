from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.boxes.geometry import from_corners, to_corners
from darknet_py.data.anchors import box_sizes
from darknet_py.data.augment.sample import Sample
from darknet_py.data.dataset import Dataset
from darknet_py.data.loading.batches import DetectorBatches, Request
from darknet_py.data.loading.cache import ImageCache
from darknet_py.data.tiles import as_trained, draw_tile
from darknet_py.media.images import image_size, write_image
from tests.support import plan_of

CFG = "[net] width=32 height=32 channels=3 tile=64 [conv] filters=7 [yolo] classes=2"
NET = plan_of(CFG).net
SMALL, LARGE = (300, 20, 316, 32), (10, 100, 210, 190)


def scene(*patches):
    """Patch number N has class N, and the grey level 100 + N."""
    image = np.zeros((200, 400, 3), np.uint8)
    for number, (left, top, right, bottom) in enumerate(patches):
        image[top:bottom, left:right] = 100 + number
    boxes = from_corners(np.reshape(patches, (-1, 4)) / (400, 200, 400, 200))
    return Sample(image, np.column_stack([boxes, range(len(boxes))]).astype(np.float32))


def assert_boxes_bound_their_patches(image, truths):
    for truth in truths:
        y, x = (image[..., 0] == 100 + truth[4]).nonzero()
        corners = to_corners(truth[:4]) * (image_size(image) * 2)
        assert corners == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=0.01)


def dataset_of(*samples):
    paths = [Path(f"{number}.png") for number in range(len(samples))]
    for path, sample in zip(paths, samples, strict=True):
        write_image(path, sample.image)
    return Dataset(Path("train.txt"), paths, [sample.truths for sample in samples])


@given(st.integers(0, 2**31))
def test_a_drawn_tile_has_the_boxes_of_what_it_shows(seed):
    image, truths = draw_tile(scene(SMALL, LARGE), NET, np.random.default_rng(seed))
    assert image_size(image) in [(64, 64), (400, 200)]
    assert_boxes_bound_their_patches(image, truths)
    if image_size(image) == (64, 64) and (image[..., 0] == 100).sum() > 16 * 12 / 2:
        assert 0 in truths[:, 4]


def test_draws_find_a_rare_object_and_show_a_large_one_whole():
    rng = np.random.default_rng(0)
    rare, large = ([draw_tile(scene(x), NET, rng) for _ in range(300)] for x in (SMALL, LARGE))
    assert 0.4 < np.mean([len(sample.truths) for sample in rare]) < 0.6
    assert 0.05 < np.mean([len(sample.image) == 200 for sample in rare]) < 0.15
    assert np.mean([len(sample.image) == 200 and len(sample.truths) for sample in large]) > 0.45


def test_without_tiles_nothing_changes_and_no_number_is_drawn():
    whole, net = scene(SMALL), plan_of(CFG, "net.tile=0").net
    assert draw_tile(whole, net, None) is whole
    dataset = dataset_of(whole)
    assert as_trained(dataset, net) is dataset


def test_as_trained_a_dataset_is_its_tiles_and_its_large_objects():
    dataset = dataset_of(scene(SMALL, LARGE), scene(), scene(SMALL))
    Path("2.png").write_text("damaged")
    tiles = as_trained(dataset, NET)
    assert np.bincount(tiles.image_numbers).tolist() == [8 * 4 + 1, 8 * 4, 1]
    assert (tiles.image_size(32), tiles.truths(32)[:, 4].tolist()) == ((400, 200), [1])
    for index in range(33):
        assert_boxes_bound_their_patches(tiles.pixels(index), tiles.truths(index))
    assert as_trained(tiles, NET) is tiles


@pytest.mark.parametrize("letter_box", [0, 1])
def test_anchors_are_fitted_to_the_boxes_at_a_tiles_scale(letter_box):
    dataset, plan = dataset_of(scene(SMALL)), plan_of(CFG, f"net.letter_box={letter_box}")
    assert box_sizes(dataset, plan).max(axis=0) == pytest.approx([8, 6])
    assert box_sizes(dataset, plan, uncut=True).ravel() == pytest.approx([8, 6])


def batches_of(dataset, keys=""):
    plan = plan_of(CFG.replace("tile=64", f"tile=64 {keys}") + " max=5 jitter=0")
    return DetectorBatches(dataset, plan, 0, ImageCache.for_net(dataset.images, plan.net, 1))


@pytest.mark.parametrize("shuffle", [0, 1])
def test_an_image_is_drawn_as_often_as_it_has_tiles(shuffle):
    none = np.zeros((0, 5), np.float32)
    small = [Sample(np.full((64, 64, 3), 255, np.uint8), none)] * 8
    batches = batches_of(dataset_of(scene(), *small), f"batch=200 shuffle={shuffle}")
    images = batches(Request(1, range(200), (32, 32))).images
    assert len(batches.epoch) == 8 * 4 + 8
    assert np.mean(images[:, 0, 0, 0] == 0) == pytest.approx(32 / 40, abs=0 if shuffle else 0.08)


@pytest.mark.parametrize("keys", ["", "mosaic=1", "mosaic=1 mosaic_kind=yolov5"])
def test_max_cuts_no_truths_from_tiles(keys):
    patches = [(x, y, x + 12, y + 12) for x in range(4, 385, 16) for y in range(4, 185, 16)]
    batches = batches_of(dataset_of(scene(*patches[:150])), keys)
    roomy = replace(batches, plan=batches.plan.with_keys(["1.max=9999"]))
    ours, every = (make(Request(1, range(20), (32, 32))).truths for make in (batches, roomy))
    assert ours.shape[1] > 5
    assert np.array_equal(ours, every)
