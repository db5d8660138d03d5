"""A run's progress for a person to read: the bar of a terminal, and the words on it."""

import sys
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from darknet_py.evaluate.mean_ap import Score
from darknet_py.train.reporting.events import Evaluation, Iteration


def iteration_figures(iteration: Iteration, best: float | None = None) -> str:
    score = "" if best is None else f"best {best:.1%} "
    return (
        f"loss {iteration.average_loss:.3f} rate {iteration.rate:.2g} "
        f"{iteration.images / iteration.seconds:.1f} img/s {score}"
        f"{timedelta(seconds=round(iteration.seconds_left))} left"
    )


def evaluation_line(evaluation: Evaluation) -> str:
    line = f"Iteration {evaluation.iteration}: {evaluation.metric} {evaluation.value:.2%}"
    if evaluation.strict_ap is not None:
        line += f", mAP@0.5:0.95 {evaluation.strict_ap:.2%}"
    if isinstance(score := evaluation.details, Score):
        line += f", precision {score.precision:.2f}, recall {score.recall:.2f}"
    return f"{line} (best so far)" if evaluation.is_best else line


class TrainingBar:
    """One line of a terminal that updates itself. What is printed meanwhile appears above it."""

    def __init__(self, on_stderr: bool = False, transient: bool = False) -> None:
        self._bar = Progress(
            MofNCompleteColumn(table_column=Column(no_wrap=True)),
            BarColumn(bar_width=None, table_column=Column(ratio=1)),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=on_stderr, soft_wrap=True),
            redirect_stdout=sys.stdout.isatty(),
            redirect_stderr=sys.stderr.isatty(),
            expand=True,
            transient=transient,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("")
        self._last: Iteration | None = None
        self._best: float | None = None

    def show(self, iteration: Iteration) -> None:
        self._last = iteration
        figures = iteration_figures(iteration, self._best)
        self._bar.update(
            self._task, total=iteration.total, completed=iteration.number, description=figures
        )
        self._bar.start()

    def show_best(self, best: float) -> None:
        self._best = best
        if self._last:
            self.show(self._last)

    def close(self) -> None:
        if self._last:
            self._bar.stop()
