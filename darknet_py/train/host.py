"""The settings of the whole process that a run changes, and puts back when it ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from darknet_py.processes.cores import usable_cores

# Set by us to keep several processes on the loopback, and by torch's compiler for its caches.
_VARIABLE_PREFIXES = ("GLOO_", "NCCL_", "TORCHINDUCTOR_", "_TORCHINDUCTOR_", "TRITON_")


@contextmanager
def process_settings(processes: int = 1) -> Iterator[None]:
    """Gives torch this process's share of the cores that the container may really use."""
    threads, variables = torch.get_num_threads(), set(os.environ)
    share = max(1, min(threads, usable_cores()) // processes)
    try:
        if share != threads:
            torch.set_num_threads(share)
        yield
    finally:
        if share != threads:
            torch.set_num_threads(threads)
        for name in set(os.environ) - variables:
            if name.startswith(_VARIABLE_PREFIXES):
                del os.environ[name]
