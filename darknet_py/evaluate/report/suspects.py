"""Finds the labels that a detector disagrees with so firmly that they may be wrong.

A disagreement is either the label's fault or the detector's. Few labels are wrong, so where the
detector disagrees often, the fault is mostly its own. Each accusation is therefore weighed by the
detector's record in the cases that are most like it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Bools, Floats, Ints
from darknet_py.boxes.nms import survivors
from darknet_py.boxes.overlaps import overlap_blocks
from darknet_py.data.labels import CLASS
from darknet_py.evaluate.mean_ap import NO_TRUTH
from darknet_py.evaluate.report.outcomes import (
    ImageResult,
    Outcome,
    Outcomes,
    joined,
    match_outcomes,
)

MISTAKES = ("missing", "spurious", "wrong_class", "misplaced", "repeated", "empty")

Shares = NDArray[np.float64]  # each from 0 to 1

_LEAST_SUSPICION = 0.3
_MATCH_IOU = 0.5  # not -iou_thresh: a stricter score makes no label more doubtful
_NEAR_IOU = 0.2  # a detection of a label's class that overlaps it more may be the same object
_TIGHT_IOU = 0.7  # one of another class that overlaps it more surely is
_ONE_OBJECT_IOU = 0.4  # two detections that overlap more ask for one new label, not for two
_REPEATED_IOU = 0.95  # two labels of one class that overlap more are one label written twice
_FAINT_SCORE = 0.1  # a fainter detection accuses no label, and does not fully vouch for one
_SEEN_SCORE = 0.02  # from here on, the detector has seen at least a trace of an object
# Seeing nothing is weaker evidence than seeing something, as objects are often hidden or unusual.
_ABSENCE_WEIGHT = 0.85
_WRONG_LABELS = 0.12  # the share of disagreements that careless labelling can explain by itself
_SIMILAR_CASES = 60
_CLASS_PRIOR = 3  # cases' worth of belief that the detector does as well in a class as in others


class Detection(NamedTuple):
    """A box that the detector found."""

    box: Floats  # (4,)
    class_id: int
    score: float


class Suspect(NamedTuple):
    """A label that may be wrong, or an object that may lack one."""

    suspicion: float  # from 0 to 1
    kind: str  # one of MISTAKES
    image: int
    row: int | None  # the label's, among its image's truths; None if it is missing
    label: Floats | None  # (5,) its box and class
    detection: Detection | None  # what the detector would put there; None if it should go

    @property
    def box(self) -> Floats:
        """The (4,) box of the label, or of the label which is missing."""
        if self.label is not None:
            return self.label[:CLASS]
        assert self.detection
        return self.detection.box

    @property
    def class_id(self) -> int:
        """The label's class, or that of the label which is missing."""
        if self.label is not None:
            return int(self.label[CLASS])
        assert self.detection
        return self.detection.class_id


def find_suspects(images: Sequence[ImageResult]) -> list[Suspect]:
    """The suspected mistakes in the readable images, the most likely first."""
    readable = {
        number: match_outcomes(image, image.truths, _MATCH_IOU)
        for number, image in enumerate(images)
        if image.size is not None
    }
    if not readable:
        return []
    whole = joined([*readable.values()])
    any_class, own_class = np.hstack([_support(found) for found in readable.values()])
    unseen, unseen_as_labelled = _unseen(whole, any_class), _unseen(whole, own_class)
    trust = _trust_in_detections(whole)

    suspects: list[Suspect] = []
    labels = boxes = slice(0, 0)
    for number, found in readable.items():
        labels = slice(labels.stop, labels.stop + len(found.truths))
        boxes = slice(boxes.stop, boxes.stop + len(found.scores))
        own = [*_impossible_labels(number, found.truths)]
        own += _contradictions(number, found, trust[:, boxes], unseen_as_labelled[labels])
        own += [
            Suspect(suspicion, "spurious", number, row, found.truths[row], None)
            for row, suspicion in enumerate(unseen[labels].tolist())
            if suspicion > _LEAST_SUSPICION
        ]
        suspects += _one_for_each_object(own)
    return sorted(suspects, key=lambda one: -one.suspicion)


