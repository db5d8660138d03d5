"""Joins the boxes that were found in the views of an image: its tiles, and the whole of it.

Two boxes of different views are one object if they agree in the area that both views show. So the
halves of a cut object are joined, though they overlap little, and neighbours stay apart.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Bools, Floats, Ints, from_corners, pairwise_iou, to_corners
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.boxes.tiles import Windows

_MARGIN = 0.03  # of a tile's side: a box that ends this near to a seam counts as cut by it
_AGREEMENT = 0.5  # the IoU, in the area that two views share, above which boxes are one object
_CREDIBLE = 0.2  # a box shapes its object only with this share of the object's best score
_LARGE = 0.5  # of a tile's side: smaller objects are left to the tiles, which see them better
_UNFINISHED = 0.5  # the factor on the score of an object whose rest was found in no other view


class Finds(NamedTuple):
    """Boxes of one class each."""

    corners: Floats  # (N, 4) left, top, right and bottom, in the image's pixels
    classes: Ints
    scores: Floats

    @classmethod
    def in_window(cls, found: ScoredBoxes, window: Windows, most: int) -> "Finds":
        """The `most` best of `found`, whose boxes are in fractions of the (4,) `window`."""
        rows, classes, scores = found.ranked(most)
        start, extent = np.tile(window[:2], 2), np.tile(window[2:] - window[:2], 2)
        corners = start + extent * to_corners(found.boxes[rows]).clip(0, 1)
        return cls(corners.astype(np.float32), classes, scores)

    def where(self, chosen: Bools) -> "Finds":
        return Finds(self.corners[chosen], self.classes[chosen], self.scores[chosen])


def join_views(found: list[Finds], windows: Windows, agnostic: bool = False) -> Finds:
    """One box for each object, with its best score and the class of that score.

    `found` has an entry for each of the (V, 4) `windows`: the tiles, and last the whole image.
    Only if `agnostic` can boxes of different classes be one object.
    """
    tile, whole = windows[0, 2:] - windows[0, :2], found[-1]
    is_large = (from_corners(whole.corners)[:, 2:] / tile).max(axis=1) > _LARGE
    found = [*found[:-1], whole.where(is_large)]
    parts = Finds(*map(np.concatenate, zip(*found, strict=True)))
    views = np.arange(len(found)).repeat([len(own.scores) for own in found])

    # Each window without its margins. The image's own edges cut nothing, so they have none.
    inwards = np.array([1, 1, -1, -1])
    margins = np.where(windows == windows[-1], -1, _MARGIN * np.tile(tile, 2))
    inner = windows + inwards * margins
    is_cut = inwards * (parts.corners - inner[views]) < 0

    objects = _group(_matches(found, windows, agnostic), views)
    detail = tile[0] / (windows[:, 2] - windows[:, 0])
    joined, is_unfinished = _merge(parts, objects, is_cut, detail[views])

    # A piece that another tile shows in full, without finding it, is a part of something else.
    is_refuted = np.zeros_like(is_unfinished)
    for row in np.flatnonzero(is_unfinished):
        is_refuted[row] = (inwards * (joined.corners[row] - inner[:-1]) >= 0).all(axis=1).any()
    joined.scores[is_unfinished] *= _UNFINISHED
    return joined.where(~is_refuted)


def _matches(found: list[Finds], windows: Windows, agnostic: bool) -> list[list[int]]:
    """The pairs of boxes that agree, the surest first. Boxes are numbered through all views."""
    starts = np.cumsum([0, *(len(own.scores) for own in found)])
    pairs, strengths = [np.zeros((0, 2), np.intp)], [np.zeros(0)]
    for first, second, shared in _overlaps(windows):
        rows, boxes = _shown(found[first], shared)
        other_rows, other_boxes = _shown(found[second], shared)
        ious = pairwise_iou(boxes, other_boxes)
        if not agnostic:
            ious *= found[first].classes[rows, None] == found[second].classes[other_rows]
        agreeing = (ious > _AGREEMENT).nonzero()
        rows, other_rows = rows[agreeing[0]], other_rows[agreeing[1]]
        pairs.append(np.column_stack([starts[first] + rows, starts[second] + other_rows]))
        scores = found[first].scores[rows] * found[second].scores[other_rows]
        strengths.append(ious[agreeing] * np.sqrt(scores))
    order = np.argsort(-np.concatenate(strengths), kind="stable")
    return [*np.concatenate(pairs)[order].tolist()]


def _overlaps(windows: Windows) -> Iterator[tuple[int, int, Windows]]:
    """Each pair of views that overlap, and the (4,) window that they share."""
    for first, window in enumerate(windows):
        shared = windows.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        for second in np.flatnonzero((shared[:, :2] < shared[:, 2:]).all(axis=1)).tolist():
            if first < second:
                yield first, second, shared[second]


def _shown(found: Finds, window: Windows) -> tuple[Ints, Floats]:
    """The (N,) rows that reach into `window`, and their (N, 4) boxes clipped to it."""
    boxes = from_corners(found.corners.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)))
    rows = np.flatnonzero((boxes[:, 2:] > 0).all(axis=1))
    return rows, boxes[rows].astype(np.float32)


def _group(pairs: Iterable[list[int]], views: Ints) -> Ints:
    """(N,) the number of each box's object. Boxes that one view tells apart are never joined."""
    groups = [{view: row} for row, view in enumerate(views.tolist())]
    for first, second in pairs:
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller.keys().isdisjoint(larger):
            larger |= smaller
            for row in smaller.values():
                groups[row] = larger
    leaders = np.array([next(iter(group.values())) for group in groups], np.intp)
    return np.unique(leaders, return_inverse=True)[1]


def _merge(
    parts: Finds, objects: Ints, is_cut: Bools, detail: NDArray[np.float64]
) -> tuple[Finds, Bools]:
    """Each object's box, and whether it has a side on which all of its parts are cut.

    The box is the mean of the uncut parts, weighted by score and by their view's `detail`. If every
    part is cut, it is the box round them. `is_cut` is (N, 4), for each side of each part.
    """
    count = objects.max(initial=-1) + 1
    classes, scores = np.zeros(count, np.intp), np.zeros(count, np.float32)
    np.maximum.at(scores, objects, parts.scores)
    is_best = parts.scores == scores[objects]
    classes[objects[is_best]] = parts.classes[is_best]
    is_credible = parts.scores >= _CREDIBLE * scores[objects]
    parts, objects = parts.where(is_credible), objects[is_credible]
    is_cut, detail = is_cut[is_credible], detail[is_credible]

    outwards = np.array([-1, -1, 1, 1], np.float32)
    reach, is_open = np.full((count, 4), -np.inf, np.float32), np.ones((count, 4), bool)
    np.maximum.at(reach, objects, outwards * parts.corners)
    np.logical_and.at(is_open, objects, is_cut)

    weights = parts.scores * detail * ~is_cut.any(axis=1)
    totals, sums = np.bincount(objects, weights, count), np.zeros((count, 4))
    np.add.at(sums, objects, weights[:, None] * parts.corners)
    corners, is_seen_uncut = outwards * reach, totals > 0
    corners[is_seen_uncut] = sums[is_seen_uncut] / totals[is_seen_uncut, None]
    return Finds(corners, classes, scores), is_open.sum(axis=1) > 0
