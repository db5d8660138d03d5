"""Times a few training steps on this machine."""

import time
from itertools import count
from statistics import median, median_high

import torch

from darknet_py.cfg.plan import Plan
from darknet_py.data.dataset import Dataset
from darknet_py.data.loading.batches import DetectorBatches, Request
from darknet_py.data.loading.cache import ImageCache
from darknet_py.errors import DarknetError
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.network import Network
from darknet_py.processes.cores import usable_cores
from darknet_py.train.fast.choice import choose_fast_paths, describe_hardware
from darknet_py.train.fast.paths import PLAIN
from darknet_py.train.fast.step import FastStep
from darknet_py.train.loader import IterationBatch, collate
from darknet_py.train.schedule import random_sizes
from darknet_py.train.step import TrainStep


def seconds_per_image(plan: Plan, dataset: Dataset, compute: Compute, seconds: float) -> float:
    """Trains random weights on `dataset` for about so many `seconds`. Nothing is compiled."""
    net, cores = plan.net, usable_cores()
    # A GPU merges an iteration's mini-batches into one pass. On a CPU, one is like all the others.
    mini_batches = net.subdivisions if compute.is_cuda else 1
    size = median_high(random_sizes(plan) or [(net.width, net.height)])
    make = DetectorBatches(dataset, plan, 0, ImageCache.for_net(dataset.images, net))
    started = time.perf_counter()
    own = make(Request(1, range(net.mini_batch), size))
    loading = (time.perf_counter() - started) / net.mini_batch
    batch = collate(iter([own] * mini_batches), mini_batches)
    with compute.within_free_memory():
        stepping = _step_seconds(plan, batch, compute, seconds) / (mini_batches * net.mini_batch)
    if compute.device.type == "cpu":  # the loader takes its share of the same cores
        return stepping + loading / cores
    return max(stepping, loading / max(1, cores - 1))


def _step_seconds(plan: Plan, batch: IterationBatch, compute: Compute, seconds: float) -> float:
    with torch.random.fork_rng(devices=[]):  # the calling program keeps its own seed
        step = TrainStep(Network(plan), compute)
    hardware = describe_hardware(compute, 1)
    fast = FastStep(
        step, choose_fast_paths(plan, hardware, compute.dtype, 1) if hardware else PLAIN
    )
    times: list[float] = []
    for iteration in count(1):
        started = time.perf_counter()
        if fast.compute_gradients(iteration, batch) is None:
            cause = "one mini-batch does not fit in memory; lower width and height, or batch"
            raise DarknetError(cause, plan.net.place_of("batch"))
        step.update(iteration, rate=0)
        times.append(time.perf_counter() - started)
        # The first step also chooses kernels and claims memory.
        if sum(times[1:]) > seconds:
            break
    return median(times[1:])
