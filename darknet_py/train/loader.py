"""Has the next iteration's images ready on the device while the current iteration runs."""

import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from darknet_py.data.faults import BAD_FILES, log_faults
from darknet_py.data.loading.batches import MiniBatch, Request
from darknet_py.data.loading.workers import batches_from_workers
from darknet_py.errors import DarknetError, warn
from darknet_py.media.images import decode_image
from darknet_py.nn.device.compute import Compute
from darknet_py.processes.cores import usable_cores
from darknet_py.train.distributed.ranks import Ranks
from darknet_py.train.schedule import Schedule
from darknet_py.train.tasks import Task

_MOST_WORKERS = 24
_FEW_IMAGES = 500  # a run of so few is over before a worker process has repaid its start
_MOST_BYTES_ON_DEVICE = 2**29  # a larger batch goes to the device one pass at a time


@dataclass(frozen=True)
class IterationBatch:
    """All of one process's mini-batches for one iteration."""

    images: Tensor  # (subdivisions, B, H, W, C) uint8
    truths: Tensor  # (subdivisions, B, T, 5) boxes padded with zeros, or (..., B, classes) targets
    truth_counts: tuple[int, ...]  # for each mini-batch, how much of the T axis it uses
    unreadable: frozenset[str] = frozenset()  # images that were drawn and had to be replaced

    @property
    def subdivisions(self) -> int:
        return len(self.truth_counts)

    @property
    def size(self) -> tuple[int, int]:
        """The images' width and height."""
        return self.images.shape[3], self.images.shape[2]


class Loader:
    """Collects the workers' mini-batches in a thread, pins them, and copies them to the device."""

    def __init__(
        self, task: Task, schedule: Schedule, compute: Compute, ranks: Ranks, workers: int | None
    ) -> None:
        self._task, self._schedule, self._compute, self._ranks = task, schedule, compute, ranks
        self._workers = self._default_workers() if workers is None else workers
        self._copy_stream = torch.cuda.Stream(compute.device) if compute.is_cuda else None
        self._running = ExitStack()
        self._prefetched: dict[tuple[int, int], Future[IterationBatch]] = {}
        self._reported: set[str] = set()
        self._has_reported_flaws = False
        self.seconds_waited = 0.0  # in the last `fetch`

    def fetch(self, done: int, subdivisions: int) -> IterationBatch:
        """This process's batch for the step after iteration `done`.

        The following step's is prefetched. Asking for any other restarts the workers.
        """
        started = time.perf_counter()
        if (done, subdivisions) not in self._prefetched:
            self._restart(done, subdivisions)
        batch = self._prefetched.pop((done, subdivisions)).result()
        self._prefetch(done + self._ranks.size, subdivisions)
        self.seconds_waited = time.perf_counter() - started

        if batch.images.is_cuda:
            # Tell the allocator that this stream uses them, so that it does not reuse them early.
            for tensor in (batch.images, batch.truths):
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
        self._report_unreadable(batch.unreadable)
        self._report_flaws()
        return batch

    def close(self) -> None:
        self._running.close()
        self._prefetched.clear()

    def _restart(self, done: int, subdivisions: int) -> None:
        self.close()
        net = self._schedule.plan.net
        steps = range(done, net.max_batches, self._ranks.size)
        requests = (request for step in steps for request in self._requests(step, subdivisions))
        count = net.images_per_iteration // subdivisions
        most_bytes = count * math.prod(self._schedule.largest_size) * net.channels
        self._mini_batches = self._running.enter_context(
            batches_from_workers(self._task.batches, requests, self._workers, most_bytes)
        )
        self._thread = self._running.enter_context(ThreadPoolExecutor(1))
        self._prefetch(done, subdivisions)

    def _prefetch(self, done: int, subdivisions: int) -> None:
        if done < self._schedule.plan.net.max_batches:
            self._prefetched[done, subdivisions] = self._thread.submit(self._load, subdivisions)

    def _requests(self, done: int, subdivisions: int) -> list[Request]:
        """Each process takes the samples that a single one would take in that iteration."""
        iteration, size = done + 1 + self._ranks.rank, self._schedule.size_at(done + 1)
        count = self._schedule.mini_batch_at(size, subdivisions)
        return [
            Request(iteration, range(n * count, (n + 1) * count), size) for n in range(subdivisions)
        ]

    def _load(self, subdivisions: int) -> IterationBatch:
        if self._copy_stream is None:
            return collate(self._mini_batches, subdivisions)
        with torch.cuda.device(self._compute.device), torch.cuda.stream(self._copy_stream):
            batch = collate(self._mini_batches, subdivisions, pinned=True)
            if batch.images.nbytes <= _MOST_BYTES_ON_DEVICE:
                with suppress(torch.cuda.OutOfMemoryError):  # the step can copy it too
                    device = self._compute.device
                    images, truths = batch.images.to(device), batch.truths.to(device)
                    return replace(batch, images=images, truths=truths)
            return batch

    def _report_unreadable(self, paths: frozenset[str]) -> None:
        if new := paths - self._reported:
            self._reported |= new
            log_faults(BAD_FILES, sorted(new))
            cause = f"unreadable images are skipped, such as {min(self._reported)}"
            warn(f"{cause} (see {BAD_FILES})", self._task.batches.dataset.source)

    def _report_flaws(self) -> None:
        if not self._has_reported_flaws and (paths := self._task.batches.cache.flawed()):
            self._has_reported_flaws = True
            with suppress(DarknetError):  # it has changed since a worker read it
                warn(f"{decode_image(paths[0]).flaw} (check lists all such images)", paths[0])

    def _default_workers(self) -> int:
        net = self._schedule.plan.net
        if net.images_in_run < _FEW_IMAGES:
            return 0
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", self._ranks.size))
        # On a CPU the network needs the cores far more than the loader does.
        wanted = cores // 8 if self._compute.device.type == "cpu" else cores - 1
        return max(1, min(wanted, _MOST_WORKERS))


def collate(mini_batches: Iterator[MiniBatch], count: int, pinned: bool = False) -> IterationBatch:
    """Stack the next `count` mini-batches. NumPy copies them, so torch's threads stay idle."""
    all_truths, unreadable = [], set[str]()
    for index in range(count):
        batch = next(mini_batches)
        if not index:
            images = torch.empty((count, *batch.images.shape), dtype=torch.uint8, pin_memory=pinned)
        images.numpy()[index] = batch.images
        all_truths.append(batch.truths)
        unreadable.update(batch.unreadable)

    counts = tuple(own.shape[1] for own in all_truths)
    truths = np.zeros((count, *all_truths[int(np.argmax(counts))].shape), np.float32)
    for padded, own in zip(truths, all_truths, strict=True):
        padded[:, : own.shape[1]] = own
    return IterationBatch(images, torch.from_numpy(truths), counts, frozenset(unreadable))
