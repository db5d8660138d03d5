"""Chooses a run's fast paths from rough estimates of its time and memory.

Nothing is timed, so that on a CPU the same command always makes the same choices, and so the same
bytes. A wrong estimate costs speed only: a pass that does not fit is shrunk.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Layer, value_count
from darknet_py.cfg.plan import Plan
from darknet_py.nn.device.compute import Compute
from darknet_py.system.cores import usable_memory
from darknet_py.train.schedule import random_sizes

# Plain runs longer than this repay compiling.
_SECONDS_THAT_REPAY = {"cpu": 600, "cuda": 900}
_FLOPS_OF_A_CORE = 3e10  # that training reaches
_FLOPS_OF_A_MULTIPROCESSOR = 1e12  # on the fastest GPUs, so that graphs are rather used than not
_HOST_SECONDS_PER_LAYER = 3e-4  # to launch its forward and its backward kernels
_USABLE_SHARE = 0.8  # of a GPU's free memory; the rest is for cuDNN's workspace and fragmentation
_CPU_PASS_BYTES = 2**29  # a CPU gains nothing from more, and its system kills rather than refuses
_LARGEST_TENSOR = 2**31 - 1  # values; many GPU kernels index with 32 bits


@dataclass(frozen=True)
class FastPaths:
    """Which ways of speeding up a step are in use. The defaults are the plain step."""

    pass_pixels: int = 0  # mini-batches share a pass while their images have no more pixels
    cast_once: bool = False  # convert the weights to 16 bits once an iteration, not once a pass
    fused_norm: bool = False
    fused_deltas: bool = False
    cuda_graphs: bool = False

    def mini_batches_per_pass(self, subdivisions: int, pixels: int) -> int:
        """For mini-batches of so many pixels. It divides `subdivisions`, so passes are alike."""
        most = min(subdivisions, self.pass_pixels // pixels)
        return max((n for n in range(1, most + 1) if not subdivisions % n), default=1)


PLAIN = FastPaths()
PATH_NAMES = {
    "pass_pixels": "merged mini-batches",
    "cast_once": "weights cast once",
    "fused_norm": "compiled batch norm",
    "fused_deltas": "compiled deltas",
    "cuda_graphs": "CUDA graphs",
}


class Hardware(NamedTuple):
    """What the choice needs to know about a device."""

    kind: str  # "cpu" or "cuda"
    free_bytes: float  # for one pass
    flops: float  # a second


def describe_hardware(compute: Compute, processes: int) -> Hardware | None:
    """Call it once the network is on the device. None for a device without fast paths."""
    if compute.is_cuda:
        compute.release_memory()  # or what an earlier run left cached would count as taken
        free, _ = torch.cuda.mem_get_info(compute.device)
        return gpu(free, torch.cuda.get_device_properties(compute.device).multi_processor_count)
    if compute.device.type == "cpu":
        memory = min(_CPU_PASS_BYTES, usable_memory() / 16 / processes)
        return Hardware("cpu", memory, _FLOPS_OF_A_CORE * torch.get_num_threads())
    return None


def gpu(free_bytes: float, multiprocessors: int) -> Hardware:
    return Hardware(
        "cuda", _USABLE_SHARE * free_bytes, _FLOPS_OF_A_MULTIPROCESSOR * multiprocessors
    )


def choose_fast_paths(
    plan: Plan, hardware: Hardware, dtype: torch.dtype, steps: int, always_compile: bool = False
) -> FastPaths:
    """For a run that has so many `steps` to go."""
    net, is_gpu = plan.net, hardware.kind == "cuda"
    image_pixels = net.width * net.height
    seconds_per_pixel = 3 * sum(x.flops for x in plan.layers) / image_pixels / hardware.flops
    host_seconds = _HOST_SECONDS_PER_LAYER * len(plan.layers)  # for one pass
    plain_seconds = net.subdivisions * max(
        host_seconds, seconds_per_pixel * net.mini_batch * image_pixels
    )
    compiles = always_compile or steps * plain_seconds > _SECONDS_THAT_REPAY[hardware.kind]

    # The weights' gradients and 16-bit copies come with every pass, whatever its size.
    free = hardware.free_bytes - is_gpu * 8 * sum(value_count(x.arrays) for x in plan.layers)
    bytes_per_pixel = activation_bytes(plan, dtype, compiles) / image_pixels
    widest = max(math.prod(shape) for shape in plan.shapes) / image_pixels
    pixels = int(max(0, min(free / bytes_per_pixel, _LARGEST_TENSOR / widest)))
    # On a CPU, taking statistics per mini-batch costs more than merging gains unless compiled.
    merges = can_merge(plan) and (is_gpu or compiles)

    sizes = random_sizes(plan) or [(net.width, net.height)]
    smallest, largest = (math.prod(size) * net.mini_batch for size in (sizes[0], sizes[-1]))
    shortest_pass = min(max(smallest, merges * pixels), smallest * net.subdivisions)
    is_host_bound = seconds_per_pixel * shortest_pass < 2 * host_seconds
    # Graphs keep a pass's memory for themselves, and checking a new one needs as much again.
    graphs = is_gpu and is_host_bound and 2 * largest <= pixels
    budget = FastPaths(pixels // 2 if graphs else pixels)
    # The largest size comes first. No later pass is larger, so a lack of memory shows at once.
    first_pass = largest * budget.mini_batches_per_pass(net.subdivisions, largest)
    return FastPaths(
        pass_pixels=merges * min(budget.pass_pixels, first_pass),
        cast_once=dtype != torch.float32,
        fused_norm=compiles,
        fused_deltas=compiles and any(getattr(x, "train_rule", "") != "yolov5" for x in plan.heads),
        cuda_graphs=graphs,
    )


def can_merge(plan: Plan) -> bool:
    """Not if a mini-batch's result depends on the one before having passed the whole network."""
    shares_statistics = any(
        isinstance(x, layers.Convolutional) and x.share_index is not None and x.has_batch_norm
        for x in plan.layers
    )
    # The adversarial step uses the running statistics that the mini-batch before has just moved.
    return not shares_statistics and not (plan.net.adversarial_lr and plan.heads)


def activation_bytes(plan: Plan, dtype: torch.dtype, fused: bool) -> int:
    """About what one image of the cfg's size holds in memory until the backward pass."""

    def bytes_per_value(layer: Layer) -> int:
        if isinstance(layer, layers.Head):
            return 20  # several fp32 tensors, for the deltas
        if isinstance(layer, layers.Convolutional) and layer.has_batch_norm:
            keeps_its_input = not fused and layer.activation not in ("linear", "leaky", "relu")
            return (2 + keeps_its_input) * dtype.itemsize
        if isinstance(layer, layers.Route) and len(layer.sources) == 1:
            return 0
        return dtype.itemsize + 8 * isinstance(layer, layers.Maxpool | layers.Dropout)

    return sum(bytes_per_value(x) * math.prod(plan.shapes[x.index]) for x in plan.layers)
