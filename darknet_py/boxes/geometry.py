"""Box geometry in NumPy. A box is (centre x, centre y, width, height) on the last axis."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def to_corners(boxes: Floats) -> Floats:
    """(..., 4) boxes as (left, top, right, bottom)."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def from_corners(corners: Floats) -> Floats:
    """(..., 4) rows of (left, top, right, bottom) as boxes."""
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    """(N, 4) and (M, 4) boxes to their (N, M) intersections over unions."""
    return paired_iou(first[:, None], second[None])


def paired_iou(first: Floats, second: Floats) -> Floats:
    """The (...) intersections over unions of two (..., 4) arrays that broadcast together."""

    def shared_side(axis: int) -> Floats:
        (a, r), (b, s) = ((x[..., axis], x[..., axis + 2] / 2) for x in (first, second))
        return np.maximum(np.minimum(a + r, b + s) - np.maximum(a - r, b - s), 0)

    shared = shared_side(0) * shared_side(1)
    return _ratio(shared, first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3] - shared)


def centre_distance(first: Floats, second: Floats) -> Floats:
    """DIoU's (N,) penalty for two (N, 4) arrays: (distance of centres / enclosing diagonal)²."""
    one, other = to_corners(first), to_corners(second)
    enclosing = np.maximum(one[:, 2:], other[:, 2:]) - np.minimum(one[:, :2], other[:, :2])
    return _ratio(((first[:, :2] - second[:, :2]) ** 2).sum(1), (enclosing**2).sum(1))


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, np.maximum(denominator, 1e-38), dtype=np.float32)
