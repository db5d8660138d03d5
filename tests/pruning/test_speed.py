"""The search for the least cut that is fast enough."""

import numpy as np
import pytest

from darknet_py.pruning.speed import Stopwatch, least_steps


@pytest.mark.parametrize("overhead", [0.02, 0.1, 0.25])
@pytest.mark.parametrize("power", [0.7, 1, 1.5])
def test_few_timings_find_a_cut_that_is_just_fast_enough(overhead, power):
    work, timed = np.geomspace(1, 0.01, 400), []
    speedups = (1 + overhead) / (work**power + overhead)

    def speedup_after(steps):
        timed.append(steps)
        return speedups[steps]

    assert 4 <= speedups[least_steps(work, speedup_after, 4, speedups[-1], 0.05)] <= 4.2
    assert len(timed) <= 6
    assert least_steps(work, speedups.__getitem__, 1, speedups[-1], 0.05) == 0
    assert least_steps(work, speedups.__getitem__, 99, speedups[-1], 0.05) == 399


class CountedStopwatch(Stopwatch):
    """A model is its network's seconds, and those that its boxes take."""

    def predictor(self, model):
        return model

    def _turn(self, model, thresh):
        return model[0] + model[1] * (thresh < 1)


@pytest.mark.parametrize("fresh_boxes", [0, 50])
def test_the_foreseen_speed_is_that_of_the_recovered_model(fresh_boxes):
    stopwatch = CountedStopwatch((19, 1), None, [], True)
    box_seconds = stopwatch.box_seconds((6, 2), True)
    assert stopwatch.foresee((3, fresh_boxes), box_seconds, True) == 4
    assert stopwatch.measure((3, 2)).speedup == 4
