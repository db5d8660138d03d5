"""Non-maximum suppression, class by class, with each of Darknet's overlap measures."""

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes import Floats, centre_distance, pairwise_iou
from darknet_py.detections import ScoredBoxes

_BLOCK = 128  # boxes settled at a time, which bounds memory on crowded images


def suppress(found: ScoredBoxes, threshold: float, exponent: float | None = None) -> ScoredBoxes:
    """Zero each score whose box overlaps a better one of its class by more than `threshold`.

    With an `exponent` the overlap is DIoU's, whose distance term is raised to it.
    """
    scores = np.zeros_like(found.scores)
    for class_id in np.flatnonzero(found.scores.any(axis=0)):
        column = found.scores[:, class_id]
        rows = np.flatnonzero(column)
        rows = rows[survivors(found.boxes[rows], column[rows], threshold, exponent)]
        scores[rows, class_id] = column[rows]

    # Darknet re-sorts one array for each class in turn; map's TP and FP depend on the final order.
    kept = np.flatnonzero(scores.any(axis=1))
    kept = kept[np.lexsort(-found.scores[kept].T)]
    return ScoredBoxes(found.boxes[kept], scores[kept])


def survivors(
    boxes: Floats, scores: Floats, threshold: float, exponent: float | None = None
) -> list[int]:
    """The boxes that no better survivor overlaps, best first."""
    kept: list[int] = []
    waiting = np.argsort(-scores, kind="stable")
    while len(waiting):
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        overlaps = np.triu(_overlaps(boxes[block], boxes[block], threshold, exponent), 1)
        alive = np.ones(len(block), bool)
        for row in np.flatnonzero(overlaps.any(axis=1)):
            if alive[row]:
                alive &= ~overlaps[row]
        kept.extend(block[alive])
        if len(waiting):
            beaten = _overlaps(boxes[block[alive]], boxes[waiting], threshold, exponent)
            waiting = waiting[~beaten.any(axis=0)]
    return kept


def _overlaps(
    first: Floats, second: Floats, threshold: float, exponent: float | None
) -> NDArray[np.bool_]:
    iou = pairwise_iou(first, second)
    overlaps = iou > threshold
    if exponent is not None:
        # The distance term only subtracts, so it is needed only where the IoU alone is enough.
        rows, columns = overlaps.nonzero()
        penalty = centre_distance(first[rows], second[columns]) ** exponent
        overlaps[rows, columns] = iou[rows, columns] - penalty > threshold
    return overlaps
