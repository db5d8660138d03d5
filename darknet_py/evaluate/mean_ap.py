"""Darknet's mean average precision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Bools, Floats, Ints
from darknet_py.boxes.overlaps import overlap_blocks
from darknet_py.boxes.scored import ScoredBoxes, for_classes
from darknet_py.cfg.class_thresholds import DEFAULT_THRESH, ByClass, Threshold

NO_TRUTH = -1
_CURVE_POINTS = 101
_CLASSES_SHOWN = 20
_NONE = np.zeros((0, 5), np.float32)
_STRICT_IOUS = [percent / 100 for percent in range(50, 100, 5)]


class Criteria(NamedTuple):
    """The thresholds and the method of a scoring."""

    iou_thresh: float = 0.5  # the overlap above which a detection matches a truth
    thresh: Threshold = DEFAULT_THRESH  # above which TP and FP are counted; AP ignores it
    points: int = 0  # recall points to average over; 0 takes the whole area


class Ranking(NamedTuple):
    """The detections of a whole list of images, as AP sees them. Each array is (N,)."""

    classes: Ints
    scores: Floats
    hits: Bools  # whether it is the most confident detection that matches its truth

    def hits_by_class(self, classes: int) -> list[Bools]:
        """Each class's hits, the most confident detection first."""
        order = np.lexsort((-self.scores, self.classes))
        ends = np.bincount(self.classes, minlength=classes).cumsum()
        return np.split(self.hits[order], ends[:-1])


@dataclass(frozen=True)
class Score:
    """The result of `detector map`. Arrays have one entry per class."""

    criteria: Criteria
    average_precision: NDArray[np.float64]
    curves: NDArray[np.float64]  # (classes, 101) the best precision at each percent of recall
    truths: Ints
    true_positives: Ints
    false_positives: Ints
    detection_count: int  # of any score that AP counts
    iou_sum: float  # over the true positives
    class_ids: Ints  # the classes that were scored: all, unless a filter chose some
    coco: list[float] | None = None  # COCO's twelve figures, if they were asked for

    def __repr__(self) -> str:
        return self.table([str(number) for number in range(len(self.truths))])

    def table(self, names: Sequence[str]) -> str:
        """The main figures, and those of the first classes that have truths or detections."""
        thresh, counts = self.criteria.thresh, self.truths + self.false_positives
        at = "each class's threshold" if isinstance(thresh, ByClass) else f"{thresh:g}"
        lines = [
            f"mAP@{self.criteria.iou_thresh:g} {self.mean_ap:.2%}; at {at}: "
            f"precision {self.precision:.1%}, recall {self.recall:.1%}, F1 {self.f1:.1%}",
            *([f"COCO's AP {self.coco[0]:.2%}"] if self.coco else []),
            f"{'AP':>8}{'truths':>8}{'TP':>8}{'FP':>8}",
        ]
        listed = self.class_ids[counts[self.class_ids] > 0]
        for c in listed[:_CLASSES_SHOWN]:
            tally = f"{self.truths[c]:8}{self.true_positives[c]:8}{self.false_positives[c]:8}"
            lines.append(f"{self.average_precision[c]:8.1%}{tally}  {names[c]}")
        if others := len(self.class_ids) - len(listed[:_CLASSES_SHOWN]):
            lines.append(f"  and {others} more")
        return "\n".join(lines)

    @property
    def mean_ap(self) -> float:
        """The mean AP of the scored classes. As in Darknet, one without truths counts as 0."""
        return float(self.average_precision[self.class_ids].mean())

    @property
    def labelled_mean_ap(self) -> float:
        """The mean AP of only those classes that have truths."""
        return float(self.average_precision.sum() / max(1, np.count_nonzero(self.truths)))

    @property
    def precision(self) -> float:
        return int(self.true_positives.sum()) / self._confident_count

    @property
    def recall(self) -> float:
        return int(self.true_positives.sum()) / max(1, int(self.truths.sum()))

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)

    @property
    def average_iou(self) -> float:
        """The mean IoU of the confident detections, with 0 for each false positive."""
        return self.iou_sum / self._confident_count

    @property
    def _confident_count(self) -> int:
        return max(1, int(self.true_positives.sum() + self.false_positives.sum()))