def _contradictions(
    number: int, found: Outcomes, trust: Shares, unseen: Shares
) -> Iterator[Suspect]:
    """The confident detections that no label agrees with.

    `trust` is (2, N), from `_trust_in_detections`. `unseen` says, for each of (M,) truths, how odd
    it is that its own class was not detected there.
    """
    is_correct = found.kinds == Outcome.CORRECT.value
    agreement = np.zeros(len(found.truths))
    agreement[found.targets[is_correct]] = found.scores[is_correct]
    is_false = ~is_correct & (found.kinds != Outcome.DUPLICATE.value)
    accusers = np.flatnonzero(is_false & (found.scores > _FAINT_SCORE))

    for row, columns, ious in _overlapped_truths(found, accusers):
        kind, target = found.kinds[row], int(found.targets[row])
        trust_in_all, trust_in_object = trust[:, row]
        box, class_id, score = detection = Detection(
            found.boxes[row], int(found.classes[row]), float(found.scores[row])
        )
        # A box on a part of a labelled object, or round a group, is the detector's own fault.
        excuses = _nesting(box, found.truths[columns], ious) ** 2 / 2
        excuses *= found.truths[columns, CLASS] == class_id
        if kind == Outcome.WRONG_CLASS:
            # The label itself shows that an object is there, so a lower score is enough.
            mistake, suspicion = "wrong_class", score**0.5 * (1 - agreement[target] / score)
            suspicion *= trust_in_all
            if not agreement[target]:  # no trace of the labelled class is further evidence
                suspicion += (1 - suspicion) * unseen[target]
            suspicion *= min(1, ious[columns == target].item() / _TIGHT_IOU)
        elif kind == Outcome.LOOSE_BOX and agreement[target] < score / 2:
            mistake, excuse = "misplaced", excuses[columns != target].max(initial=0)
            suspicion = (score - agreement[target]) * (1 - excuse) * trust_in_all
        else:
            mistake, suspicion = "missing", score * (1 - excuses.max(initial=0)) * trust_in_object
        if suspicion > _LEAST_SUSPICION:
            own, label = (None, None) if mistake == "missing" else (target, found.truths[target])
            yield Suspect(float(suspicion), mistake, number, own, label, detection)


def _overlapped_truths(found: Outcomes, chosen: Ints) -> Iterator[tuple[int, Ints, Floats]]:
    """Each of the `chosen` detections, with the truths near it and its IoU with each."""
    is_alone = np.ones(len(chosen), bool)
    for rows, columns, ious in overlap_blocks(found.boxes[chosen], found.truths[:, :CLASS]):
        is_alone[rows] = False
        yield from ((row, columns, own) for row, own in zip(chosen[rows], ious, strict=True))
    yield from ((row, np.zeros(0, np.intp), np.zeros(0, np.float32)) for row in chosen[is_alone])


def _nesting(box: Floats, truths: Floats, ious: Floats) -> Floats:
    """The intersection of `box` with each of (M,) truths, as a share of the smaller of the two."""
    area, areas = box[2] * box[3], truths[:, 2] * truths[:, 3]
    shared = ious * (area + areas) / (1 + ious)
    return (shared / np.minimum(area, areas).clip(1e-12)).clip(0, 1)


def _impossible_labels(number: int, truths: Floats) -> Iterator[Suspect]:
    """Labels without an area, and labels that repeat an earlier one. They need no detector."""
    boxes, classes = truths[:, :CLASS], truths[:, CLASS]
    is_repeated = np.zeros(len(truths), bool)
    for rows, columns, ious in overlap_blocks(boxes, boxes):
        is_same = (ious > _REPEATED_IOU) & (classes[rows, None] == classes[columns])
        is_repeated[rows] = (is_same & (columns < rows[:, None])).any(axis=1)
    for kind, is_one in (("empty", (boxes[:, 2:] <= 0).any(axis=1)), ("repeated", is_repeated)):
        for row in np.flatnonzero(is_one).tolist():
            yield Suspect(1.0, kind, number, row, truths[row], None)


