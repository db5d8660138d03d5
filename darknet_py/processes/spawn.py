"""Starts a child process afresh. Forking is unsafe in a process that has threads, as torch does."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from darknet_py.processes.signals import ignore_stop_signals, shielding_subprocesses

_STARTING = threading.Lock()


def spawn(function: Callable[..., None], *arguments: Any, daemon: bool = False) -> BaseProcess:
    """Run `function` in a new process that leaves Ctrl-C and SIGTERM to its parent."""
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_run, args=(function, *arguments), daemon=daemon)
    # The first lock starts multiprocessing's helper process, which would lift the shield below.
    context.Lock()
    with _STARTING, shielding_subprocesses():  # the child must survive a Ctrl-C while it starts
        # multiprocessing would run the user's script again in the child, and a script without a
        # `__main__` guard would start training again there. Our children need nothing from it.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = script
    return process


def exit_with_parent(grace_seconds: Callable[[], float] = lambda: 0) -> None:
    """In a child: end this process once its parent has gone, even by `kill -9`."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            time.sleep(grace_seconds())
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(function: Callable[..., None], *arguments: Any) -> None:
    ignore_stop_signals()
    function(*arguments)
