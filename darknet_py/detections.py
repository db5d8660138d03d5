"""What a detector finds in one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes import Floats, to_corners
from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS


class ScoredBoxes(NamedTuple):
    """Darknet's own form of a result, in which one box can belong to several classes."""

    boxes: Floats  # (N, 4) centre and size as fractions of the image, not clipped
    scores: Floats  # (N, classes), 0 where the box is not of that class

    @classmethod
    def from_rows(cls, rows: Floats, thresh: float) -> "ScoredBoxes":
        """From decoded rows of box, objectness and class probabilities."""
        scores = rows[:, OBJECTNESS, None] * rows[:, FIRST_CLASS:]
        return cls(rows[:, :OBJECTNESS], scores * (scores > thresh))


@dataclass(frozen=True, eq=False)
class Detections:
    """One row per box and class, the most confident first."""

    xyxy: Floats  # (N, 4) left, top, right, bottom in pixels of the source image, clipped to it
    confidence: Floats
    class_id: NDArray[np.intp]
    class_name: NDArray[np.str_]

    @classmethod
    def from_scored(
        cls, found: ScoredBoxes, width: int, height: int, names: Sequence[str]
    ) -> "Detections":
        rows, classes = found.scores.nonzero()
        order = np.argsort(-found.scores[rows, classes], kind="stable")
        rows, classes = rows[order], classes[order]
        pixels = np.array([width, height, width, height], np.float32)
        xyxy = to_corners(found.boxes[rows]).clip(0, 1) * pixels
        return cls(xyxy, found.scores[rows, classes], classes, np.array(names)[classes])

    def __len__(self) -> int:
        return len(self.confidence)
