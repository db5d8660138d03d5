import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.boxes.geometry import from_corners, to_corners
from darknet_py.boxes.seams import Finds, join_views
from darknet_py.boxes.tiles import OVERLAP, tile_windows
from darknet_py.errors import DarknetError
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.predictor import Predictor
from tests.support import plan_of

CFG = "[net] width=96 height=96 channels=1 tile=96 [conv] filters=7 [yolo] classes=2"
TWO_TILES = np.array([[0, 0, 100, 100], [70, 0, 170, 100], [0, 0, 170, 100]])


class PatchFinder(Engine):
    """A perfect detector of patches that each have their own grey level. Odd ones are class 1."""

    batch_size = 4

    def __init__(self, *keys, sees_whole_images=True):
        super().__init__(plan_of(CFG, *keys))
        self.sees_whole_images, self.batches = sees_whole_images, []

    def likely_rows(self, images, thresh):
        self.batches.append(len(images))
        return [self.rows(image[..., 0]) for image in images]

    def rows(self, view):
        rows = []
        if self.sees_whole_images or max(view.shape) <= 96:
            for level in np.unique(view[view > 0]):
                y, x = (view == level).nonzero()
                corners = np.divide([x.min(), y.min(), x.max() + 1, y.max() + 1], view.T.shape * 2)
                rows.append([*from_corners(corners), 0.9, level % 2 == 0, level % 2])
        return np.array(rows, np.float32).reshape(-1, 7)


def painted(size, patches, step=2):
    image = np.zeros((size[1], size[0], 1), np.uint8)
    for number, (left, top, right, bottom) in enumerate(patches, 1):
        image[top:bottom, left:right] = number * step
    return image


def found_in(image, engine, **options):
    [(boxes, scores)] = Predictor(engine, **options)([image], 0.5)
    assert np.allclose(scores.max(axis=1), 0.9)
    return sorted(np.rint(to_corners(boxes) * (image.shape[1::-1] * 2)).astype(int).tolist())


def joined(*views):
    """Each view is rows of left, top, right, bottom, class and score, and so is the result."""
    arrays = [np.array(rows, np.float32).reshape(-1, 6) for rows in views]
    found = [Finds(rows[:, :4], rows[:, 4].astype(np.intp), rows[:, 5]) for rows in arrays]
    return sorted(np.column_stack(join_views(found, TWO_TILES)).round(2).tolist())


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 500), st.sampled_from([48, 96]))
def test_tiles_of_one_size_cover_the_image_and_overlap(width, height, tile, net_height):
    net = plan_of(CFG, f"net.tile={tile}", f"net.height={net_height}").net
    windows = tile_windows((width, height), net)
    [sides] = np.unique(windows[:, 2:] - windows[:, :2], axis=0)
    assert sides.tolist() == [min(width, tile), min(height, round(tile * net_height / 96))]
    assert [*windows[0, :2], *windows[-1, 2:]] == [0, 0, width, height]
    starts = [np.unique(windows[:, axis]) for axis in (0, 1)]
    assert len(windows) == len(starts[0]) * len(starts[1])
    for own, side in zip(starts, sides, strict=True):
        assert (np.diff(own) <= side * (1 - OVERLAP)).all()


def test_too_many_tiles_are_refused_at_once():
    with pytest.raises(DarknetError, match="the limit is 10,000; use tiles larger than 96"):
        tile_windows((20000, 20000), plan_of(CFG).net)


@given(st.integers(0, 2**31), st.booleans())
def test_touching_objects_of_any_size_are_each_found_once_and_whole(seed, sees_whole_images):
    rng = np.random.default_rng(seed)
    xs, ys = (np.cumsum([0, *rng.choice([9, 20, 45, 80, 170], 3) + rng.integers(8)]) for _ in "xy")
    patches = [
        [xs[i], ys[j], xs[i + 1], ys[j + 1]]
        for i in range(3)
        for j in range(3)
        if rng.random() < 0.8
    ]
    image = painted((xs[-1] + rng.integers(30), ys[-1] + rng.integers(30)), patches)
    assert found_in(image, PatchFinder(sees_whole_images=sees_whole_images)) == sorted(patches)


def test_tiles_run_in_batches_and_a_small_image_runs_once():
    engine = PatchFinder()
    assert found_in(painted((240, 240), []), engine) == []
    assert found_in(painted((96, 50), [[5, 5, 20, 20]]), engine) == [[5, 5, 20, 20]]
    assert engine.batches == [4, 4, 2, 1]


def test_the_class_filter_holds_on_tiles():
    image = painted((240, 96), [[5, 5, 120, 20], [5, 30, 120, 60]], step=1)
    assert found_in(image, PatchFinder(), classes=[0]) == [[5, 30, 120, 60]]


@pytest.mark.parametrize("left", [5, 73, 60], ids=["in one tile", "in both", "cut by a seam"])
def test_soft_nms_lowers_a_neighbours_score_once_as_it_does_without_tiles(left):
    image = painted((168, 96), [])
    image[10:50, left : left + 20] = 2

    def scores(*keys):
        engine = PatchFinder("yolo.nms_kind=softnms", *keys)
        patch = engine.rows
        # The patch is found twice: the second time less surely, and a fifth less tall.
        engine.rows = lambda view: np.vstack([patch(view), patch(view) * [1, 1, 1, 0.8, 0.9, 1, 1]])
        return sorted(Predictor(engine)([image], 0.1)[0].scores.max(axis=1))

    plain = scores("net.tile=0")
    assert len(plain) == 2 and plain[0] < 0.5
    assert scores() == pytest.approx(plain, abs=1e-4)


def test_an_untrained_network_gives_a_bounded_number_of_boxes():
    engine, rng = PatchFinder(), np.random.default_rng(0)
    engine.rows = lambda view: rng.uniform(0, [1, 1, 0.02, 0.02, 1, 1, 1], (500, 7)).astype("f4")
    [rows] = Predictor(engine).candidates([painted((168, 96), [])], 0.005)
    assert 72 <= len(rows) <= 2 * 72


def test_pieces_join_only_within_their_class():
    left, right = [40, 10, 100, 30], [70, 10, 130, 30]
    assert joined([*left, 0, 0.8], [*right, 0, 0.6], []) == [[40, 10, 130, 30, 0, 0.8]]
    assert joined([*left, 0, 0.8], [*right, 1, 0.6], []) == [[*left, 0, 0.4], [*right, 1, 0.3]]


def test_a_small_object_in_front_of_a_cut_one_stays():
    small = [75, 40, 90, 60, 0, 0.7]
    found = joined([[40, 10, 100, 90, 0, 0.8], small], [small, [70, 10, 130, 90, 0, 0.6]], [])
    assert found == [[40, 10, 130, 90, 0, 0.8], small]


def test_a_piece_goes_if_the_next_tile_shows_it_all_and_finds_nothing():
    assert joined([85, 10, 100, 30, 0, 0.9], [], []) == []


def test_the_whole_image_adds_only_large_objects_and_completes_pieces():
    large, small = [20, 10, 150, 90, 0, 0.5], [5, 5, 15, 15, 1, 0.9]
    assert joined([], [], [large, small]) == [large]
    assert joined([20, 10, 100, 90, 0, 0.8], [], [large]) == [[*large[:5], 0.8]]


def test_a_recurrent_network_is_refused():
    engine = Engine(plan_of(CFG.replace("[conv]", "[crnn] output=4 hidden=4 size=1 [conv]")))
    with pytest.raises(DarknetError, match=r"\[crnn\] follows whole frames"):
        Predictor(engine)
