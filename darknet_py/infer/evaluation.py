"""Scores a detector on a labelled list of images, as `darknet detector map` does."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from darknet_py.boxes import Floats
from darknet_py.cfg.data_file import DataFile
from darknet_py.data.dataset import BAD_FILES, Dataset, load_dataset, log_faults
from darknet_py.data.labels import read_labels
from darknet_py.data.lists import find_label, read_image_list
from darknet_py.detections import ScoredBoxes
from darknet_py.errors import DarknetError, warn
from darknet_py.infer.predictor import Predictor
from darknet_py.media.images import Pixels, read_image
from darknet_py.metrics.mean_ap import Criteria, Score, Scorer

_SCORE_THRESH = 0.005


@dataclass(frozen=True)
class ValidationSet:
    dataset: Dataset
    difficult: list[Floats | None]  # per image, boxes that count neither for nor against


def load_validation_set(data: DataFile, classes: int) -> ValidationSet:
    dataset = load_dataset(data.valid, classes)
    if "difficult" not in data.entries:
        return ValidationSet(dataset, [None] * len(dataset))
    # Only the label files of this list are read; its images need not exist.
    source = data.existing("difficult")
    labels = [
        find_label(image) or find_label(source.parent / image) for image in read_image_list(source)
    ]
    if len(labels) != len(dataset):
        cause = f"has {len(labels)} lines, but must match the {len(dataset)} of {dataset.source}"
        raise DarknetError(cause, source)
    return ValidationSet(dataset, [read_labels(p, classes).truths if p else None for p in labels])


def evaluate(
    predictor: Predictor,
    validation: ValidationSet,
    criteria: Criteria,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Score:
    dataset, plan = validation.dataset, predictor.plan
    scorer = Scorer(plan.classes, criteria)
    nothing = ScoredBoxes(np.zeros((0, 4), np.float32), np.zeros((0, plan.classes), np.float32))
    unreadable = []

    def read(index: int) -> Pixels | None:
        try:
            return read_image(dataset.images[index], plan.net.channels)
        except DarknetError:
            unreadable.append(dataset.images[index])
            return None

    with ThreadPoolExecutor(predictor.batch_size) as readers:
        for start in range(0, len(dataset), predictor.batch_size):
            indices = range(len(dataset))[start : start + predictor.batch_size]
            images = list(readers.map(read, indices))
            readable = [image for image in images if image is not None]
            results = iter(predictor(readable, _SCORE_THRESH) if readable else ())
            for index, image in zip(indices, images, strict=True):
                found = nothing if image is None else next(results)
                scorer.add(found, dataset.truths(index), validation.difficult[index])
            on_progress(indices.stop)

    if unreadable:
        log_faults(BAD_FILES, unreadable)
        cause = f"unreadable images, whose boxes count as missed: {len(unreadable)}"
        warn(f"{cause} (see {BAD_FILES})", dataset.source)
    return scorer.score()
