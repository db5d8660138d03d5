"""Reads what `prune` works on, and refuses what it cannot prune before any time is spent."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.cfg.class_names import some_names
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.layers import Yolo
from darknet_py.data.dataset import Dataset, load_dataset
from darknet_py.data.labels import CLASS
from darknet_py.errors import DarknetError, warn
from darknet_py.evaluate.validation import ValidationSet, load_validation_set
from darknet_py.experiments.hashes import inputs_hash, short_hash
from darknet_py.experiments.trial import refuse_torchrun
from darknet_py.files.io import StrPath
from darknet_py.infer.runtime import Runtime
from darknet_py.progress import progress_bar
from darknet_py.train.config import TrainConfig
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model


@dataclass(frozen=True)
class Inputs:
    """A trained detector, with the dataset that it is to stay good at."""

    model: Model[Weights]
    runtime: Runtime  # on which it is to be fast
    config: TrainConfig  # for all of its training, but for the plan and the weights
    dataset: Dataset  # the training images
    validation: ValidationSet

    @property
    def files(self) -> list[Path]:
        """No output may replace one of these."""
        return [*self.config.data.files, self.model.plan.path, self.model.weights.path]

    def fingerprint(self, *more: object) -> str:
        """A few digits that change with the model, the dataset, the settings, or any of `more`."""
        learnt = hashlib.sha256()
        for arrays in self.model.weights.layers.values():
            for array in arrays.values():
                learnt.update(array.tobytes())
        config = self.config
        facts = learnt.hexdigest(), config.plan.text(), inputs_hash(config), config.seed or 0
        return short_hash(*facts, self.runtime.backend, self.runtime.precision, *more)

    def require_valid_list(self, is_deciding: bool) -> None:
        """On its own training images a model would seem to keep an accuracy that it has lost."""
        data = self.config.data
        if not len(self.validation.dataset.all_truths):
            raise DarknetError("it has no boxes to measure the accuracy on", data.valid)
        if data.valid.samefile(data.existing("train")):
            cause = "there is no valid list apart from the training images"
            if is_deciding:
                raise DarknetError(f"{cause}; add one, or choose a speed-up", data.path)
            warn(f"{cause}, so the table will flatter the result", data.path)


def read_inputs(data: StrPath, model: Model[Weights], runtime: Runtime, **options: Any) -> Inputs:
    """`options` are fields of `TrainConfig`; one that is None keeps its default."""
    refuse_torchrun()
    data_file, plan = load_data_file(data), model.plan
    plan.require_detector()
    model.weights.require(plan)
    for head in plan.heads:
        if type(head) is not Yolo:
            cause = f"only [yolo] detectors can be pruned, not [{head.section.name}]"
            raise DarknetError(cause, head.section.place)
    names = data_file.names() if "names" in data_file.entries else model.names
    if len(names) != plan.classes or not model.accepts(names):
        cause = f"pruning needs labels for all {plan.classes} of the model's classes"
        raise DarknetError(f"{cause}, in the same order: {some_names(model.names)}", data_file.path)
    model = model.named(names, data_file.path)

    dataset = load_dataset(data_file.existing("train"), plan.classes, progress_bar)
    counts = np.bincount(dataset.all_truths[:, CLASS].astype(int), minlength=plan.classes)
    if absent := [model.names[x] for x in np.flatnonzero(counts == 0)]:
        warn(f"the result will forget what has no box here: {some_names(absent)}", dataset.source)
    given = {name: value for name, value in options.items() if value is not None}
    precision = "auto" if runtime.precision == "int8" else runtime.precision  # int8 cannot train
    config = TrainConfig(data_file, model.plan, device=runtime.device, precision=precision, **given)
    runtime = replace(runtime, calibration=runtime.calibration or dataset.source)
    validation = load_validation_set(data_file, plan.classes, dataset)
    return Inputs(model, runtime, config, dataset, validation)
