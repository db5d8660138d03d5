"""Sorts an image's detections and truths into the correct ones and five kinds of error.

The kinds follow TIDE (Bolya et al., arXiv 2008.08115). Its sixth kind, a box that is both loose
and of the wrong class, counts as background here.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats, Ints
from darknet_py.boxes.overlaps import overlap_blocks
from darknet_py.boxes.scored import ScoredBoxes, for_classes
from darknet_py.cfg.class_thresholds import Threshold
from darknet_py.data.labels import CLASS
from darknet_py.evaluate.mean_ap import NO_TRUTH, is_counted, is_first_at_its_truth
from darknet_py.media.images import Size

_LOOSE_IOU = 0.1  # a detection that overlaps a truth less than this has nothing to do with it


class Outcome(IntEnum):
    """What became of a detection or a truth."""

    CORRECT = 0
    MISSED = 1  # a truth that no detection is aimed at
    BACKGROUND = 2  # a detection that is aimed at no truth
    WRONG_CLASS = 3  # it would match a truth, but for its class
    LOOSE_BOX = 4  # it overlaps a truth of its class, but too little
    DUPLICATE = 5  # it matches a truth that a more confident detection has taken

    @property
    def key(self) -> str:
        return self.name.lower()


ERRORS = tuple(Outcome)[1:]


class ImageResult(NamedTuple):
    """One image's labels and detections. Boxes are centre and size, as fractions of the image."""

    file: str
    size: Size | None  # None if the file cannot be read
    truths: Floats  # (M, 5) rows of box and class
    difficult: Floats | None
    boxes: Floats  # (N, 4), the most confident first
    classes: Ints
    scores: Floats

    @classmethod
    def of(
        cls,
        file: str,
        size: Size | None,
        truths: Floats,
        difficult: Floats | None,
        found: ScoredBoxes,
    ) -> "ImageResult":
        """Each pair of a box and a class in `found` becomes one detection."""
        rows, classes, scores = found.ranked()
        return cls(file, size, truths, difficult, found.boxes[rows], classes, scores)


class Outcomes(NamedTuple):
    """(N,) detections matched with (M,) truths. In each image, the most confident come first."""

    boxes: Floats
    classes: Ints
    scores: Floats
    kinds: Ints  # each detection's Outcome
    targets: Ints  # the truth that each is aimed at, or NO_TRUTH
    truths: Floats  # (M, 5)

    @property
    def truth_classes(self) -> Ints:
        return self.truths[:, CLASS].astype(np.intp)

    @property
    def truth_kinds(self) -> Ints:
        """Each truth's Outcome: that of the best detection which is aimed at it, or MISSED."""
        kinds = np.full(len(self.truths), Outcome.MISSED.value)
        for kind in (Outcome.LOOSE_BOX, Outcome.WRONG_CLASS, Outcome.CORRECT):
            kinds[self.targets[self.kinds == kind.value]] = kind
        return kinds

    def above(self, thresh: Threshold) -> "Outcomes":
        """Without the fainter detections, which changes the outcome of none of the others."""
        kept = self.scores > for_classes(thresh, self.classes)
        return Outcomes._make([*(column[kept] for column in self[:-1]), self.truths])

    def errors(self) -> list[tuple[Outcome, int, int]]:
        """Each error's kind, labelled class and detected class. Only a wrong class has two."""
        is_wrong = self.kinds != Outcome.CORRECT.value
        labelled, is_confused = self.classes.copy(), self.kinds == Outcome.WRONG_CLASS.value
        labelled[is_confused] = self.truth_classes[self.targets[is_confused]]
        kinds = map(Outcome, self.kinds[is_wrong])
        false = zip(
            kinds, labelled[is_wrong].tolist(), self.classes[is_wrong].tolist(), strict=True
        )
        missed = self.truth_classes[self.truth_kinds == Outcome.MISSED.value].tolist()
        return [*((Outcome.MISSED, class_id, class_id) for class_id in missed), *false]


def match_outcomes(image: ImageResult, truths: Floats, iou_thresh: float) -> Outcomes:
    """The correct detections are those that AP counts as true. `truths` is (M, 5)."""
    count = len(image.scores)
    kinds, targets = np.full(count, Outcome.BACKGROUND.value), np.full(count, NO_TRUTH)
    for rows, columns, ious in overlap_blocks(image.boxes, truths[:, :CLASS]):
        own = ious * (image.classes[rows, None] == truths[columns, CLASS])
        # Where several rules hold, the last one wins.
        for kind, overlaps, least in (
            (Outcome.LOOSE_BOX, own, _LOOSE_IOU),
            (Outcome.WRONG_CLASS, ious - own, iou_thresh),
            (Outcome.DUPLICATE, own, iou_thresh),
        ):
            holds = overlaps.max(axis=1) > least
            kinds[rows[holds]], targets[rows[holds]] = kind, columns[overlaps[holds].argmax(axis=1)]
    matched = np.where(kinds == Outcome.DUPLICATE.value, targets, NO_TRUTH)
    kinds[is_first_at_its_truth(matched, np.arange(count))] = Outcome.CORRECT
    counted = is_counted(image.boxes, image.classes, matched, image.difficult, iou_thresh)
    arrays = image.boxes, image.classes, image.scores, kinds, targets
    return Outcomes._make([*(array[counted] for array in arrays), truths])


def joined(images: list[Outcomes]) -> Outcomes:
    """The outcomes of many images as those of one."""
    starts = np.cumsum([0, *(len(image.truths) for image in images[:-1])])
    first_truths = starts.repeat([len(image.scores) for image in images])
    *columns, targets, truths = map(np.concatenate, zip(*images, strict=True))
    targets = np.where(targets == NO_TRUTH, NO_TRUTH, targets + first_truths)
    return Outcomes._make([*columns, targets, truths])
