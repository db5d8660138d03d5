"""`detector recall`: how many truths have a box near them, whatever its class."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.nms import survivors
from darknet_py.boxes.overlaps import overlap_blocks
from darknet_py.cfg.layers.heads import OBJECTNESS
from darknet_py.data.dataset import Dataset
from darknet_py.evaluate.validation import truths_of
from darknet_py.infer.image_list import candidates_in_list
from darknet_py.infer.predictor import Predictor

_OBJECTNESS_THRESH, _NMS_THRESH, _IOU_THRESH = 0.001, 0.4, 0.5


class Recall(NamedTuple):
    """Totals over the images so far."""

    images: int
    proposals: int  # boxes left after NMS
    truths: int
    found: int  # truths that a proposal overlaps enough
    iou_sum: float  # of each truth with its best proposal


def running_recall(predictor: Predictor, dataset: Dataset) -> Iterator[Recall]:
    """The totals so far, after each image."""
    total = Recall(0, 0, 0, 0, 0.0)
    nms_thresh = predictor.overlap(_NMS_THRESH)
    for _, rows in candidates_in_list(
        predictor, dataset.images, dataset.source, _OBJECTNESS_THRESH
    ):
        rows = rows[rows[:, OBJECTNESS] > _OBJECTNESS_THRESH]
        boxes = rows[survivors(rows[:, :4], rows[:, OBJECTNESS], nms_thresh), :4]
        truths = truths_of(dataset.truths(total.images), predictor.classes)
        best = np.zeros(len(truths), np.float32)
        for own, _, ious in overlap_blocks(truths[:, :4], boxes):
            best[own] = ious.max(axis=1)
        total = Recall(
            total.images + 1,
            total.proposals + len(boxes),
            total.truths + len(best),
            total.found + int((best > _IOU_THRESH).sum()),
            total.iou_sum + float(best.sum()),
        )
        yield total
