"""Makes mini-batches in worker processes, ahead of the training loop."""

import os
import signal
import warnings
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from darknet_py.data.batches import BatchMaker, Request
from darknet_py.errors import DarknetError
from darknet_py.nn.compute import Compute
from darknet_py.train.schedule import Schedule

_MOST_WORKERS = 12


class MiniBatch(NamedTuple):
    images: Tensor  # uint8, a quarter of the bytes to move
    truths: Tensor
    unreadable: list[str]


class _Source(Dataset[MiniBatch | DarknetError]):
    def __init__(self, make: BatchMaker) -> None:
        self._make = make

    def __getitem__(self, request: Request) -> MiniBatch | DarknetError:
        try:
            images, truths, unreadable = self._make(request)
        except DarknetError as error:
            return error  # raised here, it would reach the user wrapped in a traceback
        return MiniBatch(torch.from_numpy(images), torch.from_numpy(truths), unreadable)


def default_workers(compute: Compute) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # On a CPU the network needs the cores far more than the loader does.
    spare = (cores or 1) // 8 if compute.device.type == "cpu" else (cores or 1) - 1
    return max(1, min(spare, _MOST_WORKERS))


def mini_batches(
    make: BatchMaker, schedule: Schedule, iterations: range, workers: int, compute: Compute
) -> Generator[MiniBatch, None, None]:
    """`subdivisions` mini-batches for each iteration. Closing the generator stops the workers."""

    def requests() -> Iterator[Request]:
        for iteration in iterations:
            size = schedule.size_at(iteration)
            for subdivision in range(make.plan.net.subdivisions):
                yield Request(iteration, subdivision, size)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")  # the user chose so
        loader: Iterator[Any] = iter(
            DataLoader(
                _Source(make),
                batch_size=None,
                sampler=requests(),
                num_workers=workers,
                pin_memory=compute.is_cuda,
                worker_init_fn=_start_worker,
            )
        )
    try:
        for batch in loader:
            if isinstance(batch, DarknetError):
                raise batch
            yield batch
    except RuntimeError as error:
        raise DarknetError(
            f"loading stopped ({str(error).strip().splitlines()[-1]})\n  Memory or /dev/shm is "
            "probably full: lower -workers (0 needs no /dev/shm) or raise Docker's --shm-size"
        ) from error
    finally:
        del loader


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # These reach the whole process group, but the trainer finishes its iteration before it stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
