"""Scores a detector on a labelled list of images, as `darknet detector map` does."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.cfg.class_names import matching_classes, same_classes, some_names
from darknet_py.cfg.data_file import DataFile
from darknet_py.data.dataset import Dataset, load_dataset
from darknet_py.data.label_rows import ExtraColumns
from darknet_py.data.labels import CLASS, read_labels
from darknet_py.data.lists import find_label, read_image_list
from darknet_py.errors import DarknetError, warn
from darknet_py.evaluate.coco import CocoScorer
from darknet_py.evaluate.mean_ap import Criteria, Scorer
from darknet_py.files.io import StrPath
from darknet_py.infer.image_list import Read, candidates_in_list
from darknet_py.infer.predictor import SUBMITTED_THRESH, Predictor
from darknet_py.media.images import Size
from darknet_py.progress import ProgressReporter, no_progress

_SCORE_THRESH = 0.005  # Darknet's mAP leaves out fainter detections

# Is called with an image's number in the list, its size (None if it is unreadable) and its boxes.
OnImage = Callable[[int, Size | None, ScoredBoxes], None]


@dataclass(frozen=True)
class ValidationSet:
    """The images and truths that a detector is scored on."""

    dataset: Dataset
    difficult: list[Floats | None]  # per image, boxes that count neither for nor against


def load_validation_set(
    data: DataFile, classes: int, known: Dataset | None = None, source: Path | None = None
) -> ValidationSet:
    """Read the list or folder `source`, or else the valid list, unless `known` was read from it."""
    source = source or data.valid
    dataset = known if known and known.source == source else load_dataset(source, classes)
    if "difficult" in data.entries:
        if source.samefile(data.valid):
            return ValidationSet(dataset, _read_difficult(data, dataset, classes))
        cause = f"difficult= goes with the valid list, so it is not applied to {source}"
        warn(cause, data.entries["difficult"].place)
    return ValidationSet(dataset, [None] * len(dataset))


def _read_difficult(data: DataFile, dataset: Dataset, classes: int) -> list[Floats | None]:
    # Only the label files of this list are read; its images need not exist.
    source = data.existing("difficult")
    labels = [
        find_label(image) or find_label(source.parent / image) for image in read_image_list(source)
    ]
    if len(labels) != len(dataset):
        cause = f"has {len(labels)} lines, but must match the {len(dataset)} of {dataset.source}"
        raise DarknetError(cause, source)
    extra = ExtraColumns()
    return [read_labels(path, classes, extra).truths if path else None for path in labels]


def in_dataset_order(
    predictor: Predictor, own: Sequence[str], dataset: Sequence[str], where: StrPath
) -> Predictor:
    """`predictor`, whose classes are `own`, with its scores under the numbers of the `dataset`."""
    if same_classes(own, dataset):
        return predictor
    if not (numbers := matching_classes(own, dataset)):
        cause = f"it has none of the model's classes, which are {some_names(own)}"
        raise DarknetError(cause, where)
    known = {theirs: ours for ours, theirs in numbers.items()}
    parts = ["the model's classes are matched to these by name"]
    if unknown := [name for number, name in enumerate(dataset) if number not in known]:
        parts.append(f"it cannot find {some_names(unknown)}, which counts as an AP of 0")
    if unlabelled := [name for number, name in enumerate(own) if number not in numbers]:
        parts.append(f"its boxes of {some_names(unlabelled)} are left out")
    warn("; ".join(parts), where)
    kept = predictor.classes and {numbers[x] for x in predictor.classes if x in numbers}
    order = [known.get(number, -1) for number in range(len(dataset))]
    return replace(predictor, classes=kept, class_order=order)


def truths_of(truths: Floats, classes: Collection[int] | None) -> Floats:
    """Those of (N, 5) truths that a class filter keeps. The others are not counted as missed."""
    return truths if classes is None else truths[np.isin(truths[:, CLASS], list(classes))]


def match_detections(
    predictor: Predictor,
    validation: ValidationSet,
    criteria: Criteria,
    coco: CocoScorer | None = None,
    progress: ProgressReporter = no_progress,
    on_image: OnImage = lambda *_: None,
    part: range | None = None,
    read: Read | None = None,
) -> Scorer:
    """Detect in the images numbered in `part`, or in all, and match the boxes to the truths.

    The same pass fills `coco`. `read` replaces plain decoding.
    """
    dataset, plan = validation.dataset, predictor.plan
    scorer = Scorer(predictor.class_count, criteria, predictor.classes)
    numbers = [str(number) for number in range(predictor.class_count)]
    part = range(len(dataset)) if part is None else part
    images = dataset.images[part.start : part.stop]
    thresh = SUBMITTED_THRESH if coco else _SCORE_THRESH
    per_image = candidates_in_list(predictor, images, dataset.source, thresh, read)
    with progress("Detecting", len(part)) as advance:
        for index, (size, rows) in enumerate(per_image, part.start):
            found, truths = predictor.boxes(rows, _SCORE_THRESH), dataset.truths(index)
            scorer.add(found, truths_of(truths, predictor.classes), validation.difficult[index])
            on_image(index, size, found)
            if coco:
                size = size or (plan.net.width, plan.net.height)
                coco.add(predictor.submitted(rows, size, numbers), truths, size)
            advance()
    return scorer
