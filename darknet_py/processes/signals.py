"""The signals that ask a program to stop, and ways to handle them."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# The signal of a closed terminal. Windows has none, so we raise SIGTERM, which it never sends.
HANG_UP: int = getattr(signal, "SIGHUP", signal.SIGTERM)
_CONSOLE_CLOSED = 2  # Windows' CTRL_CLOSE_EVENT
_CONSOLE_GRACE_SECONDS = 60  # Windows allows 5, unless it is set otherwise


def stop_signals() -> list[int]:
    """Ctrl-C, SIGTERM or Windows' Ctrl-Break, and a closed terminal unless nohup ignores that."""
    numbers: list[int] = [signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGTERM)]
    return numbers if signal.getsignal(HANG_UP) == signal.SIG_IGN else [*numbers, HANG_UP]


@contextmanager
def shielding_subprocesses() -> Iterator[None]:
    """Programs that this thread starts meanwhile do not get the stop signals. Our handlers do.

    A terminal sends Ctrl-C to every process of a job. Another thread must exist to receive it.
    """
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore_stop_signals() -> None:
    """For a child process. The signals reach the whole group, but only the parent should act."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "win32":
        # Closing a console ends every process that is attached to it, the youngest first.
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            for stream in (sys.stdout, sys.stderr):
                if stream and stream.isatty():
                    os.dup2(nowhere.fileno(), stream.fileno())
        ctypes.windll.kernel32.FreeConsole()


@contextmanager
def handling_signals(
    numbers: Iterable[int], handler: Callable[[int, Any], Any] | int
) -> Iterator[None]:
    """Installs `handler` inside the block. Does nothing in a thread other than the main one."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {number: signal.signal(number, handler) for number in numbers}
    if HANG_UP in before:
        _watch_console()
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@cache
def _watch_console() -> object:
    """On Windows, turns a closed console into HANG_UP. The cache keeps the handler alive.

    The handler is never removed, because removing one waits for a call of it to return.
    """
    if sys.platform != "win32":
        return None

    def on_event(event: int) -> bool:
        if event == _CONSOLE_CLOSED and callable(signal.getsignal(HANG_UP)):
            signal.raise_signal(HANG_UP)
            time.sleep(_CONSOLE_GRACE_SECONDS)  # Windows ends the process once this returns
        return False

    handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(on_event)
    ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
    return handler
