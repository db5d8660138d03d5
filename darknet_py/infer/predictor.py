"""Images to scored boxes: resize, network, decode, NMS."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from darknet_py.boxes.geometry import Bools, Floats
from darknet_py.boxes.hierarchy import labelled_rows
from darknet_py.boxes.nms import best_class_only, soften, suppress
from darknet_py.boxes.scored import ScoredBoxes, for_classes
from darknet_py.cfg.class_thresholds import Threshold, lowest
from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS
from darknet_py.cfg.plan import Plan
from darknet_py.detections import Detections
from darknet_py.errors import DarknetError
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.tiling import tiled_candidates
from darknet_py.media.images import Pixels, Size, image_size
from darknet_py.media.resize import undo_letterbox

NMS_THRESH = 0.45
SUBMITTED_THRESH = 0.001
_SUBMITTED_NMS_THRESH = 0.6
# In image sides. A barely trained head can overflow, and JSON has no infinity, so larger boxes go.
LARGEST_BOX = 1e9


@dataclass(frozen=True)
class Predictor:
    """Finds the boxes in images with an engine, as Darknet's `test`, `map` and `valid` do."""

    engine: Engine
    nms_thresh: float | None = None  # replaces Darknet's own, which differs between its commands
    classes: Collection[int] | None = None  # the only ones to find
    agnostic: bool = False  # a box has only its best class, and NMS works across classes
    # To find a dataset's classes: for each, the network's number, or -1 where it has no such class.
    class_order: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.plan.net.tile and (recurrent := self.plan.recurrent_layers):
            section = recurrent[0].section
            cause = f"[{section.name}] follows whole frames, so it cannot run on tiles"
            raise DarknetError(cause, section.place)

    @property
    def plan(self) -> Plan:
        return self.engine.plan

    @property
    def class_count(self) -> int:
        return len(self.class_order or ()) or self.plan.classes

    def __call__(self, images: Sequence[Pixels], thresh: Threshold) -> list[ScoredBoxes]:
        """What `detector test` finds in each image."""
        return [self.boxes(rows, thresh) for rows in self.candidates(images, thresh)]

    def candidates(self, images: Sequence[Pixels], thresh: Threshold) -> list[Floats]:
        """For each image, the (N, 5 + classes) rows that may score above `thresh`, before NMS.

        Their boxes are in fractions of the image. If the cfg sets `tile`, they come from tiles.
        """
        if not self.plan.net.tile:
            return self._untiled(images, thresh)
        nms = self.overlap(NMS_THRESH), self.agnostic
        return [tiled_candidates(self.engine, self._untiled, x, thresh, *nms) for x in images]

    def _untiled(self, images: Sequence[Pixels], thresh: Threshold) -> list[Floats]:
        size, last = (self.plan.net.width, self.plan.net.height), self.plan.heads[-1]
        least = min(head.least_objectness(lowest(thresh)) for head in self.plan.heads)
        results = []
        all_likely = self.engine.likely_rows(images, least)
        for image, likely in zip(images, all_likely, strict=True):
            likely = likely[(np.abs(likely[:, :4]) < LARGEST_BOX).all(axis=1)]
            rows = labelled_rows(last, likely)
            if self.class_order:
                scores = np.pad(rows[:, FIRST_CLASS:], [(0, 0), (0, 1)])[:, self.class_order]
                rows = np.hstack([rows[:, :FIRST_CLASS], scores])
            if not last.score_includes_objectness:  # which must then pass the threshold itself
                rows[:, FIRST_CLASS:] *= likely[:, OBJECTNESS, None] > for_classes(thresh)
            if self.plan.net.letter_box:
                rows[:, :4] = undo_letterbox(rows[:, :4], image_size(image), size)
            if self.agnostic:
                rows[:, FIRST_CLASS:] = best_class_only(rows[:, FIRST_CLASS:])
            elif self.classes is not None:  # no class bears on another, so these can go early
                rows[:, FIRST_CLASS:] *= self._among(self.classes)
            results.append(rows)
        return results

    def _among(self, classes: Collection[int]) -> Bools:
        return np.isin(range(self.class_count), [*classes])

    def boxes(self, rows: Floats, thresh: Threshold, default: float = NMS_THRESH) -> ScoredBoxes:
        """Applies the score threshold and the cfg's kind of NMS to one image's candidates.

        `default` is the NMS threshold where the user has given none. Classes and their thresholds
        choose among the boxes after NMS, so neither can give an object another class.
        """
        found, head = ScoredBoxes.from_rows(rows, lowest(thresh)), self.plan.heads[-1]
        if head.soft_sigma:
            found = soften(found, head.soft_sigma, lowest(thresh), self.agnostic)
        else:
            found = suppress(found, self.overlap(default), head.nms_exponent, self.agnostic)
        if self.classes is not None:
            found = ScoredBoxes(found.boxes, found.scores * self._among(self.classes))
        return found.above(thresh)

    def overlap(self, default: float) -> float:
        """The NMS threshold: the user's, or else the command's `default`."""
        return default if self.nms_thresh is None else self.nms_thresh

    def submitted(self, rows: Floats, size: Size, names: Sequence[str]) -> Detections:
        """What `detector valid` finds. Its NMS works in pixels, which changes DIoU's distances."""
        pixels = np.array(size * 2, np.float32)
        in_pixels = np.hstack([rows[:, :4] * pixels, rows[:, 4:]])
        boxes, scores = self.boxes(in_pixels, SUBMITTED_THRESH, _SUBMITTED_NMS_THRESH)
        return Detections.from_scored(ScoredBoxes(boxes / pixels, scores), *size, names)
