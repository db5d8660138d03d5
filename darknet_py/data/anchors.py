"""Anchors by k-means, with 1 - IoU of centred boxes as the distance."""

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes import Floats

_MOST_ROUNDS = 1000
_STARTS = 8
_BOXES_PER_START = 10_000


def cluster(sizes: Floats, count: int, seed: int) -> Floats:
    """(count, 2) anchors by rising area, for (N, 2) widths and heights.

    Darknet starts once, from random boxes. The best of a few starts depends far less on luck.
    """
    rng = np.random.default_rng(seed)
    few = rng.permutation(sizes)[:_BOXES_PER_START]
    distinct = np.unique(few, axis=0)
    starts = (rng.choice(distinct, count, replace=len(distinct) < count) for _ in range(_STARTS))
    best = max((_settled(few, start) for start in starts), key=lambda x: fit(few, x)[1].mean())
    anchors = _settled(sizes, best)
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def fit(sizes: Floats, anchors: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Each box's best anchor, and their IoU."""
    widths, heights = np.ascontiguousarray(sizes.T)
    areas = widths * heights
    nearest, best = np.zeros(len(sizes), np.intp), np.zeros(len(sizes), np.float32)
    for number, (width, height) in enumerate(anchors):
        shared = np.minimum(widths, width) * np.minimum(heights, height)
        iou = shared / (areas + width * height - shared)
        np.putmask(nearest, iou > best, number)
        np.maximum(best, iou, out=best)
    return nearest, best


def _settled(sizes: Floats, anchors: Floats) -> Floats:
    anchors, before = anchors.copy(), np.full(len(sizes), -1)
    for _ in range(_MOST_ROUNDS):
        nearest, _ = fit(sizes, anchors)
        if np.array_equal(nearest, before):
            break
        members = np.bincount(nearest, minlength=len(anchors))
        sums = np.stack([np.bincount(nearest, side, len(anchors)) for side in sizes.T], axis=1)
        anchors[members > 0] = sums[members > 0] / members[members > 0, None]
        before = nearest
    return anchors
