"""Makes mini-batches in worker processes, ahead of the training loop."""

import os
import signal
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from darknet_py.data.batches import Batch, BatchMaker, Request
from darknet_py.errors import DarknetError
from darknet_py.nn.compute import Compute
from darknet_py.signals import handling, stop_signals
from darknet_py.train.schedule import Schedule

_MOST_WORKERS = 12


class MiniBatch(NamedTuple):
    images: Tensor  # uint8, a quarter of the bytes to move
    truths: Tensor
    unreadable: list[str]


class _Source(Dataset[MiniBatch | Batch | DarknetError]):
    def __init__(self, make: BatchMaker[Any]) -> None:
        self._make = make

    def __getitem__(self, request: Request) -> MiniBatch | Batch | DarknetError:
        try:
            arrays = self._make(request)
        except DarknetError as error:
            return error  # raised here, it would reach the user wrapped in a traceback
        batch = _as_tensors(arrays)
        if get_worker_info():
            try:
                batch.images.share_memory_()
                batch.truths.share_memory_()
            except RuntimeError:
                return arrays  # through the slower pipe: Docker gives only 64 MB of shared memory
        return batch


def default_workers(compute: Compute) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # On a CPU the network needs the cores far more than the loader does.
    spare = (cores or 1) // 8 if compute.device.type == "cpu" else (cores or 1) - 1
    return max(1, min(spare, _MOST_WORKERS))


@contextmanager
def loading(
    make: BatchMaker[Any], schedule: Schedule, iterations: range, workers: int, compute: Compute
) -> Iterator[Iterator[MiniBatch]]:
    """Yields `subdivisions` mini-batches for each iteration, and stops the workers afterwards."""
    requests = (
        Request(iteration, subdivision, schedule.size_at(iteration))
        for iteration in iterations
        for subdivision in range(make.plan.net.subdivisions)
    )
    warnings.filterwarnings("ignore", "This DataLoader will create")  # the user chose how many
    loader = DataLoader(
        _Source(make),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=compute.is_cuda,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # or starting up would draw from dropout's random numbers
    )
    try:
        with closing(_received(loader)) as batches:
            yield batches
    except RuntimeError as error:
        # torch raises this from a signal handler, at any line of the training loop.
        if not str(error).startswith("DataLoader worker"):
            raise
        raise DarknetError("a worker died, probably for lack of memory; lower -workers") from error


def _received(loader: DataLoader[Any]) -> Generator[MiniBatch, None, None]:
    # Spawned workers inherit this, and so survive a Ctrl-C while they are still importing torch.
    with handling([signal.SIGINT], signal.SIG_IGN):
        batches = iter(loader)
    for batch in batches:
        if isinstance(batch, DarknetError):
            raise batch
        yield _as_tensors(batch) if isinstance(batch, Batch) else batch


def _as_tensors(batch: Batch) -> MiniBatch:
    return MiniBatch(
        torch.from_numpy(batch.images), torch.from_numpy(batch.truths), batch.unreadable
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # These reach the whole process group, but the trainer finishes its iteration before it stops.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