class Matches(NamedTuple):
    """One image's detections beside its truths. Each pair of a box and a class is one row."""

    boxes: Floats  # (N, 4)
    classes: Ints
    scores: Floats
    truth: Ints  # the row of the truth of its class that it overlaps most
    iou: Floats  # with that truth
    is_first: Bools  # counts as TP at any threshold that it passes
    is_true: Bools  # counts as TP
    is_false: Bools  # counts as FP; a detection under the score threshold is neither


def match_image(found: ScoredBoxes, truths: Floats, criteria: Criteria) -> Matches:
    """Darknet's TP and FP. `truths` is (N, 5) rows of x, y, width, height, class."""
    rows, classes, scores = found.pairs()
    boxes = found.boxes[rows]
    truth, iou = _best_truths(boxes, classes, truths)
    # Darknet counts in array order, so a faint detection can take a truth from a confident one.
    is_first = is_first_at_its_truth(truth, np.flatnonzero(iou > criteria.iou_thresh))
    is_confident = scores > for_classes(criteria.thresh, classes)
    is_true, is_false = is_confident & is_first, is_confident & ~is_first
    return Matches(boxes, classes, scores, truth, iou, is_first, is_true, is_false)


class _Kept(NamedTuple):
    """What a `Scorer` keeps of its detections, from which follows their AP at any IoU threshold."""

    classes: Ints
    scores: Floats
    truth: Ints  # numbered through all images
    iou: Floats
    difficult_iou: Floats  # with the difficult box that it overlaps most
    is_first: Bools


class Scorer:
    """Adds up a `Score` one image at a time."""

    def __init__(
        self, classes: int, criteria: Criteria, only: Collection[int] | None = None
    ) -> None:
        """`only` names the classes to average over, if not all."""
        self._criteria = criteria
        self._class_ids = np.arange(classes) if only is None else np.unique(list(only))
        self._truths, self._true, self._false = np.zeros((3, classes), np.intp)
        self._iou_sum = 0.0
        self._images: list[_Kept] = []

    def add(self, found: ScoredBoxes, truths: Floats, difficult: Floats | None = None) -> None:
        """`truths` and `difficult` are (N, 5) rows of x, y, width, height, class."""
        boxes, classes, scores, truth, iou, is_first, is_true, is_false = match_image(
            found, truths, self._criteria
        )
        _, difficult_iou = _best_truths(boxes, classes, _NONE if difficult is None else difficult)
        truth += self._truths.sum()
        self._images.append(_Kept(classes, scores, truth, iou, difficult_iou, is_first))
        np.add.at(self._truths, truths[:, 4].astype(np.intp), 1)
        np.add.at(self._true, classes[is_true], 1)
        np.add.at(self._false, classes[is_false], 1)
        self._iou_sum += float(iou[is_true].sum())

    def merge(self, later: "Scorer") -> "Scorer":
        """Add the images that another scorer has seen, such as that of another GPU."""
        self._images += [x._replace(truth=x.truth + self._truths.sum()) for x in later._images]
        self._truths += later._truths
        self._true += later._true
        self._false += later._false
        self._iou_sum += later._iou_sum
        return self

    def f1_at(self, thresh: float) -> float:
        """The `Score.f1` that another score threshold would have given."""
        kept = self._all_kept()
        counted = kept.is_first[kept.scores > thresh]
        return 2 * int(counted.sum()) / max(1, len(counted) + int(self._truths.sum()))

    def ranking(self) -> Ranking:
        return _ranking(self._all_kept(), self._criteria.iou_thresh)

    def score(self) -> Score:
        ranking, truths = self.ranking(), self._truths.tolist()
        ranked = list(zip(ranking.hits_by_class(len(truths)), truths, strict=True))
        precisions = np.array([average_precision(*one, self._criteria.points) for one in ranked])
        curves = np.array([_precision_curve(*one, _CURVE_POINTS) for one in ranked])
        counts = self._truths, self._true, self._false, len(ranking.hits)
        return Score(self._criteria, precisions, curves, *counts, self._iou_sum, self._class_ids)

    def strict_ap(self) -> float:
        """The mAP averaged over the IoU thresholds from 0.5 to 0.95, as COCO's AP is.

        It goes on rising while the boxes get tighter, when mAP@0.5 has long stopped.
        """
        kept, truths, precisions = self._all_kept(), self._truths.tolist(), []
        for iou_thresh in _STRICT_IOUS:
            ranked = zip(_ranking(kept, iou_thresh).hits_by_class(len(truths)), truths, strict=True)
            precisions += [average_precision(*one, self._criteria.points) for one in ranked]
        return float(np.mean(precisions))

    def _all_kept(self) -> _Kept:
        return _Kept(*map(np.concatenate, zip(*self._images, strict=True)))


