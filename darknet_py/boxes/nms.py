"""Non-maximum suppression, with each of Darknet's overlap measures.

A box competes with the others of its class, as in Darknet, or if `agnostic` with all of them.
"""

import numpy as np

from darknet_py.boxes.geometry import (
    Bools,
    Floats,
    Ints,
    centre_distance,
    paired_iou,
    pairwise_iou,
    to_corners,
)
from darknet_py.boxes.scored import ScoredBoxes

_FEW = 64  # up to this many boxes, comparing all pairs is the fastest
_BLOCK = 1024  # boxes decided at a time
_PAIRS_AT_A_TIME = 2**17  # few enough to stay in the cache


def best_class_only(scores: Floats) -> Floats:
    """(N, classes) scores with 0 for all but the highest of each box."""
    return np.where(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None], scores, 0)


def suppress(
    found: ScoredBoxes, threshold: float, exponent: float | None = None, agnostic: bool = False
) -> ScoredBoxes:
    """Zero each score whose box overlaps a better one by more than `threshold`.

    With an `exponent` the overlap is DIoU's, whose distance term is raised to it.
    """
    rows, classes, values = found.pairs()
    kept = survivors(found.boxes[rows], values, threshold, exponent, None if agnostic else classes)
    return _in_darknets_order(found, rows[kept], classes[kept], values[kept])


def suppressed_pairs(found: ScoredBoxes, threshold: float) -> tuple[Ints, Ints]:
    """The rows and classes of the scores that plain NMS drops, for zeroing them in place."""
    rows, classes, values = found.pairs()
    kept = survivors(found.boxes[rows], values, threshold, None, classes)
    return np.delete(rows, kept), np.delete(classes, kept)


def soften(
    found: ScoredBoxes, sigma: float, lowest_score: float, agnostic: bool = False
) -> ScoredBoxes:
    """Soft-NMS (Bodla et al., arXiv 1704.04503): an overlap only lowers a score."""
    classes, rows = found.scores.T.nonzero()
    values, waiting = found.scores[rows, classes], np.arange(len(rows))
    groups = np.zeros_like(classes) if agnostic else classes
    while len(waiting):  # each round takes every group's best box, and decays the others
        starts = np.flatnonzero(np.diff(groups[waiting], prepend=-1))
        counts = np.diff(starts, append=len(waiting))
        highest = np.maximum.reduceat(values[waiting], starts).repeat(counts)
        tied = np.flatnonzero(values[waiting] == highest)
        best = waiting[tied[tied.searchsorted(starts)]].repeat(counts)
        best, waiting = best[best != waiting], waiting[best != waiting]
        ious = paired_iou(found.boxes[rows[best]], found.boxes[rows[waiting]])
        values[waiting] *= np.exp(-(ious**2) / sigma)
        waiting = waiting[values[waiting] > lowest_score]
    kept = values > lowest_score
    return _in_darknets_order(found, rows[kept], classes[kept], values[kept])


def survivors(
    boxes: Floats,
    scores: Floats,
    threshold: float,
    exponent: float | None = None,
    classes: Ints | None = None,
) -> Ints:
    """Greedy NMS on (N, 4) boxes. Returns the indices kept, by class and then by falling score."""
    classes = np.zeros(len(boxes), np.intp) if classes is None else classes
    order = np.lexsort((-scores, classes))
    boxes, classes, alive = boxes[order], classes[order], np.ones(len(order), bool)

    def settle(better: Ints, worse: Ints, ious: Floats, undecided: int) -> None:
        """Applies overlapping pairs, which include every pair of the boxes below `undecided`."""
        if not len(better):
            return
        if exponent is not None:
            close = ious - centre_distance(boxes[better], boxes[worse]) ** exponent > threshold
            better, worse = better[close], worse[close]
        _settle(alive, better, worse, undecided)

    if len(order) <= _FEW:
        ious = np.triu(pairwise_iou(boxes, boxes) * (classes[:, None] == classes), 1)
        pairs = (ious > threshold).nonzero()
        settle(pairs[0], pairs[1], ious[pairs], len(order))
        return order[alive]

    neighbours, start = _Neighbours(boxes, classes, threshold), 0
    while start < len(order):
        block = start + np.flatnonzero(alive[start : start + _BLOCK])
        if not len(block):
            start += _BLOCK
            continue
        block, better, worse = neighbours.of(block, alive)
        ious = paired_iou(boxes[better], boxes[worse])
        close, start = ious > threshold, block[-1] + 1
        settle(better[close], worse[close], ious[close], start)
    return order[alive]


class _Neighbours:
    """An index of boxes by class and left edge, which finds the few that could suppress each other.

    An IoU above t needs an intersection more than t times as wide as either box, and as tall.
    """

    def __init__(self, boxes: Floats, classes: Ints, threshold: float) -> None:
        left, top, right, bottom = to_corners(np.nan_to_num(boxes, True, 0, 1e9, 0).astype(float)).T
        low, share = left.min(), max(0.999 * threshold, 1e-9)  # a little slack for rounding
        span = right.max() - low + 1
        keys, reach = classes * span + (left - low), (1 - share) * (right - left)
        self._order = np.argsort(keys)
        ranked = keys[self._order]
        self._firsts = ranked.searchsorted(np.maximum(keys - reach / share, classes * span))
        self._counts = (ranked.searchsorted(keys + reach, "right") - self._firsts).clip(0)
        reach = (1 - share) * (bottom - top)
        self._tops = top[self._order].astype(np.float32)
        self._top_range = np.array([top - reach / share, top + reach]).astype(np.float32)

    def of(self, block: Ints, alive: Bools) -> tuple[Ints, Ints, Ints]:
        """Returns the start of `block` whose pairs fit the cache, and those pairs as two arrays.

        Each pair is a box of `block` and a worse box nearby that is not yet suppressed.
        """
        ends = self._counts[block].cumsum()
        fitting = max(1, int(ends.searchsorted(_PAIRS_AT_A_TIME)))
        block, ends = block[:fitting], ends[:fitting]
        counts = self._counts[block]
        places = np.arange(ends[-1]) + (self._firsts[block] - ends + counts).repeat(counts)
        tops, (lowest, highest) = self._tops[places], self._top_range[:, block].repeat(counts, 1)
        level = np.flatnonzero((lowest <= tops) & (tops <= highest))
        better, worse = block.repeat(counts)[level], self._order[places[level]]
        counted = np.flatnonzero((better < worse) & alive[worse])
        return block, better[counted], worse[counted]


def _settle(alive: Bools, better: Ints, worse: Ints, undecided: int) -> None:
    """Repeats "keep a box unless a kept one suppresses it" until `alive` stops changing."""
    inside = worse < undecided
    beating, beaten = better[inside], worse[inside]
    is_active = np.ones(len(beating), bool)
    while True:
        alive[beaten] = True
        alive[beaten[is_active]] = False
        if np.array_equal(is_active, is_active := alive[beating]):
            break
    alive[worse[alive[better]]] = False


def _in_darknets_order(
    found: ScoredBoxes, rows: Ints, classes: Ints, values: Floats
) -> ScoredBoxes:
    kept, places = np.unique(rows, return_inverse=True)
    scores = np.zeros((len(kept), found.scores.shape[1]), np.float32)
    scores[places, classes] = values
    # Darknet re-sorts one array for each class in turn; map's TP and FP depend on the final order.
    before = found.scores[kept]
    order = np.lexsort(-before.T[before.any(axis=0)]) if len(kept) else kept
    return ScoredBoxes(found.boxes[kept[order]], scores[order])
