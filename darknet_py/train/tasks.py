"""What differs between training a detector and training a classifier."""

from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.data.classified import load_classified
from darknet_py.data.dataset import load_dataset
from darknet_py.data.labels import CLASS
from darknet_py.data.loading.batches import BatchMaker, ClassifierBatches, DetectorBatches
from darknet_py.data.loading.cache import ImageCache
from darknet_py.errors import warn
from darknet_py.evaluate.mean_ap import Score, Scorer
from darknet_py.evaluate.validation import load_validation_set, match_detections
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.classification import Accuracy, hits
from darknet_py.infer.predictor import Predictor
from darknet_py.progress import ProgressReporter
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.ranks import Ranks
from darknet_py.train.validation_images import ValidationImages


class Scored(NamedTuple):
    """How one set of weights does on the valid list."""

    value: float  # of the task's `metric`
    details: Score | Accuracy
    strict_ap: float | None = None  # only with `best_by=strict`

    @property
    def merit(self) -> float:
        """The figure that chooses `_best`."""
        return self.value if self.strict_ap is None else self.strict_ap


class Task(Protocol):
    """The data that a run trains on, and the way it is scored."""

    names: list[str]
    metric: str  # what `score` measures

    @property
    def batches(self) -> BatchMaker[Any]: ...

    def score(self, engine: Engine, ranks: Ranks) -> Scored:
        """Only if the run validates."""

    def as_boxes(self, truths: Floats) -> ScoredBoxes:
        """One sample's truths as boxes to draw."""


class DetectionTask:
    """The task of a detector: images with boxes, scored by mAP."""

    def __init__(self, config: TrainConfig, seed: int, progress: ProgressReporter) -> None:
        data, plan = config.data, config.plan
        self.names = data.class_names(plan)
        self.metric = f"mAP@{config.criteria.iou_thresh:g}"
        dataset = load_dataset(data.existing("train"), plan.classes, progress)
        if not (dataset.all_truths[:, 2:CLASS] > 0).all(axis=1).any():
            warn("no image has a box, so the network will learn to find nothing", dataset.source)
        self._criteria, self._is_strict = config.criteria, plan.net.best_by == "strict"
        budget_mb: float = config.cache_mb
        if config.validate:
            self._validation = load_validation_set(data, plan.classes, dataset)
            self._images = ValidationImages(plan.net, len(self._validation.dataset), budget_mb / 2)
            budget_mb -= self._images.most_mb
        cache = ImageCache.for_net(dataset.images, plan.net, budget_mb)
        self.batches = DetectorBatches(dataset, plan, seed, cache)

    def score(self, engine: Engine, ranks: Ranks) -> Scored:
        validation, criteria = self._validation, self._criteria
        part, read = ranks.share_of(len(validation.dataset)), self._images.read
        own = match_detections(Predictor(engine), validation, criteria, part=part, read=read)
        scorer = reduce(Scorer.merge, ranks.gathered(own))
        score = scorer.score()
        return Scored(score.mean_ap, score, scorer.strict_ap() if self._is_strict else None)

    def as_boxes(self, truths: Floats) -> ScoredBoxes:
        return ScoredBoxes.from_truths(truths, len(self.names))


class ClassificationTask:
    """The task of a classifier: images with a class, scored by top-k accuracy."""

    def __init__(self, config: TrainConfig, seed: int, progress: ProgressReporter) -> None:
        data, plan = config.data, config.plan
        self.names, labels = data.class_names(plan), data.class_labels(plan)
        self._top = min(data.count("top", 1), plan.classes)
        self.metric = f"top-{self._top} accuracy"
        dataset = load_classified(data.existing("train"), labels)
        cache = ImageCache.for_net(dataset.images, plan.net, config.cache_mb)
        self.batches = ClassifierBatches(dataset, plan, seed, cache)
        if config.validate:
            self._validation = load_classified(data.valid, labels)

    def score(self, engine: Engine, ranks: Ranks) -> Scored:
        own = list(hits(engine, self._validation, self._top, ranks.share_of(len(self._validation))))
        first, among_top = np.mean(
            [hit for part in ranks.gathered(own) for hit in part], 0
        ).tolist()
        accuracy = Accuracy(self._top, first, among_top)
        return Scored(accuracy.among_top, accuracy)

    def as_boxes(self, truths: Floats) -> ScoredBoxes:
        """One box round the whole picture, with the target's largest class."""
        scores = np.arange(len(truths)) == truths.argmax()
        return ScoredBoxes(np.array([[0.5, 0.5, 1, 1]], np.float32), scores[None].astype("f4"))


def task_for(config: TrainConfig, seed: int, progress: ProgressReporter) -> Task:
    """Reads and checks the datasets."""
    return (DetectionTask if config.plan.heads else ClassificationTask)(config, seed, progress)
