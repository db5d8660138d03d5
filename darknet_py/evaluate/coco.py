"""COCO's twelve figures, computed by faster-coco-eval.

They are those of pycocotools, which takes six times as long.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats, to_corners
from darknet_py.detections import Detections
from darknet_py.evaluate.coco_annotations import CocoTruth, read_truths
from darknet_py.media.images import Size

_MOST_PER_CLASS = 100  # detections in one image; COCO looks at no more


class CocoScore(NamedTuple):
    """COCO's figures as numbers, and as the twelve lines that pycocotools prints."""

    figures: list[float]  # AP, AP50, AP75 and so on, in the order of the lines
    text: str
    by_class: list[float]  # the AP of each class that was scored; -1 for one without truths


class CocoScorer:
    """Collects detections and truths one image at a time, and scores them as COCO does."""

    def __init__(self, classes: int, truths: Sequence[list[CocoTruth]] | None = None) -> None:
        """`truths` has an entry for each image, to use instead of its Darknet labels."""
        self._classes, self._given = classes, truths
        self._annotations: list[dict[str, Any]] = []
        self._found: list[Floats] = []  # rows of image, box, score and class, for `COCO.loadRes`

    def add(self, found: Detections, labels: Floats, size: Size) -> None:
        """The next image. `labels` is (N, 5): centre and size as fractions of `size`, and class."""
        image = len(self._found)
        truths = _from_labels(labels, size) if self._given is None else self._given[image]
        first = len(self._annotations) + 1  # an id of 0 means "unmatched"
        self._annotations += [
            {
                "id": number,
                "image_id": image,
                "category_id": class_id,
                "bbox": box,
                "area": area,
                "iscrowd": crowd,
            }
            for number, (class_id, box, area, crowd) in enumerate(truths, first)
        ]

        by_class = np.argsort(found.class_id, kind="stable")
        classes = found.class_id[by_class]
        rank_in_class = np.arange(len(found)) - classes.searchsorted(classes)
        kept = by_class[rank_in_class < _MOST_PER_CLASS]
        top_left, bottom_right = np.split(found.xyxy, 2, axis=1)
        boxes = np.hstack([top_left, bottom_right - top_left])
        columns = np.full(len(found), image), boxes, found.confidence, found.class_id
        self._found.append(np.column_stack(columns)[kept].astype(np.float32))

    def score(self, only: Collection[int] | None = None) -> CocoScore:
        """The figures of all classes, or of those in `only`."""
        from faster_coco_eval import COCO, COCOeval_faster  # late, so all else works without it

        truth = COCO(
            {
                "images": [{"id": number} for number in range(len(self._found))],
                "categories": [{"id": number} for number in range(self._classes)],
                "annotations": self._annotations,
            }
        )
        rows = np.concatenate(self._found).astype(float)
        lines: list[str] = []
        found = truth.loadRes(rows if len(rows) else [])
        scorer = COCOeval_faster(truth, found, "bbox", print_function=lines.append)
        if only is not None:
            scorer.params.catIds = list(only)
        scorer.evaluate()
        scorer.accumulate()
        lines.clear()  # of its progress
        scorer.summarize()
        # Its axes are IoU threshold, recall, class, area and detections. Take all areas, 100 boxes.
        by_class = scorer.eval["precision"][..., 0, -1].mean(axis=(0, 1)).tolist()
        # It adds two lines of its own to COCO's twelve.
        return CocoScore(scorer.stats.tolist(), "\n".join(lines[: len(scorer.stats)]), by_class)


def coco_scorer(
    annotations: Path | None, images: Sequence[str], names: Sequence[str], exif: str | None = None
) -> CocoScorer:
    """A scorer against a COCO annotations file, or without one against the Darknet labels."""
    truths = read_truths(annotations, images, names, exif) if annotations else None
    return CocoScorer(len(names), truths)


def _from_labels(labels: Floats, size: Size) -> list[CocoTruth]:
    boxes = np.hstack([to_corners(labels[:, :4])[:, :2], labels[:, 2:4]]) * (size * 2)
    pairs = zip(labels[:, 4], boxes.tolist(), strict=True)
    return [CocoTruth(int(class_id), box, box[2] * box[3]) for class_id, box in pairs]
