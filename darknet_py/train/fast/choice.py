"""Chooses a run's fast paths from rough estimates of its time and memory.

Nothing is timed, so that on a CPU the same command always makes the same choices, and so the same
bytes. A wrong estimate costs speed only: a pass that does not fit is shrunk.
"""

import math
from importlib.util import find_spec
from typing import NamedTuple

import torch

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Layer, value_count
from darknet_py.cfg.plan import Plan
from darknet_py.nn.device.compute import Compute
from darknet_py.processes.cores import usable_memory
from darknet_py.train.fast.paths import FastPaths
from darknet_py.train.schedule import random_sizes

# Plain runs longer than this repay compiling. A GPU's few kernels take only seconds.
_SECONDS_THAT_REPAY = {"cpu": 600, "cuda": 60}
# For one shape of convolution: an estimated 0.3 s of cuDNN's search, to save a twentieth.
_SECONDS_THAT_REPAY_A_SEARCH = 6
_FLOPS_OF_A_CORE = 3e10  # that training reaches
_FLOPS_OF_A_MULTIPROCESSOR = 1e12
_HOST_SECONDS_PER_LAYER = 3e-4  # to launch its forward and its backward kernels
_OLDEST_FOR_TRITON = (7, 0)  # CUDA compute capability
_USABLE_SHARE = 0.85  # of a GPU's free memory; the rest is for fragmentation and cuDNN's workspace
_CPU_PASS_BYTES = 2**29  # a CPU gains nothing from more, and its system kills rather than refuses
_LARGEST_TENSOR = 2**31 - 1  # values; many GPU kernels index with 32 bits


class Hardware(NamedTuple):
    """What the choice needs to know about a device."""

    kind: str  # "cpu" or "cuda"
    free_bytes: float  # for passes
    flops: float  # a second
    can_compile: bool = True


def describe_hardware(compute: Compute, processes: int) -> Hardware | None:
    """Call it once the network is on the device. None for a device without fast paths."""
    if compute.is_cuda:
        compute.release_memory()  # or what an earlier run left cached would count as taken
        card = torch.cuda.get_device_properties(compute.device)
        # torch brings Triton on Linux, but not on Windows.
        has_triton = bool(find_spec("triton")) and (card.major, card.minor) >= _OLDEST_FOR_TRITON
        flops = _FLOPS_OF_A_MULTIPROCESSOR * card.multi_processor_count
        return Hardware("cuda", _USABLE_SHARE * compute.free_bytes(), flops, has_triton)
    if compute.device.type == "cpu":
        memory = min(_CPU_PASS_BYTES, usable_memory() / 16 / processes)
        return Hardware("cpu", memory, _FLOPS_OF_A_CORE * torch.get_num_threads())
    return None


def choose_fast_paths(
    plan: Plan, hardware: Hardware, dtype: torch.dtype, steps: int, always_compile: bool = False
) -> FastPaths:
    """For a run that has so many `steps` to go."""
    net, is_gpu = plan.net, hardware.kind == "cuda"
    sizes = random_sizes(plan) or [(net.width, net.height)]
    seconds = steps * _plain_seconds(plan, hardware)
    repays_compiling = hardware.can_compile and seconds > _SECONDS_THAT_REPAY[hardware.kind]
    compiles = always_compile or repays_compiling

    pixels = _pixels_that_fit(plan, hardware, dtype, compiles)
    largest = math.prod(sizes[-1]) * net.mini_batch
    # Graphs keep a pass's memory for themselves, and checking a new one needs as much again.
    graphs = is_gpu and 2 * largest <= pixels
    budget = FastPaths(pixels // 2 if graphs else pixels)
    # The largest size comes first. No later pass is larger, so a lack of memory shows at once.
    first_pass = largest * budget.mini_batches_per_pass(net.subdivisions, largest)
    # On a CPU, taking statistics per mini-batch costs more than merging gains unless compiled.
    merges = can_merge(plan) and (is_gpu or compiles)

    convolutions = [x for x in plan.layers if isinstance(x, layers.Convolutional)]
    shapes = len(sizes) * len({(x.previous, x.kernel_shape, x.window_stride) for x in convolutions})
    overlaps = any(getattr(head, "train_rule", "darknet") == "darknet" for head in plan.heads)
    return FastPaths(
        pass_pixels=merges * min(budget.pass_pixels, first_pass),
        fused_norm=compiles,
        fused_deltas=compiles and is_gpu and overlaps,
        cuda_graphs=graphs,
        cudnn_search=is_gpu and seconds > shapes * _SECONDS_THAT_REPAY_A_SEARCH,
    )


def _plain_seconds(plan: Plan, hardware: Hardware) -> float:
    """Of one plain step, in which the device or the host may be the slower."""
    # The backward pass has twice the forward one's arithmetic.
    device = 3 * plan.net.mini_batch * plan.flops / hardware.flops
    return plan.net.subdivisions * max(device, _HOST_SECONDS_PER_LAYER * len(plan.layers))


def _pixels_that_fit(plan: Plan, hardware: Hardware, dtype: torch.dtype, fused: bool) -> int:
    """How many pixels of input one pass can have."""
    free, image_pixels = hardware.free_bytes, plan.net.width * plan.net.height
    if hardware.kind == "cuda":  # a pass's own gradients, and the copies that a check compares
        free -= 16 * sum(value_count(x.arrays) for x in plan.layers)
    widest = max(math.prod(shape) for shape in plan.shapes)
    images = min(free / activation_bytes(plan, dtype, fused), _LARGEST_TENSOR / widest)
    return int(max(0, images * image_pixels))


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
    # The gradient of a sum or a concatenation needs none of its inputs' values.
    needed = {i for x in plan.layers if len(x.sources) == 1 for i in x.sources}

    def bytes_per_value(layer: Layer) -> int:
        if isinstance(layer, layers.Head):
            return 20  # several fp32 tensors, for the deltas
        if isinstance(layer, layers.Route) and len(layer.sources) == 1:
            return 0
        tensors = int(layer.index in needed)
        if isinstance(layer, layers.Convolutional) and layer.has_batch_norm:
            # Unfused, an activation keeps its output. Some keep their input too.
            keeps_its_input = layer.activation not in ("linear", "leaky", "relu")
            tensors = 1 + (tensors if fused else 1 + keeps_its_input)
        return tensors * dtype.itemsize + 8 * isinstance(layer, layers.Maxpool | layers.Dropout)

    return sum(bytes_per_value(x) * math.prod(plan.shapes[x.index]) for x in plan.layers)
