"""Splits a detector's AP by kind of error and by the size of the objects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Ints
from darknet_py.boxes.scored import for_classes
from darknet_py.cfg.class_thresholds import Threshold
from darknet_py.evaluate.mean_ap import NO_TRUTH, Ranking, average_precision, is_first_at_its_truth
from darknet_py.evaluate.report.outcomes import ERRORS, ImageResult, Outcome, Outcomes, joined

SIZES = ("small", "medium", "large")
_AREA_LIMITS = (32**2, 96**2)  # COCO's, in pixels of the source image


class SizeScore(NamedTuple):
    """The figures of the objects of one size."""

    average_precision: NDArray[np.float64]  # (classes,)
    truths: Ints  # (classes,)
    true_positives: int
    detections: int


def error_costs(
    images: list[Outcomes], classes: int, points: int
) -> dict[Outcome, NDArray[np.float64]]:
    """For each kind of error, the (classes,) AP that would be gained if it alone were corrected."""
    found = joined(images)
    order = np.argsort(-found.scores, kind="stable")
    is_correct = found.kinds == Outcome.CORRECT.value
    truths = np.bincount(found.truth_classes, minlength=classes)
    ranking = Ranking(found.classes, found.scores, is_correct)
    actual = _average_precisions(ranking, truths, points)

    def corrected(kind: Outcome) -> NDArray[np.float64]:
        if kind == Outcome.MISSED:
            # Missed truths are dropped: an invented detection would need an invented score.
            was_seen = found.truth_kinds != Outcome.MISSED.value
            left = np.bincount(found.truth_classes[was_seen], minlength=classes)
            return np.where(left, _average_precisions(ranking, left, points), truths > 0)

        is_fixed = found.kinds == kind.value
        hits, fixed_classes = is_correct, found.classes
        if kind in (Outcome.WRONG_CLASS, Outcome.LOOSE_BOX):
            # Each becomes a match. The most confident match of a truth stays, and the others go.
            fixed_classes = found.classes.copy()
            fixed_classes[is_fixed] = found.truth_classes[found.targets[is_fixed]]
            matched = np.where(is_correct | is_fixed, found.targets, NO_TRUTH)
            hits = is_first_at_its_truth(matched, order)
        kept = hits | ~(is_correct | is_fixed)
        fixed = Ranking(fixed_classes[kept], found.scores[kept], hits[kept])
        return _average_precisions(fixed, truths, points)

    return {kind: corrected(kind) - actual for kind in ERRORS}


def size_scores(
    results: list[ImageResult], images: list[Outcomes], classes: int, points: int, thresh: Threshold
) -> Iterator[SizeScore]:
    """A score for each of `SIZES`. An unreadable image has no size, so its truths are in none.

    As in COCO, a correct detection has the size of its truth, and any other its own.
    """
    found = joined(images)
    pixels = np.array([np.prod(result.size or 0) for result in results])
    pixels_of_truths = pixels.repeat([len(image.truths) for image in images])
    pixels_of_boxes = pixels.repeat([len(image.boxes) for image in images])
    truth_sizes = np.digitize(found.truths[:, 2:4].prod(axis=1) * pixels_of_truths, _AREA_LIMITS)
    truth_sizes[pixels_of_truths == 0] = len(SIZES)
    sizes = np.digitize(found.boxes[:, 2:].prod(axis=1) * pixels_of_boxes, _AREA_LIMITS)
    is_correct = found.kinds == Outcome.CORRECT.value
    sizes[is_correct] = truth_sizes[found.targets[is_correct]]

    for size in range(len(SIZES)):
        truths = np.bincount(found.truth_classes[truth_sizes == size], minlength=classes)
        rows = sizes == size
        ranking = Ranking(found.classes[rows], found.scores[rows], is_correct[rows])
        confident = ranking.hits[ranking.scores > for_classes(thresh, ranking.classes)]
        precisions = _average_precisions(ranking, truths, points)
        yield SizeScore(precisions, truths, int(confident.sum()), len(confident))


def _average_precisions(ranking: Ranking, truths: Ints, points: int) -> NDArray[np.float64]:
    ranked = zip(ranking.hits_by_class(len(truths)), truths.tolist(), strict=True)
    return np.array([average_precision(hits, count, points) for hits, count in ranked])
