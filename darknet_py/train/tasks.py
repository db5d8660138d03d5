"""What differs between training a detector and training a classifier."""

from collections import deque
from typing import Any, Protocol

import numpy as np

from darknet_py.boxes import Floats
from darknet_py.data.batches import BatchMaker, ClassifierBatches, DetectorBatches
from darknet_py.data.classified import load_classified
from darknet_py.data.dataset import load_dataset
from darknet_py.data.labels import CLASS
from darknet_py.detections import ScoredBoxes
from darknet_py.infer.classification import Accuracy, running_accuracy
from darknet_py.infer.engine import Engine
from darknet_py.infer.evaluation import evaluate, load_validation_set
from darknet_py.infer.predictor import Predictor
from darknet_py.metrics.mean_ap import Score
from darknet_py.train.job import Job


class Task(Protocol):
    names: list[str]
    metric: str  # what `score` measures

    @property
    def batches(self) -> BatchMaker[Any]: ...

    def score(self, engine: Engine) -> tuple[float, Score | Accuracy]:
        """The metric on the validation set, and the details. Only if the job validates."""

    def pictured(self, truths: Floats) -> ScoredBoxes:
        """One sample's truths as boxes to draw."""


class Detection:
    def __init__(self, job: Job) -> None:
        data, plan = job.data, job.plan
        self.names = data.class_names(plan)
        self.metric = f"mAP@{job.criteria.iou_thresh:g}"
        dataset = load_dataset(data.existing("train"), plan.classes)
        self.batches = DetectorBatches(dataset, plan, job.seed)
        self._criteria = job.criteria
        if job.validate:
            self._validation = load_validation_set(data, plan.classes)

    def score(self, engine: Engine) -> tuple[float, Score]:
        score = evaluate(Predictor(engine), self._validation, self._criteria)
        return score.mean_ap, score

    def pictured(self, truths: Floats) -> ScoredBoxes:
        truths = truths[truths[:, 0] > 0]
        scores = truths[:, CLASS:] == np.arange(len(self.names))
        return ScoredBoxes(truths[:, :CLASS], scores.astype(np.float32))


class Classification:
    def __init__(self, job: Job) -> None:
        data, plan = job.data, job.plan
        self.names, labels = data.class_names(plan), data.class_labels(plan)
        self._top = min(data.count("top", 1), plan.classes)
        self.metric = f"top-{self._top} accuracy"
        dataset = load_classified(data.existing("train"), labels)
        self.batches = ClassifierBatches(dataset, plan, job.seed)
        if job.validate:
            self._validation = load_classified(data.valid, labels)

    def score(self, engine: Engine) -> tuple[float, Accuracy]:
        [accuracy] = deque(running_accuracy(engine, self._validation, self._top), 1)
        return accuracy.among_top, accuracy

    def pictured(self, truths: Floats) -> ScoredBoxes:
        """The whole picture, as its chief class."""
        scores = np.arange(len(truths)) == truths.argmax()
        return ScoredBoxes(np.array([[0.5, 0.5, 1, 1]], np.float32), scores[None].astype("f4"))


def task_for(job: Job) -> Task:
    """Reads and checks the datasets."""
    return Detection(job) if job.plan.heads else Classification(job)
