"""Images with thousands of boxes, which are compared a neighbourhood at a time."""

import tracemalloc

import numpy as np
import pytest

from darknet_py.boxes import overlaps
from darknet_py.boxes.geometry import pairwise_iou
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.evaluate.confusion import Confusion
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.evaluate.report.html import render_page
from darknet_py.progress import no_progress
from tests.evaluate.report.scenes import labels, scored, write_images


def crowd(count, seed=0):
    """An image's labels and detections, with every kind of error."""
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.random((count, 2)), rng.uniform(0.2, 0.6, (count, 2)) / count**0.5])
    classes = rng.integers(3, size=count)
    found = boxes + rng.normal(0, 0.06, (count, 4)) * np.tile(boxes[:, 2:], 2)
    found_classes = np.where(rng.random(count) < 0.95, classes, 0)
    detections = zip(found, found_classes, rng.uniform(0.1, 1, count), strict=True)
    return [*zip(boxes, classes, strict=True)][count // 50 :], [*detections][: -count // 50]


def confusions(truths, detections):
    boxes, classes, scores = map(np.array, zip(*detections, strict=True))
    by_class = np.eye(3)[classes] * scores[:, None]
    confusion = Confusion(Criteria())
    confusion.add(ScoredBoxes(boxes.astype("f4"), by_class.astype("f4")), labels(*truths))
    return confusion.counts


@pytest.mark.parametrize("seed", range(5))
def test_the_blocks_hold_every_overlap(seed):
    rng = np.random.default_rng(seed)
    first, second = (rng.random((n, 4), "f") ** np.float32([1, 1, 9, 9]) for n in (700, 300))
    first[0, 2], first[1, 3], second[0] = np.inf, -0.1, first[2]
    joined = np.zeros((700, 300), "f")
    for rows, columns, ious in overlaps.overlap_blocks(first, second):
        joined[np.ix_(rows, columns)] += ious
    np.testing.assert_array_equal(joined, pairwise_iou(first, second))


def test_the_facts_are_those_of_comparing_all_pairs(monkeypatch):
    scene = crowd(600)
    in_blocks = scored(scene).to_dict(), confusions(*scene)
    assert len({suspect["kind"] for suspect in in_blocks[0]["suspects"]}) > 2
    monkeypatch.setattr(overlaps, "_FEW_PAIRS", np.inf)
    assert in_blocks == (scored(scene).to_dict(), confusions(*scene))


def test_the_score_and_the_page_need_less_memory_than_one_matrix_of_overlaps():
    scene = crowd(4000)
    tracemalloc.start()
    try:
        score = scored(scene)
        write_images(score)
        render_page(score, "net", no_progress)
        confusions(*scene)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 4000**2  # the matrix has 4 bytes for each pair
