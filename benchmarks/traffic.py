"""The operations and the bytes of one iteration of yolov4 at 512, counted from real launches.

It needs a CUDA runtime, but times nothing. A kernel is taken to read each of its inputs and to
write each of its outputs once, and a broadcast tensor counts at its own size. Where torch runs two
kernels for one operation, both count: a convolution's backward pass reads its gradient twice, and
batch norm reads its inputs twice. A gather or a scatter counts three times what it moves.
"""

from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.fixtures import Row, noise_batch, print_rows
from darknet_py import Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.choice import choose_compute
from darknet_py.train.fast.choice import choose_fast_paths, describe_hardware
from darknet_py.train.fast.paths import PLAIN
from darknet_py.train.fast.step import FastStep
from darknet_py.train.step import TrainStep

# They return tensors, but launch nothing.
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}


class Traffic(TorchDispatchMode):
    """While it is entered, adds up the `launches` and the `bytes` of each operation."""

    def __init__(self):
        super().__init__()
        self.launches, self.bytes, self._patches = Counter(), Counter(), ExitStack()

    def __enter__(self):
        from triton.runtime.jit import JITFunction

        launch = JITFunction.run

        def counted(kernel, *arguments, **options):
            # This one reads only the first pixel of its first tensor.
            skipped = kernel.__name__ == "track_statistics"
            self._add(kernel.__name__, _bytes(arguments[skipped:]))
            return launch(kernel, *arguments, **options)

        self._patches.enter_context(patch.object(JITFunction, "run", counted))
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        result = operator(*arguments, **(named or {}))
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in _ALLOCATIONS:
            self._add(name, _moved(name, arguments, result))
        return result

    def _add(self, name, count):
        self.launches[name] += count > 0
        self.bytes[name] += count


def _moved(name, inputs, result):
    if name in ("copy_", "zero_", "fill_"):
        return _bytes(inputs)
    if name in ("new_zeros", "zeros_like"):
        return _bytes(result)
    if name in ("gather", "index"):
        return 3 * _bytes(result)
    if name.startswith("scatter"):
        return 3 * _bytes([x for x in inputs if isinstance(x, torch.Tensor)][-1])
    if name == "convolution_backward":
        return _bytes((inputs, result)) + _bytes(inputs[0]) * (result[0] is not None)
    return _bytes((inputs, result)) + _bytes(inputs) * ("batch_norm" in name)


def _bytes(tree):
    tensors = [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.is_cuda]
    sides = [[n for n, step in zip(x.shape, x.stride(), strict=True) if step] for x in tensors]
    return sum(torch.Size(own).numel() * x.itemsize for own, x in zip(sides, tensors, strict=True))


def yolov4_step():
    """The step of yolov4 at 512, and the fast paths that a whole run would choose on this GPU."""
    plan = load_plan("cfg/yolov4.cfg", ["net.width=512", "net.height=512"])
    compute = choose_compute("cuda", "auto", training=True)
    step, hardware = TrainStep(Network(plan), compute), describe_hardware(compute, 1)
    return step, choose_fast_paths(plan, hardware, compute.dtype, plan.net.max_batches)


def count_iteration(step, paths):
    """With CUDA graphs it counts only what the host does, as a replay launches its own kernels."""
    fast, batch = FastStep(step, paths), noise_batch(step.network.plan.net)
    fast.compute_gradients(1, batch)  # compiles and checks
    step.update(1, 0)
    with Traffic() as traffic:
        fast.compute_gradients(2, batch)
        step.update(2, 0)
    return traffic


def measure():
    step, paths = yolov4_step()
    merged = paths.mini_batches_per_pass(8, 8 * 512**2)
    variants = {
        "Plain, 8 images a pass": PLAIN,
        f"Fast, {8 * merged} images a pass, without graphs": paths.without("cuda_graphs"),
    }
    for title, own in variants.items():
        traffic = count_iteration(step, own)
        largest = ", ".join(f"{name} {n / 1e9:.1f}" for name, n in traffic.bytes.most_common(8))
        total = f"{traffic.launches.total():,} operations, {traffic.bytes.total() / 1e9:.0f} GB"
        yield Row(title, f"{total}: {largest}")
    if paths.cuda_graphs:
        yield Row("With graphs", f"{count_iteration(step, paths).launches.total()} on the host")


if __name__ == "__main__":
    print_rows(measure())
