"""What a training run tells whoever is watching."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from darknet_py.evaluate.mean_ap import Score
from darknet_py.infer.classification import Accuracy
from darknet_py.media.images import Size
from darknet_py.progress import Advance, no_progress


class Iteration(NamedTuple):
    """One finished iteration, as a callback gets it."""

    number: int
    total: int
    epochs: float
    seen: int  # images
    loss: float
    average_loss: float
    rate: float
    size: Size
    images: int  # in this step, on all devices
    seconds: float  # waiting for images included
    seconds_waiting: float
    seconds_left: float
    next_validation: int | None  # the iteration; None if the run does not validate


class Evaluation(NamedTuple):
    """One scoring of the valid list during training."""

    iteration: int
    metric: str
    value: float
    details: Score | Accuracy
    names: list[str]
    best: float  # the `value` of the weights that are now `_best`
    is_best: bool
    strict_ap: float | None = None  # from IoU 0.5 to 0.95, if the cfg chooses `_best` by that


class Callback:
    """Hears of a run's progress, and may stop it. Subclasses override what they need."""

    def on_note(self, text: str) -> None:
        """Something worth knowing that is not a fault."""

    def progress(self, title: str, total: int) -> AbstractContextManager[Advance]:
        """A display for long work before the first iteration, such as reading the labels."""
        return no_progress(title, total)

    def on_iteration(self, iteration: Iteration) -> None:
        """After each update."""

    def on_evaluation(self, evaluation: Evaluation) -> None:
        """After each run over the valid list."""

    def on_save(self, path: Path) -> None:
        """When a checkpoint is about to be written. It may take a few iterations to appear."""

    def on_chart(self, png: bytes) -> None:
        """Whenever chart.png is drawn. This one is called from another thread."""

    def wants_to_stop(self) -> bool:
        """Asked in each iteration. If so, the run saves `_last` and ends."""
        return False
