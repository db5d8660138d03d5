"""Darknet's own form of a result, in which one box can belong to several classes."""

from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats, Ints
from darknet_py.cfg.class_thresholds import ByClass, Threshold
from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS


def for_classes(thresh: Threshold, classes: Ints | slice = slice(None)) -> Floats:
    """What to compare scores with: the (N,) of these `classes`, or else the (N, classes) of all."""
    if isinstance(thresh, ByClass):
        return np.array(thresh.values, np.float32)[classes]
    return np.array(thresh, np.float32)


class ScoredBoxes(NamedTuple):
    """The boxes found in one image, each with a score for every class."""

    boxes: Floats  # (N, 4) centre and size as fractions of the image, not clipped
    scores: Floats  # (N, classes), 0 where the box is not of that class

    @classmethod
    def from_rows(cls, rows: Floats, thresh: float) -> "ScoredBoxes":
        """From (N, 5 + classes) rows of box, objectness and class probabilities."""
        scores = rows[:, OBJECTNESS, None] * rows[:, FIRST_CLASS:]
        return cls(rows[:, :OBJECTNESS], scores * (scores > thresh))

    def above(self, thresh: Threshold) -> "ScoredBoxes":
        """Without the scores that do not exceed `thresh`, and the boxes left with none."""
        scores = self.scores * (self.scores > for_classes(thresh))
        return ScoredBoxes(self.boxes[scores.any(axis=1)], scores[scores.any(axis=1)])

    def pairs(self) -> tuple[Ints, Ints, Floats]:
        """The (N,) row, class and score of each pair of a box and a class, row by row."""
        rows, classes = np.divmod(np.flatnonzero(self.scores > 0), self.scores.shape[1])
        return rows, classes, self.scores[rows, classes]

    def ranked(self, most: int | None = None) -> tuple[Ints, Ints, Floats]:
        """All `pairs`, or the `most` best, the most confident first."""
        rows, classes, scores = self.pairs()
        order = np.argsort(-scores, kind="stable")[:most]
        return rows[order], classes[order], scores[order]

    @classmethod
    def from_truths(cls, truths: Floats, classes: int) -> "ScoredBoxes":
        """From (N, 5) rows of box and class, for drawing. Rows without an area are left out."""
        truths = truths[(truths[:, 2:4] > 0).all(axis=1)]
        return cls(truths[:, :4], (truths[:, 4:] == np.arange(classes)).astype(np.float32))
