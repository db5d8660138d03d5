"""Shares a compiled ONNX model between threads, for one image soon or for many images a second."""

import threading
from collections.abc import Callable
from typing import Protocol

from darknet_py.boxes.geometry import Floats
from darknet_py.infer.backends.engine import Session
from darknet_py.infer.backends.locks import fork_safe_lock, in_forked_child, never_freed_after_fork
from darknet_py.processes.cores import usable_cores
from darknet_py.processes.threads import in_worker, raise_if_cancelled

# Each stream holds its own activations, and all take turns at Python's interpreter lock.
_MOST_STREAMS = 16
# A runtime sets up its C++ statics in its first call. Two threads that do so at once deadlock: one
# holds the GIL and waits for the static, and the other holds the static and waits for the GIL.
_FIRST_CALL = fork_safe_lock()


class SessionFactory(Protocol):
    """Compiles a serialised ONNX model, with the cores divided among `streams` calls at a time."""

    def __call__(self, model: bytes, *, streams: int = 1) -> Session: ...


def parallel_streams() -> int:
    """How many images to run at once. Cores that share one image wait for each other a lot."""
    return 1 if in_forked_child() else min(usable_cores(), _MOST_STREAMS)


class SharedSession:
    """A session for any thread, which a fork waits for.

    A lone call gets all the cores, and calls from the workers of `prefetched_map` run side by side.
    The model is compiled for each of these uses when it first occurs: most programs have only one.
    """

    def __init__(self, model: Callable[[], bytes], new_session: SessionFactory) -> None:
        """`model` gives the serialised model, so that no copy of it has to be kept."""
        self._model, self._new_session = model, new_session
        self._sessions: dict[bool, Session] = {}  # by whether it is for workers
        self._lock, self._workers = fork_safe_lock(), threading.local()
        self._has_run = False

    def prepare(self) -> Session:
        """Compiles the model for this thread's kind of call, unless that has been done."""
        for_workers = _runs_side_by_side()
        if for_workers not in self._sessions:
            with self._lock:
                if for_workers not in self._sessions:
                    streams = parallel_streams() if for_workers else 1
                    session = self._new_session(self._model(), streams=streams)
                    self._sessions[for_workers] = never_freed_after_fork(session)
        return self._sessions[for_workers]

    def __call__(self, *inputs: Floats) -> list[Floats]:
        raise_if_cancelled()
        session = self.prepare()
        with self._lock_for_call():
            outputs = session(*inputs)
        self._has_run = True
        return outputs

    def _lock_for_call(self) -> threading.Lock:
        if not self._has_run:
            return _FIRST_CALL
        if not _runs_side_by_side():
            return self._lock
        if not hasattr(self._workers, "lock"):
            self._workers.lock = fork_safe_lock()  # only a fork ever waits for it
        return self._workers.lock


def _runs_side_by_side() -> bool:
    # OpenVINO's streams are threads, for which a forked child would wait for ever.
    return in_worker() and not in_forked_child()