def _support(found: Outcomes) -> Floats:
    """For each of M truths, the best score of a detection that may be of the same object.

    The result is (2, M): among the detections of any class, and among those of the truth's own.
    """
    support = np.zeros((2, len(found.truths)), np.float32)
    for rows, columns, ious in overlap_blocks(found.truths[:, :CLASS], found.boxes):
        is_own = found.truths[rows, CLASS, None] == found.classes[columns]
        # A detection that is aimed at another truth must overlap this one well to speak for it too.
        is_aimed = found.targets[columns] == rows[:, None]
        is_free = is_aimed | (found.targets[columns] == NO_TRUTH)
        is_near = ious > np.where(is_own & is_free, _NEAR_IOU, _MATCH_IOU)
        is_near |= is_aimed & (found.kinds[columns] == Outcome.LOOSE_BOX.value)
        support[:, rows] = (np.stack([is_near, is_near & is_own]) * found.scores[columns]).max(
            axis=2
        )
    return support


def _unseen(found: Outcomes, support: Floats) -> Shares:
    """How odd it is that the detector saw so little at each of (M,) labels.

    So a detector does not accuse the small objects, or the class, that it always misses.
    """
    sizes = found.truths[:, 2:CLASS].min(axis=1)
    trust = _trust(
        found.above(_SEEN_SCORE).truth_kinds == Outcome.CORRECT.value, sizes, found.truth_classes
    )
    return _ABSENCE_WEIGHT * trust * (1 - np.sqrt(support / _FAINT_SCORE)).clip(0)


def _trust_in_detections(found: Outcomes) -> Shares:
    """(2, N): how far to believe all that each detection says, and only that an object is there.

    A wrong class or a duplicate still marks an object, so it does not count against the second.
    Faint detections count against neither: they far outnumber the others, and accuse nothing.
    """
    trust, rows = np.zeros((2, len(found.scores))), found.scores > _FAINT_SCORE
    kinds, scores, classes = found.kinds[rows], found.scores[rows], found.classes[rows]
    is_stray = np.isin(kinds, (Outcome.BACKGROUND.value, Outcome.LOOSE_BOX.value))
    trust[0, rows] = _trust(kinds == Outcome.CORRECT.value, scores, classes)
    trust[1, rows] = _trust(~is_stray, scores, classes)
    return trust


def _trust(agrees: Bools, likeness: Floats, classes: Ints) -> Shares:
    """For each of (N,) cases, the chance that a disagreement there is the label's fault.

    It falls with the share of disagreements among the other cases of about its `likeness`, which
    is a size or a score, and with any shortfall of its class.
    """
    expected = _share_among_neighbours(agrees, np.argsort(likeness))
    agreed_in_class, expected_in_class = (
        np.bincount(classes, values)[classes] - values + _CLASS_PRIOR
        for values in (agrees.astype(float), expected)
    )
    disagreements = 1 - expected * np.minimum(1, agreed_in_class / expected_in_class)
    return _WRONG_LABELS / np.maximum(disagreements, _WRONG_LABELS)


def _share_among_neighbours(values: Bools, order: Ints) -> Shares:
    """For each of (N,) values, the mean of the others that stand nearest to it in `order`."""
    place, count = order.argsort(), min(len(values), _SIMILAR_CASES + 1)
    first = (place - count // 2).clip(0, len(values) - count)
    sums = np.append(0, values[order].cumsum())
    return (sums[first + count] - sums[first] - values) / count


def _one_for_each_object(suspects: list[Suspect]) -> list[Suspect]:
    """The likeliest of an image's suspects for each label, and for each object that lacks one."""
    ranked = sorted(suspects, key=lambda one: -one.suspicion)
    of_labels = {x.row: x for x in reversed(ranked) if x.row is not None}
    missing = [x for x in suspects if x.row is None]
    boxes, suspicions = np.array([x.box for x in missing]), np.array([x.suspicion for x in missing])
    kept = survivors(boxes.reshape(-1, 4), suspicions, _ONE_OBJECT_IOU)
    return [*of_labels.values(), *(missing[row] for row in kept)]
