"""One training run of an experiment, and its scores on the valid list."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.data.classified import load_classified
from darknet_py.errors import DarknetError, Diverged
from darknet_py.evaluate.coco import CocoScorer
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.evaluate.validation import load_validation_set, match_detections
from darknet_py.infer.classification import running_accuracy
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.launch import is_under_torchrun
from darknet_py.train.trainer import TrainResult

Scores = dict[str, float]  # by metric; empty if the training diverged
# Trains a config and shows its progress under a title. The command line supplies it.
TrainFunction = Callable[[TrainConfig, str], TrainResult]

_TOP_K = 5


def metric_names(plan: Plan) -> list[str]:
    """The keys of a trial's scores. The first is the main one."""
    return ["AP", "AP50", "AP75"] if plan.heads else ["top-1", f"top-{min(_TOP_K, plan.classes)}"]


def run_trial(config: TrainConfig, folder: Path, title: str, train: TrainFunction) -> Scores:
    """Train in `folder`, resuming any checkpoint there, and score the final weights.

    Raises KeyboardInterrupt if the user stops the run.
    """
    try:
        plan, weights = train_or_resume(config, folder, title, train)
    except Diverged:
        return {}
    data = config.data
    engine = Runtime(config.device).load(plan, weights)
    if plan.heads:
        coco = CocoScorer(plan.classes)
        match_detections(
            Predictor(engine), load_validation_set(data, plan.classes), Criteria(), coco
        )
        figures = coco.score().figures[:3]
    else:
        dataset = load_classified(data.valid, data.class_labels(plan))
        [accuracy] = deque(running_accuracy(engine, dataset, min(_TOP_K, plan.classes)), maxlen=1)
        figures = [accuracy.first, accuracy.among_top]
    return dict(zip(metric_names(plan), figures, strict=True))


def train_or_resume(
    config: TrainConfig, folder: Path, title: str, train: TrainFunction
) -> tuple[Plan, Path]:
    """The final weights, and the plan that they fit."""
    final, last, with_fitted_anchors = (
        folder / f"{config.plan.name}{ending}"
        for ending in ("_final.weights", "_last.weights", ".anchors.cfg")
    )
    if final.exists():  # the run had ended, but its scores were never stored
        has_fitted = with_fitted_anchors.exists()
        return load_plan(with_fitted_anchors) if has_fitted else config.plan, final
    start = last if last.exists() else config.weights
    result = train(replace(config, folder=folder, clear=not last.exists(), weights=start), title)
    if not result.finished:
        raise KeyboardInterrupt
    return result.plan, result.weights


def refuse_torchrun() -> None:
    if is_under_torchrun():
        raise DarknetError("experiments do not run under torchrun; use -gpus, or several workers")
