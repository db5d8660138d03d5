"""Keeps engines working after a fork, in which a child gets locks but none of the threads."""

import ctypes
import os
import threading
from functools import cache
from typing import TypeVar
from weakref import WeakSet

Native = TypeVar("Native")

_THREAD_OWNERS: WeakSet[object] = WeakSet()
_LOCKS: WeakSet[threading.Lock] = WeakSet()
_REGISTRY_LOCK = threading.Lock()
_held: list[threading.Lock] = []


def in_forked_child() -> bool:
    """Whether this process was forked from one that had asked already, on building an engine.

    The threads that a runtime started in that one are then gone, unknown to the runtime.
    """
    return os.getpid() != _first_to_ask()


@cache
def _first_to_ask() -> int:
    return os.getpid()


def fork_safe_lock() -> threading.Lock:
    """A lock that is free in a forked child. A thread may hold only one such lock at a time."""
    lock = threading.Lock()
    with _REGISTRY_LOCK:
        _LOCKS.add(lock)
    return lock


def never_freed_after_fork(owner: Native) -> Native:
    """Marks a runtime's object whose destructor waits for its threads, which a child lacks."""
    _THREAD_OWNERS.add(owner)
    return owner


def _acquire_all() -> None:
    _REGISTRY_LOCK.acquire()
    for lock in list(_LOCKS):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _REGISTRY_LOCK.release()


def _start_child() -> None:
    for owner in _THREAD_OWNERS:
        # Python drops every ordinary reference as it exits, so this one belongs to nobody.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    _release_all()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_start_child
    )
