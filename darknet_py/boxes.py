"""Box geometry in NumPy. A box is (centre x, centre y, width, height) on the last axis."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def to_corners(boxes: Floats) -> Floats:
    """(..., 4) boxes as (left, top, right, bottom)."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def from_corners(corners: Floats) -> Floats:
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    """(N, 4) and (M, 4) boxes to their (N, M) intersections over unions."""
    (l1, t1, r1, b1), (l2, t2, r2, b2) = to_corners(first).T[..., None], to_corners(second).T
    shared = (np.minimum(r1, r2) - np.maximum(l1, l2)).clip(0)
    shared *= (np.minimum(b1, b2) - np.maximum(t1, t2)).clip(0)
    union = (first[:, 2] * first[:, 3])[:, None] + second[:, 2] * second[:, 3] - shared
    return _ratio(shared, union)


def centre_distance(first: Floats, second: Floats) -> Floats:
    """For two (N, 4) arrays, the squared distance of centres over the enclosing box's diagonal."""
    one, other = to_corners(first), to_corners(second)
    enclosing = np.maximum(one[:, 2:], other[:, 2:]) - np.minimum(one[:, :2], other[:, :2])
    return _ratio(((first[:, :2] - second[:, :2]) ** 2).sum(1), (enclosing**2).sum(1))


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / denominator.clip(np.finfo(np.float32).tiny)
