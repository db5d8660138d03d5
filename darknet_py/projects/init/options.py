"""What a user can choose in `init`."""

from collections.abc import Sequence
from typing import NamedTuple

from darknet_py.datasets.reading import Choices
from darknet_py.projects.recipes.run_time import TimeTraining


class InitOptions(NamedTuple):
    """The command's flags. None leaves the choice to `init`."""

    model: str | None = None  # a bundled cfg's name, or a whole model's file
    freeze: bool = False  # whether to train only a branch that can be merged with that model
    names: list[str] | None = None
    recipe: str | None = None  # "finetune" or "darknet"; by default that of an existing cfg
    epochs: float | None = None
    minutes: float | None = None
    is_on_gpu: bool = False  # whether the project is to train on a CUDA GPU
    time_training: TimeTraining | None = None  # `minutes` needs it
    fits_anchors: bool = False
    seed: int = 0
    overrides: Sequence[str] = ()
    overwrite: bool = False  # whether an annotation replaces a label file that differs from it
    choices: Choices = Choices()  # the project's record keeps these for later runs
