"""Scores a detector on a labelled list of images, as `darknet detector map` does."""

from collections.abc import Callable
from dataclasses import dataclass

from darknet_py.boxes import Floats
from darknet_py.cfg.data_file import DataFile
from darknet_py.data.dataset import Dataset, load_dataset
from darknet_py.data.labels import read_labels
from darknet_py.data.lists import find_label, read_image_list
from darknet_py.detections import ScoredBoxes
from darknet_py.errors import DarknetError
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.sweep import Candidates, sweep_candidates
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
    on_image: Callable[[Floats, Candidates, ScoredBoxes], None] = lambda *_: None,
    lowest_score: float = _SCORE_THRESH,
) -> Score:
    """`on_image` gets each image's truths, its candidates down to `lowest_score`, and its boxes."""
    dataset = validation.dataset
    scorer = Scorer(predictor.plan.classes, criteria)
    thresh = min(lowest_score, _SCORE_THRESH)
    swept = sweep_candidates(predictor, dataset.images, dataset.source, thresh)
    for index, candidates in enumerate(swept):
        found = predictor.boxes(candidates.rows, _SCORE_THRESH)
        scorer.add(found, dataset.truths(index), validation.difficult[index])
        on_image(dataset.truths(index), candidates, found)
    return scorer.score()
