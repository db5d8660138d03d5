"""Overlaps the stages of a pipeline. Threads suffice: decoders and networks release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from queue import Empty, Queue
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5
# In each thread of `prefetched_map`, the event that is set when its generator is closed.
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class _End(NamedTuple):
    """Follows the last item in the queue, with the error that ended the iteration, if any."""

    error: BaseException | None = None


def prefetched_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    has_room: Callable[[int], bool] = lambda _: True,
) -> Generator[Result, None, None]:
    """Like `map`, but threads compute up to two results each ahead. The order is kept.

    `has_room` may lower that: given the number of items held, it says if one more may be taken.
    If `items` raises, the results before that come first. Closing the generator drops the calls
    that have not begun, and waits for the others, which `raise_if_cancelled` can cut short.
    """
    pending: deque[Future[Result]] = deque()
    cancelled, remaining = threading.Event(), iter(items)
    pool = ThreadPoolExecutor(threads, initializer=partial(_cancelled.set, cancelled))
    failure = None
    try:
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append(pool.submit(function, item))
            if len(pending) > 1 and pending[0].done():  # or slow `items` would hold it back
                yield pending.popleft().result()
            while pending and (len(pending) > 2 * threads or not has_room(len(pending))):
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())
    finally:
        cancelled.set()
        # The garbage collector may close an abandoned generator in any thread, ours included.
        pool.shutdown(wait=_cancelled.get() is not cancelled, cancel_futures=True)
    if failure:
        raise failure


def in_worker() -> bool:
    """Whether this is a thread of `prefetched_map`, which shares the cores with others like it."""
    return _cancelled.get() is not None


def raise_if_cancelled() -> None:
    """Ends a worker's call if nobody wants its result any more, as after Ctrl-C."""
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise CancelledError


def _result(future: Future[Result]) -> Result:
    # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
    while not future.done():
        wait([future], _POLL_SECONDS)
    return future.result()


def in_background(
    items: Iterable[Item], stop: threading.Event, only_latest: bool = False
) -> Generator[Item, None, None]:
    """Iterate in a thread of its own, one item ahead, until the end or until `stop` is set.

    With `only_latest` the thread never waits: a new item replaces one that was not yet taken.
    """
    queue: Queue[Any] = Queue(1)

    def produce() -> None:
        try:
            for item in items:
                if only_latest:
                    with suppress(Empty):
                        queue.get_nowait()
                queue.put(item)
                if stop.is_set():
                    break
            if isinstance(items, Generator):
                items.close()  # here, since its clean-up may block, or raise
        except BaseException as error:
            queue.put(_End(error))
        else:
            queue.put(_End())

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    ended = False
    try:
        while not stop.is_set():
            try:
                item = queue.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            if ended := isinstance(item, _End):
                if item.error:
                    raise item.error
                return
            yield item
    finally:
        if not ended:
            stop.set()
            if thread is not threading.current_thread():  # as in `prefetched_map`
                _wait_for_exit(thread, queue)


def _wait_for_exit(thread: threading.Thread, queue: Queue[Any]) -> None:
    """Empty the queue until the thread ends, but for a few seconds at most.

    A thread that is still in native code at exit can crash Python. One that waits for a dead
    connection must not hold up the exit, though.
    """
    for _ in range(round(_EXIT_SECONDS / _POLL_SECONDS)):
        with suppress(Empty):
            queue.get_nowait()
        thread.join(_POLL_SECONDS)
        if not thread.is_alive():
            return
