import threading
from concurrent.futures import Future

import pytest

from darknet_py.processes.threads import in_background, prefetched_map


def test_results_keep_their_order():
    assert list(prefetched_map(str, range(50), 3)) == list(map(str, range(50)))
    assert list(in_background(range(50), threading.Event())) == list(range(50))


def test_a_live_source_drops_what_nobody_took():
    taken, ahead = threading.Event(), threading.Event()

    def camera():
        yield 0
        taken.wait()
        yield from range(1, 100)
        ahead.set()

    frames = in_background(camera(), threading.Event(), only_latest=True)
    assert next(frames) == 0
    taken.set()
    ahead.wait()
    assert list(frames) == [99]


def test_an_error_reaches_the_reader():
    with pytest.raises(ZeroDivisionError):
        list(in_background((1 / n for n in (1, 0)), threading.Event()))


@pytest.mark.parametrize("in_pool", [True, False])
def test_a_generator_may_be_closed_in_its_own_thread(in_pool):
    """The garbage collector does so to one that was abandoned in a cycle."""
    abandoned, closed = threading.Event(), Future()

    def work(number):
        if number == 1:
            abandoned.wait()
            try:
                closed.set_result(results.close())
            except RuntimeError as error:
                closed.set_exception(error)

    numbers = range(2)
    if in_pool:
        results = prefetched_map(work, numbers, 2)
    else:
        results = in_background(map(work, numbers), threading.Event())
    next(results)
    abandoned.set()
    assert closed.result(20) is None
