"""The whole of `prune`: stages that each cut the model a little and train it again."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from darknet_py.errors import DarknetError
from darknet_py.experiments.trial import TrainFunction
from darknet_py.files.io import make_folder
from darknet_py.files.outputs import Outputs
from darknet_py.infer.image_list import sample_images
from darknet_py.nn.device.choice import choose_compute
from darknet_py.projects.recipes.job import Job
from darknet_py.pruning.cutter import Cutter
from darknet_py.pruning.inputs import Inputs
from darknet_py.pruning.recovery import Recovery
from darknet_py.pruning.speed import Stopwatch
from darknet_py.pruning.structure import opaque_layers
from darknet_py.pruning.table import Figures, Pruned, figures_of
from darknet_py.train.host import process_settings
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model, claim_model, model_stem, save_model

_STAGE_SPEEDUP = 1.45  # at most, over the stage before
_LENGTH = 3  # of all stages together, in the recipe's runs
_SHORT_SHARE, _LEAST_LAST_SHARE = 0.06, 0.7  # of the training, for an early stage and the last
_SEARCH_SHARE = 1 / 3  # of the training, for each stage of a search
_CLOSING_SECONDS = 10  # to start and save the last stage, and to time its result
_TIMED_STAGES = 6  # among which a search shares its minutes
_TIMED_IMAGES = 6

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


class _Stage(NamedTuple):
    """One cut, and the training after it."""

    number: int
    speedup: float  # over the original
    share: float  # of the goal's epochs
    time_share: float  # of the time that is left, if the goal has minutes
    settles: bool = True  # it may be the result, so it is timed with care and trained to an end
    cuts: bool = True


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
        images = [*sample_images(inputs.dataset.images, model.plan.net.channels, _TIMED_IMAGES)]
        self.stopwatch = Stopwatch(model, inputs.runtime, images, compute.device.type == "cpu")
        self._cutter = Cutter(self._recovery, self.stopwatch)
        self._most = self._cutter.most_speedup(model)
        is_resumed = self._recovery.is_prepared(folder / "1")
        if self._most < (goal.speedup or _STAGE_SPEEDUP) and not is_resumed:
            cause = f"even with nearly all channels gone it is only {self._most:.1f} times as fast"
            raise DarknetError(f"{cause} on this device; ask for less", model.plan.path)
        if is_resumed:
            note(f"Resuming from {folder}.")

        started = time.monotonic()
        self.before = figures_of(self.stopwatch.original, inputs.validation)
        self._deadline -= time.monotonic() - started + _CLOSING_SECONDS  # scoring takes as long
        note(f"The model has an AP of {100 * self.before.ap:.1f}.")

    def to_speedup(self, speedup: float) -> Model[Weights]:
        """Short stages lead to the last, which is long."""
        steps = math.ceil(math.log(speedup, _STAGE_SPEEDUP))
        # The first cut is a double one: a whole model has much to spare, and is slow to train.
        on_the_way = [speedup ** (step / steps) for step in range(2, steps)]
        model, left = self._inputs.model, 1.0
        for number, aim in enumerate(on_the_way, 1):
            share = min(_SHORT_SHARE, (1 - _LEAST_LAST_SHARE) / len(on_the_way))
            model = self._run(_Stage(number, aim, share, share / left, settles=False), model)
            left -= share
        return self._run(_Stage(len(on_the_way) + 1, speedup, left, 1), model)

    def as_far_as_accurate(self) -> Model[Weights]:
        """Stages go on while the AP holds. One that loses it gets one more, without a cut."""
        model, best, speedup, is_retry = self._inputs.model, None, _STAGE_SPEEDUP, False
        for number in range(1, _TIMED_STAGES + 1) if self._goal.minutes else count(1):
            time_share = 1 / max(1, _TIMED_STAGES - number + 1)
            stage = _Stage(number, speedup, _SEARCH_SHARE, time_share, cuts=not is_retry)
            model = self._run(stage, model)
            if self._figures(model).holds(self.before):
                best, speedup, is_retry = model, speedup * _STAGE_SPEEDUP, False
                if speedup > self._most:
                    break
            elif is_retry:
                break
            else:
                is_retry = True
        if best is None:
            cause = f"even at {speedup:.2f} times the speed it loses more than one point of AP"
            remedy = "give it more time, or choose a speed-up and accept the loss"
            cfg = self._inputs.model.plan.path
            raise DarknetError(f"{cause}, so nothing is written; {remedy}", cfg)
        return best

    def _run(self, stage: _Stage, model: Model[Weights]) -> Model[Weights]:
        folder, recovery = self._folder / str(stage.number), self._recovery
        if not recovery.is_prepared(folder):
            if stage.cuts:
                model = self._cutter.cut(model, stage.speedup, self._most, stage.settles)
            epochs = stage.share * self._epochs
            if self._goal.minutes:
                seconds = stage.time_share * (self._deadline - time.monotonic())
                epochs = recovery.epochs_in(seconds, model.plan)
            recovery.prepare(folder, model, epochs, stage.settles)
        title = f"stage {stage.number}, at about {stage.speedup:.1f} times the speed"
        return recovery.run(folder, title)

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
