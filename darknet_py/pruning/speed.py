"""Measures how much faster a smaller model is, and finds the least cut that is fast enough."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import Pixels
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model

_THRESH = 0.25  # that of `detect`
_NO_BOXES = 1.0  # a threshold that no score passes
_TURN_SECONDS = 0.12
_QUICK_TURNS, _CAREFUL_TURNS = 3, 11


class Speed(NamedTuple):
    """The time from an image to its boxes, for the original model and for a smaller one."""

    seconds: float  # the original's
    speedup: float


class Stopwatch:
    """Times models against the original, on one image at a time.

    The two take turns of equal length, so that other programs slow both alike.
    """

    def __init__(
        self, original: Model[Weights], runtime: Runtime, images: Sequence[Pixels], is_cpu: bool
    ) -> None:
        self._runtime, self._images, self._is_cpu = runtime, images, is_cpu
        self.original = self.predictor(original)

    def predictor(self, model: Model[Weights]) -> Predictor:
        predictor = Predictor(self._runtime.build(model.plan, model.weights))
        predictor(self._images[:2], _NO_BOXES)  # the first calls compile, and claim memory
        return predictor

    def measure(self, predictor: Predictor) -> Speed:
        return self._against_original(predictor, _THRESH, 0, _CAREFUL_TURNS)

    def box_seconds(self, trained: Model[Weights], is_careful: bool) -> float:
        """What decoding and NMS add to an image's time. Timed alone they would seem quicker."""
        predictor, turns = self.predictor(trained), _CAREFUL_TURNS if is_careful else _QUICK_TURNS
        turn = partial(self._turn, predictor)
        return max(0, median(turn(_THRESH) - turn(_NO_BOXES) for _ in range(turns)))

    def foresee(self, model: Model[Weights], box_seconds: float, is_careful: bool) -> float:
        """The speed-up once the model has recovered.

        A fresh cut may find nothing, or far too much. So it is timed without boxes, and is charged
        the `box_seconds` of the model that it was cut from.
        """
        turns = _CAREFUL_TURNS if is_careful else _QUICK_TURNS
        return self._against_original(self.predictor(model), _NO_BOXES, box_seconds, turns).speedup

    def _against_original(
        self, predictor: Predictor, thresh: float, extra: float, turns: int
    ) -> Speed:
        pairs = [
            (self._turn(self.original, _THRESH), self._turn(predictor, thresh) + extra)
            for _ in range(turns)
        ]
        return Speed(median(x for x, _ in pairs), median(x / y for x, y in pairs))

    def _turn(self, predictor: Predictor, thresh: float) -> float:
        """The mean seconds for an image."""
        predictor(self._images[-1:], thresh)  # the other model has emptied the caches
        started, cpu_started, count = time.perf_counter(), time.process_time(), 0
        for count, image in enumerate(cycle(self._images), 1):  # noqa: B007
            predictor([image], thresh)
            if (seconds := time.perf_counter() - started) > _TURN_SECONDS:
                break
        # Less CPU time than clock time means that other programs had the cores meanwhile.
        cpu_seconds = time.process_time() - cpu_started
        return (min(seconds, cpu_seconds) if self._is_cpu and cpu_seconds else seconds) / count


def least_steps(
    work: NDArray[np.float64],
    speedup_after: Callable[[int], float],
    wanted: float,
    most: float,
    tolerance: float,
) -> int:
    """How many steps of removal give the `wanted` speed-up. All of them give the `most`.

    `work` is the estimate after each number of steps. Timing is slow, so each guess assumes that
    time is linear in the work, and one that is too fast by less than `tolerance` is taken.
    """
    slow, fast = 0, len(work) - 1
    speedups = {fast: most, slow: speedup_after(slow)}
    if speedups[slow] >= wanted:
        return slow
    while fast - slow > 1:
        times = [1 / speedups[fast], 1 / speedups[slow]]
        aim = np.interp(1 / (wanted * (1 + tolerance / 2)), times, work[[fast, slow]])
        count = int(np.clip(np.count_nonzero(work > aim), slow + 1, fast - 1))
        speedups[count] = speedup_after(count)
        if wanted <= speedups[count] <= wanted * (1 + tolerance):
            return count
        slow, fast = (count, fast) if speedups[count] < wanted else (slow, count)
    return fast
