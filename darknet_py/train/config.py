"""The settings of a training run, and the one function that builds them from a user's choices."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from darknet_py.cfg.data_file import DataFile, load_data_file
from darknet_py.cfg.lint import warn_of_doubtful_lines
from darknet_py.cfg.plan import Plan
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.files.io import StrPath
from darknet_py.train.preflight import require_trainable


@dataclass(frozen=True)
class TrainConfig:
    """What to train, and how. Everything that Darknet keeps in the cfg is in `plan`."""

    data: DataFile
    plan: Plan
    weights: Path | None = None  # a backbone, a trained network, or a checkpoint to resume
    clear: bool = False  # start at iteration 0 whatever the weights have seen
    validate: bool = False  # score the valid list now and then, and keep the best weights
    validation_epochs: int | None = None  # between scores; by default the cfg or Darknet decides
    criteria: Criteria = field(default_factory=Criteria)
    seed: int | None = None  # by default that of the run being resumed, or else 0
    device: str = "auto"  # or several, separated by commas
    precision: str = "auto"
    workers: int | None = None
    cache_mb: int = 2000
    compile: bool = False  # compile even a run that is too short to repay it
    plain: bool = False  # use no fast path at all
    show_images: bool = False
    tensorboard: bool = False
    folder: Path | None = None  # for all output, in place of the backup and working directories


def build_config(
    data: StrPath, plan: Plan, weights: StrPath | None = None, **options: Any
) -> TrainConfig:
    """Turn the command's flags, or the arguments of `Detector.train`, into a checked config.

    `options` are fields of `TrainConfig`; one that is None keeps its default. Both callers come
    through here, so they get the same errors and warnings.
    """
    data_file = load_data_file(data)
    require_trainable(plan)
    warn_of_doubtful_lines(plan)
    given = {name: value for name, value in options.items() if value is not None}
    return TrainConfig(data_file, plan, Path(weights) if weights else None, **given)
