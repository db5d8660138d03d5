"""A run's progress for a person to read: the bar of a terminal, and the words on it."""

import sys
import time
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from darknet_py.evaluate.mean_ap import Score
from darknet_py.progress import Advance, progress_bar
from darknet_py.train.monitoring.events import Callback, Evaluation, Iteration

_SECONDS_BETWEEN_LINES = 10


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


class ProgressView(Callback):
    """Shows a bar in a terminal, and in a notebook or a log a line now and then."""

    def __init__(self, on_stderr: bool = False, transient: bool = False) -> None:
        self._on_stderr = on_stderr
        # One line that updates itself. What is printed meanwhile appears above it.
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
        self._task, self._is_terminal = self._bar.add_task(""), self._stream.isatty()
        self._shown: Iteration | None = None  # on the bar
        self._best: float | None = None
        self._next_line = time.monotonic()

    @property
    def _stream(self) -> TextIO:
        """Looked up each time, as the bar replaces it to keep lines above itself."""
        return sys.stderr if self._on_stderr else sys.stdout

    def close(self) -> None:
        if self._shown:
            self._bar.stop()

    def progress(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return progress_bar(title, total)

    def on_note(self, text: str) -> None:
        print(text, file=self._stream, flush=True)

    def on_iteration(self, iteration: Iteration) -> None:
        if self._is_terminal:
            self._shown, done, total = iteration, iteration.number, iteration.total
            figures = iteration_figures(iteration, self._best)
            self._bar.update(self._task, total=total, completed=done, description=figures)
            self._bar.start()
        elif time.monotonic() >= self._next_line or iteration.number == iteration.total:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.on_note(f"{iteration.number}/{iteration.total} {iteration_figures(iteration)}")

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self.on_note(evaluation_line(evaluation))
        self._best = evaluation.best
        if self._shown:
            self.on_iteration(self._shown)
