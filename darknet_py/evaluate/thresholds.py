"""Precision, recall and F1 against the score threshold, and the threshold with the best F1."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Bools, Ints
from darknet_py.evaluate.mean_ap import Ranking

THRESHOLDS = np.arange(1, 100) / 100  # in steps that a user can type after -thresh


class OperatingPoint(NamedTuple):
    """What a detector achieves at one score threshold."""

    threshold: float
    precision: float
    recall: float
    f1: float


class ThresholdCurve(NamedTuple):
    """The counts of one class, or of several together, at each of `THRESHOLDS`."""

    true_positives: Ints
    detections: Ints
    truths: int

    @property
    def precision(self) -> NDArray[np.float64]:
        return self.true_positives / np.maximum(1, self.detections)

    @property
    def recall(self) -> NDArray[np.float64]:
        return self.true_positives / max(1, self.truths)

    @property
    def f1(self) -> NDArray[np.float64]:
        return 2 * self.true_positives / np.maximum(1, self.detections + self.truths)

    @property
    def best(self) -> OperatingPoint | None:
        """The point with the highest F1, or None if no threshold finds anything."""
        f1 = self.f1
        if not f1.any():
            return None
        # Where several tie, the middle one leaves the most room on both sides.
        tied = np.flatnonzero(f1 == f1.max())
        columns = THRESHOLDS, self.precision, self.recall, f1
        return OperatingPoint(*(float(column[tied[len(tied) // 2]]) for column in columns))


def threshold_curves(
    ranking: Ranking, truths: Ints
) -> tuple[ThresholdCurve, dict[int, ThresholdCurve]]:
    """The curve of all classes together, and that of each class which has truths.

    A truth goes to its most confident detection, so each point is what `detector test` achieves
    at that threshold.
    """
    # Scores are float32, and are compared with a threshold as such.
    passed = THRESHOLDS.astype(np.float32).searchsorted(ranking.scores)

    def above_each_threshold(chosen: Bools | slice) -> Ints:
        counts = np.zeros((len(truths), len(THRESHOLDS) + 1), np.intp)
        np.add.at(counts, (ranking.classes[chosen], passed[chosen]), 1)
        return counts[:, :0:-1].cumsum(axis=1)[:, ::-1]

    true, detections = above_each_threshold(ranking.hits), above_each_threshold(slice(None))
    overall = ThresholdCurve(true.sum(axis=0), detections.sum(axis=0), int(truths.sum()))
    labelled = np.flatnonzero(truths).tolist()
    return overall, {c: ThresholdCurve(true[c], detections[c], int(truths[c])) for c in labelled}
