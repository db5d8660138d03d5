"""Makes mini-batches in worker processes, ahead of the training loop. A dead worker is replaced.

torch's DataLoader cannot do that, and each of its workers would import torch.
"""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import cycle
from math import prod
from typing import Any

import cv2
import numpy as np

from darknet_py.data.loading.batches import MiniBatch, Request
from darknet_py.data.loading.shared_memory import SharedArray
from darknet_py.errors import DarknetError, warn
from darknet_py.processes.spawn import exit_with_parent, spawn

MakeBatch = Callable[[Request], MiniBatch]

_BUFFERS = 2  # mini-batches that each worker may have ready
_MOST_DEATHS = 3  # on one mini-batch


@contextmanager
def batches_from_workers(
    make: MakeBatch, requests: Iterable[Request], workers: int, most_bytes: int
) -> Iterator[Iterator[MiniBatch]]:
    """The requested mini-batches, in order. With no workers, the caller's thread makes them.

    A batch's images, of at most `most_bytes`, lie in a buffer that is reused as soon as the next
    batch is asked for.
    """
    with ExitStack() as stack:
        pool = [stack.enter_context(closing(_Worker(make, most_bytes))) for _ in range(workers)]
        yield _in_turn(pool, requests) if pool else map(make, requests)


class _Worker:
    """One worker process, and the requests that it has not answered yet."""

    def __init__(self, make: MakeBatch, most_bytes: int) -> None:
        self._make, self._buffers = make, SharedArray((_BUFFERS, most_bytes), np.uint8)
        self._next_buffer = cycle(range(_BUFFERS))
        self._pending: deque[tuple[Request, int]] = deque()
        self._start()

    def submit(self, request: Request) -> None:
        self._pending.append((request, next(self._next_buffer)))
        self._send(self._pending[-1])

    def result(self) -> MiniBatch:
        """Wait for the oldest pending request's batch."""
        for _ in range(_MOST_DEATHS):
            try:
                answer = self._pipe.recv()
            except (EOFError, OSError):
                self.close()
                warn(f"a worker died (exit code {self._process.exitcode}); a new one takes over")
                self._start()
                continue
            if isinstance(answer, Exception):
                raise answer
            (_, buffer), (shape, truths, unreadable) = self._pending.popleft(), answer
            images = self._buffers.array[buffer, : prod(shape)].reshape(shape)
            return MiniBatch(images, truths, unreadable)
        raise DarknetError("the workers keep dying, probably for lack of memory; use fewer")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with closing(theirs):
            self._process = spawn(_serve, self._make, self._buffers, theirs, daemon=True)
        for message in self._pending:
            self._send(message)

    def _send(self, message: tuple[Request, int]) -> None:
        with suppress(OSError):  # `result` will find that the worker has died
            self._pipe.send(message)


def _in_turn(pool: list[_Worker], requests: Iterable[Request]) -> Iterator[MiniBatch]:
    busy: deque[_Worker] = deque()
    for worker, request in zip(cycle(pool), requests):
        if len(busy) == _BUFFERS * len(pool):
            yield busy.popleft().result()
        worker.submit(request)
        busy.append(worker)
    yield from (worker.result() for worker in busy)


def _serve(make: MakeBatch, buffers: SharedArray, pipe: Any) -> None:
    exit_with_parent()
    cv2.setNumThreads(0)
    with suppress(EOFError, OSError):
        while True:
            request, buffer = pipe.recv()
            try:
                images, truths, unreadable = make(request)
                buffers.array[buffer, : images.size] = images.ravel()
            except Exception as error:
                pipe.send(error)
            else:
                pipe.send((images.shape, truths, unreadable))
