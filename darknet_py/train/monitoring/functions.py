"""The callback behind `Detector.train`, made of a program's own functions."""

import signal
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from darknet_py.processes.signals import handling_signals
from darknet_py.progress import Advance
from darknet_py.train.monitoring.events import Callback, Evaluation, Iteration

OnIteration = Callable[[Iteration], object]
OnEvaluation = Callable[[Evaluation], object]


class FunctionCallback(Callback):
    """Calls the two functions. Either stops the run by returning True, and so does Ctrl-C."""

    def __init__(
        self,
        on_iteration: OnIteration | None,
        on_evaluation: OnEvaluation | None,
        view: Callback | None = None,
    ) -> None:
        """`view` shows the run's progress."""
        self._view = view or Callback()
        self._on_iteration, self._on_evaluation = on_iteration, on_evaluation
        self._is_stopped = self.is_interrupted = False

    def on_note(self, text: str) -> None:
        self._view.on_note(text)

    def progress(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return self._view.progress(title, total)

    def on_iteration(self, iteration: Iteration) -> None:
        self._view.on_iteration(iteration)
        self._is_stopped |= bool(self._on_iteration and _is_true(self._on_iteration(iteration)))

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._view.on_evaluation(evaluation)
        self._is_stopped |= bool(self._on_evaluation and _is_true(self._on_evaluation(evaluation)))

    def wants_to_stop(self) -> bool:
        return self._is_stopped or self.is_interrupted

    def stopping_on_ctrl_c(self) -> AbstractContextManager[None]:
        def interrupt(*_: object) -> None:
            if self.is_interrupted:
                raise KeyboardInterrupt
            self.is_interrupted = True

        return handling_signals([signal.SIGINT], interrupt)


def _is_true(answer: object) -> bool:
    """Only True counts, as a lambda that logs may return any number from its `file.write`."""
    return answer is True or answer is np.True_
