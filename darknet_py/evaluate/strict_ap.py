"""Darknet's mAP, averaged over the IoU thresholds from 0.5 to 0.95 as COCO's AP is.

It goes on rising while the boxes get tighter, when mAP@0.5 has long stopped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.evaluate.mean_ap import Bools, Ints, Ranking, average_precision, best_truths

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10, dtype=np.float32)[:, None]


class Hits(NamedTuple):
    """One image's N detections, the most confident first, at each of the 10 thresholds."""

    classes: Ints  # (N,)
    scores: Floats  # (N,)
    is_hit: Bools  # (10, N)
    is_counted: Bools  # (10, N), false where it matches only a difficult box


def hits_in_image(found: ScoredBoxes, truths: Floats, difficult: Floats | None) -> Hits:
    """A detection's best truth is the same at every threshold, so it is found only once."""
    rows, classes = found.scores.nonzero()
    order = np.argsort(-found.scores[rows, classes], kind="stable")
    rows, classes = rows[order], classes[order]
    truth, iou = best_truths(found.boxes[rows], classes, truths, 0)
    matches = iou > IOU_THRESHOLDS
    level, detection = matches.nonzero()
    _, firsts = np.unique(level * len(truths) + truth[detection], return_index=True)
    is_hit, is_counted = np.zeros_like(matches), np.ones_like(matches)
    is_hit[level[firsts], detection[firsts]] = True
    if difficult is not None:
        _, overlap = best_truths(found.boxes[rows], classes, difficult, 0)
        is_counted = matches | (overlap <= IOU_THRESHOLDS)
    return Hits(classes, found.scores[rows, classes], is_hit, is_counted)


def strict_ap(images: Sequence[Hits], truth_counts: Ints, points: int) -> float:
    """The mean AP over classes and thresholds. `truth_counts` has an entry for each class."""
    classes, scores, is_hit, is_counted = (np.hstack(x) for x in zip(*images, strict=True))
    precisions = []
    for hits, kept in zip(is_hit, is_counted, strict=True):
        ranked = Ranking(classes[kept], scores[kept], hits[kept]).hits_by_class(len(truth_counts))
        pairs = zip(ranked, truth_counts.tolist(), strict=True)
        precisions += [average_precision(own, count, points) for own, count in pairs]
    return float(np.mean(precisions))
