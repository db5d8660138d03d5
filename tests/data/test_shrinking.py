"""`shrink`, and the cache that holds its images."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from darknet_py.data.loading import shrinking
from darknet_py.data.loading.cache import ImageCache
from darknet_py.data.loading.shrinking import shrunk_size
from darknet_py.media.images import as_pixels, image_size, read_image, upright_size
from darknet_py.media.resize import stretch
from tests.support import plan_of

NET = plan_of(
    "[net] width=32 height=24 channels=3 shrink=1.5 [conv] filters=7 [yolo] classes=2"
).net
SIDES = st.integers(1, 20_000)


def photograph(path, size=(403, 301), orientation=1, seed=0):
    """Smooth, and unlike itself when turned or mirrored."""
    pixels = cv2.resize(np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8), size)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@given(st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES))
def test_a_shrunk_image_keeps_its_shape_and_just_covers_the_least_size(size, least):
    width, height = shrunk = shrunk_size(size, least)
    if shrunk != size:
        assert min(width - least[0], height - least[1]) == 0
        assert abs(width * size[1] - height * size[0]) <= max(size) / 2
        assert width < size[0]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_shrunk_image_shows_what_detection_sees(suffix, orientation, channels):
    path = photograph(f"a.{suffix}", orientation=orientation)
    whole = read_image(path, channels)
    assert upright_size(path) == image_size(whole)
    shrunk = ImageCache.for_net([path], replace(NET, channels=channels)).read(0)
    assert shrunk.shape == ((36, 48, channels) if orientation < 5 else (64, 48, channels))
    expected = as_pixels(cv2.resize(whole, image_size(shrunk), interpolation=cv2.INTER_AREA))
    assert np.abs(shrunk.astype(int) - expected).mean() < 2


def test_the_grain_that_detection_meets_is_not_smoothed_away():
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(128, 60, (480, 640)), (0, 0), 1)
    cv2.imwrite("a.jpg", grain.astype(np.uint8))
    met = stretch(read_image("a.jpg"), (32, 24)).std() * 255
    assert ImageCache.for_net(["a.jpg"], NET).read(0).std() == pytest.approx(met, rel=0.1)


@pytest.mark.parametrize(
    ("net", "size"),
    [(replace(NET, shrink=0), (400, 300)), (replace(NET, tile=64), (400, 300)), (NET, (64, 48))],
)
def test_darknets_cfgs_tiles_and_small_images_keep_every_pixel(net, size):
    path = photograph("a.jpg", size)
    assert np.array_equal(ImageCache.for_net([path], net).read(0), read_image(path))


def test_a_jpeg_that_is_cut_short_is_shrunk_and_reported():
    path = Path(photograph("a.jpg"))
    path.write_bytes(path.read_bytes()[:-500])
    cache = ImageCache.for_net(["a.jpg"], NET)
    assert (cache.read(0).shape, cache.flawed()) == ((36, 48, 3), ["a.jpg"])


@pytest.mark.parametrize(("budget_mb", "kept"), [(0, 0), (0.012, 2), (1, 5)])
def test_as_many_as_fit_are_decoded_once_and_come_back_the_same(monkeypatch, budget_mb, kept):
    paths = [photograph(f"{seed}.jpg", seed=seed) for seed in range(5)]
    cache = ImageCache.for_net(paths, NET, budget_mb)
    first = [cache.read(index).copy() for index in range(5)]
    decoded, decode = [], shrinking.decode_image
    monkeypatch.setattr(shrinking, "decode_image", lambda *x: decoded.append(x[0]) or decode(*x))
    assert np.array_equal([cache.read(index) for index in range(5)], first)
    assert (decoded, cache.cached_bytes) == (paths[kept:], kept * 36 * 48 * 3)