def _ranking(kept: _Kept, iou_thresh: float) -> Ranking:
    """For AP, unlike for TP and FP, a truth goes to its most confident detection."""
    matching = np.flatnonzero(kept.iou > iou_thresh)
    order = matching[np.argsort(-kept.scores[matching], kind="stable")]
    hits = is_first_at_its_truth(kept.truth, order)
    counted = (kept.iou > iou_thresh) | (kept.difficult_iou <= iou_thresh)
    return Ranking(kept.classes[counted], kept.scores[counted], hits[counted])


def is_counted(
    boxes: Floats, classes: Ints, truth: Ints, difficult: Floats | None, iou_thresh: float
) -> Bools:
    """Which of (N,) detections AP counts: all but those that match only a difficult box."""
    if difficult is None:
        return np.ones(len(truth), bool)
    return (truth != NO_TRUTH) | (_best_truths(boxes, classes, difficult)[1] <= iou_thresh)


def average_precision(hits: Bools, truth_count: int, points: int) -> float:
    """`hits` says which of one class's detections, the most confident first, are true."""
    if points:
        return float(_precision_curve(hits, truth_count, points).mean())
    return float(_envelope(hits)[hits].sum() / max(1, truth_count))


def _precision_curve(hits: Bools, truth_count: int, points: int) -> NDArray[np.float64]:
    """The best precision at each of `points` evenly spaced recalls."""
    recall = hits.cumsum() / max(1, truth_count)
    return np.append(_envelope(hits), 0)[recall.searchsorted(np.arange(points) / (points - 1))]


def _envelope(hits: Bools) -> NDArray[np.float64]:
    """The best precision at each detection or after it."""
    return np.maximum.accumulate((hits.cumsum() / np.arange(1, len(hits) + 1))[::-1])[::-1]


def _best_truths(boxes: Floats, classes: Ints, truths: Floats) -> tuple[Ints, Floats]:
    """Each box's best truth of its own class, and their IoU.

    Unlike in COCO, a box whose best truth is taken does not fall back on its second best.
    """
    truth, best = np.full(len(boxes), NO_TRUTH), np.zeros(len(boxes), np.float32)
    for rows, columns, ious in overlap_blocks(boxes, truths[:, :4]):
        ious *= classes[rows, None] == truths[columns, 4]
        truth[rows], best[rows] = columns[ious.argmax(axis=1)], ious.max(axis=1)
    return truth, best


def is_first_at_its_truth(truth: Ints, order: Ints) -> Bools:
    """Which detections are the first to match their truth, when they are taken in `order`."""
    is_first = np.zeros(len(truth), bool)
    is_first[order[np.unique(truth[order], return_index=True)[1]]] = True
    return is_first & np.not_equal(truth, NO_TRUTH)
