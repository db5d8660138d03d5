"""The whole of `prune`: stages that each cut the model a little and train it again."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from darknet_py.errors import DarknetError
from darknet_py.experiments.trial import TrainFunction
from darknet_py.nn.device.choice import choose_compute
from darknet_py.projects.recipes.job import Job
from darknet_py.pruning.cutter import Cutter
from darknet_py.pruning.inputs import Inputs, timing_images
from darknet_py.pruning.recovery import Recovery
from darknet_py.pruning.speed import Stopwatch
from darknet_py.pruning.structure import opaque_layers
from darknet_py.pruning.table import Figures, Pruned, figures_of
from darknet_py.system.files import make_folder
from darknet_py.system.outputs import Outputs
from darknet_py.train.host import process_settings
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model, claim_model, model_stem, save_model

_STAGE_SPEEDUP = 1.45  # at most, over the stage before
_LENGTH = 3  # of all stages together, in the recipe's runs
_LAST_SHARE = 0.7  # of the training comes after the last cut
_SEARCH_SHARE = 1 / 3  # of the training, for each stage of a search
_SEARCH_TIME_SHARE = 1 / 6  # the same for -minutes, which must last for all of them

Note = Callable[[str], None]


@dataclass(frozen=True)
class Goal:
    """How fast the model is to become, and how long it may train."""

    speedup: float | None = None  # None goes as far as the accuracy holds
    epochs: float | None = None  # in all stages together
    minutes: float | None = None  # for the whole command

    def __post_init__(self) -> None:
        if self.speedup is not None and not 1 < self.speedup < math.inf:
            raise DarknetError(f"the speed-up must be above 1, such as 4, not {self.speedup:g}")
        if self.epochs is not None and self.minutes is not None:
            raise DarknetError("give the length in epochs or in minutes, not both")
        if any(x is not None and not 0 < x < math.inf for x in (self.epochs, self.minutes)):
            raise DarknetError("the length must be above 0")


def prune(
    inputs: Inputs,
    name: str,
    goal: Goal,
    train: TrainFunction,
    note: Note,
    overwrite: bool = False,
) -> Pruned:
    """Write NAME.cfg, NAME.weights and NAME.names. After an interruption, the same call resumes."""
    config, stem, outputs = inputs.config, model_stem(name), Outputs(inputs.files, overwrite)
    cfg, weights, _ = claim_model(stem, outputs)
    inputs.require_valid_list(is_deciding=goal.speedup is None)
    if opaque := opaque_layers(config.plan):
        which = ", ".join(f"{layer.index} [{layer.section.name}]" for layer in opaque)
        note(f"These layers, and the channels that they read, cannot be narrowed: {which}.")
    key = inputs.fingerprint(goal)
    folder = config.data.folder("backup") / f"{Path(stem).name}_pruning_{key}"
    stages = _Stages(inputs, goal, train, note, folder)
    with _working_in(folder), process_settings():
        model = stages.to_speedup(goal.speedup) if goal.speedup else stages.as_far_as_accurate()
        predictor = stages.stopwatch.predictor(model)
        after, speed = figures_of(predictor, inputs.validation), stages.stopwatch.measure(predictor)
        save_model(model, stem, outputs)
    timing = 1000 * speed.seconds, speed.speedup
    return Pruned(cfg, weights, model.names, stages.before, after, *timing, goal.speedup)


class _Stages:
    """The stages of one run. Those that `folder` has already are resumed or taken as they are."""

    def __init__(
        self,
        inputs: Inputs,
        goal: Goal,
        train: TrainFunction,
        note: Note,
        folder: Path,
    ) -> None:
        self._inputs, self._goal, self._note, self._folder = inputs, goal, note, folder
        self._deadline = time.monotonic() + 60 * (goal.minutes or math.inf)
        config, model = inputs.config, inputs.model
        compute = choose_compute(config.device.split(",")[0], config.precision, training=True)
        job = Job(inputs.dataset, model.plan.classes, None, compute.is_cuda)
        self._recovery = Recovery(config, job, compute, train)
        self._epochs = goal.epochs or _LENGTH * self._recovery.usual_epochs()
        images = timing_images(inputs.dataset, model.plan.net.channels)
        self.stopwatch = Stopwatch(model, inputs.runtime, images, compute.device.type == "cpu")
        self._cutter = Cutter(self._recovery, self.stopwatch)
        self._most = self._cutter.most_speedup(model)
        if self._most < (goal.speedup or 1) and not self._recovery.is_prepared(folder / "1"):
            cause = f"even with nearly all channels gone it is only {self._most:.1f} times as fast"
            raise DarknetError(f"{cause} on this device; ask for less", model.plan.path)

        started = time.monotonic()
        self.before = figures_of(self.stopwatch.original, inputs.validation)
        self._deadline -= time.monotonic() - started  # for scoring the result
        note(f"The model has an AP of {100 * self.before.ap:.1f}.")

    def to_speedup(self, speedup: float) -> Model[Weights]:
        """Each stage gains the same factor. Short ones lead to the last, which is long."""
        model, stages = self._inputs.model, math.ceil(math.log(speedup, _STAGE_SPEEDUP))
        left = 1.0
        for number in range(1, stages + 1):
            is_last = number == stages
            share = left if is_last else (1 - _LAST_SHARE) / (stages - 1)
            aim = speedup ** (number / stages)
            model = self._stage(number, model, aim, share, share / left, is_last)
            left -= share
        return model

    def as_far_as_accurate(self) -> Model[Weights]:
        """Stages go on while the AP holds. One that loses it gets one more, without a cut."""
        model, best, speedup, has_failed = self._inputs.model, None, _STAGE_SPEEDUP, False
        for number in count(1):
            time_share = 1 / max(1, 1 / _SEARCH_TIME_SHARE - number + 1)
            model = self._stage(number, model, speedup, _SEARCH_SHARE, time_share, True, has_failed)
            figures = self._figures(model)
            if figures.holds(self.before):
                best, speedup, has_failed = model, speedup * _STAGE_SPEEDUP, False
            elif has_failed:
                break
            else:
                has_failed = True
            if (speedup > self._most and not has_failed) or (
                self._goal.minutes and time_share == 1
            ):
                break
        if best is None:
            cause = f"even at {speedup:.2f} times the speed it loses more than one point of AP"
            remedy = "give it more time, or choose a speed-up and accept the loss"
            raise DarknetError(f"{cause}, so nothing is written; {remedy}", model.plan.path)
        return best

    def _stage(
        self,
        number: int,
        model: Model[Weights],
        speedup: float,
        share: float,
        time_share: float,
        settles: bool,
        is_cut: bool = False,
    ) -> Model[Weights]:
        """It trains for a `share` of all epochs, or for a `time_share` of the minutes left."""
        folder, recovery = self._folder / str(number), self._recovery
        if not recovery.is_prepared(folder):
            if not is_cut:
                model = self._cutter.cut(model, speedup, self._most, settles)
            epochs = share * self._epochs
            if self._goal.minutes:
                seconds = time_share * (self._deadline - time.monotonic())
                epochs = recovery.epochs_in(seconds, model.plan)
            recovery.prepare(folder, model, epochs, settles)
        return recovery.run(folder, f"stage {number}, at about {speedup:.1f} times the speed")

    def _figures(self, model: Model[Weights]) -> Figures:
        figures = figures_of(self.stopwatch.predictor(model), self._inputs.validation)
        self._note(f"With {figures.bflops:.2f} BFLOPs it has an AP of {100 * figures.ap:.1f}.")
        return figures


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """The folder outlasts only a run that has not finished."""
    make_folder(folder)
    try:
        with FileLock(folder / ".lock", timeout=0):
            yield
    except Timeout:
        raise DarknetError("the same command is running already", folder) from None
    shutil.rmtree(folder)
