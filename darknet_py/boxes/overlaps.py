"""Compares two sets of boxes, in memory that grows with their sum and not with their product."""

from collections.abc import Iterator
from math import ceil, sqrt

import numpy as np

from darknet_py.boxes.geometry import Floats, Ints, pairwise_iou, to_corners

_BLOCK = 128  # boxes of the first set that are compared at a time
_FEW_PAIRS = 2**16  # up to this many, comparing all is the fastest


def overlap_blocks(first: Floats, second: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Parts of the (N, M) matrix of IoUs, each as its (n,) rows, (m,) columns and (n, m) values.

    All that is outside them is 0. A row is in at most one part, and a part's columns ascend.
    """
    if len(first) * len(second) <= _FEW_PAIRS:
        if len(first) and len(second):
            yield np.arange(len(first)), np.arange(len(second)), pairwise_iou(first, second)
        return
    own, others = to_corners(first), to_corners(second)
    for rows in _neighbourhoods(first):
        low, high = own[rows, :2].min(axis=0), own[rows, 2:].max(axis=0)
        is_apart = ((others[:, 2:] < low) | (others[:, :2] > high)).any(axis=1)
        if len(columns := np.flatnonzero(~is_apart)):
            yield rows, columns, pairwise_iou(first[rows], second[columns])


def _neighbourhoods(boxes: Floats) -> Iterator[Ints]:
    """Cuts the boxes into upright strips, and each strip into blocks that cover a small area."""
    strips = ceil(sqrt(len(boxes) / _BLOCK))
    for strip in np.array_split(np.argsort(boxes[:, 0]), strips):
        yield from np.array_split(strip[np.argsort(boxes[strip, 1])], ceil(len(strip) / _BLOCK))
