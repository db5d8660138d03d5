"""Keeps torch's threads from spinning while other programs compete for the cores.

OpenMP's threads spin while they wait for each other. That is fastest on an idle machine. On a busy
one, a thread spins its time slice away while the one it waits for has none, and training collapses.
OMP_WAIT_POLICY is read only as torch is imported. But GNU OpenMP, which torch uses on Linux, is
documented to stop spinning whenever it has more threads than there are CPUs. So for as long as the
machine is busy, we keep enough idle OpenMP threads beside the working ones. No result changes.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from darknet_py.processes.cores import visible_cores

_POLL_SECONDS = 0.1
# Shares of the time in which the training thread was ready to run, but had no core. Our own
# loader accounts for about 0.1, and one busy process a core for 0.4 or more.
_BUSY_FROM, _IDLE_BELOW = 0.33, 0.2


@contextmanager
def yielding_when_busy(threads: int, run_in_parallel: Callable[[], object]) -> Iterator[None]:
    """Watches the calling thread. `run_in_parallel` must start an OpenMP team of `threads`."""
    statistics = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if threads == 1 or not statistics.exists():
        yield
        return
    stop, teams = threading.Event(), math.ceil(visible_cores() / (threads - 1)) - 1

    def watch() -> None:
        shares = _waiting_shares(statistics, stop)
        while any(share > _BUSY_FROM for share in shares):
            with _idle_teams(teams, run_in_parallel):
                next((share for share in shares if share < _IDLE_BELOW), None)

    with _running(watch, stop):
        yield


def _waiting_shares(statistics: Path, stop: threading.Event) -> Iterator[float]:
    """The recent share of time that a thread spent waiting for a core, until `stop` is set."""

    def read() -> tuple[int, int]:
        return time.monotonic_ns(), int(statistics.read_text().split()[1])

    share, (then, waited_then) = 0.0, read()
    while not stop.wait(_POLL_SECONDS):
        now, waited = read()
        share += ((waited - waited_then) / (now - then) - share) / 3
        then, waited_then = now, waited
        yield share


@contextmanager
def _idle_teams(count: int, run_in_parallel: Callable[[], object]) -> Iterator[None]:
    """A thread that runs parallel code gets a team of its own, which lives as long as it does."""
    stop = threading.Event()

    def idle() -> None:
        run_in_parallel()
        stop.wait()

    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(_running(idle, stop))
        yield


@contextmanager
def _running(function: Callable[[], None], stop: threading.Event) -> Iterator[None]:
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
