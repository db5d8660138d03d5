"""Keeps glibc from handing memory back to the system between mini-batches."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's parameters


def keep_freed_memory() -> None:
    """Otherwise every large tensor is mapped afresh, and the system zeroes its pages each time.

    glibc has no way to undo this, so only call it in a process of our own.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    import resource

    # Under a limit, memory that has run out must come back for a smaller mini-batch to fit.
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if all(limit == resource.RLIM_INFINITY for limit in limits):
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
