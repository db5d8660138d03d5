"""Counts the work that code would give a GPU, by running it on torch's `meta` device.

- A host operation is one call of a torch operator, views included. A compiled region costs one for
  its call and one for each of its kernels and buffers. Replaying a CUDA graph costs one.
- A kernel is an operator that touches values. Batch norm has two and reads its input twice. An
  operator on a list of tensors has one, or one for each tensor where it must convert their dtype.
- A kernel moves its inputs and its outputs once. Caches are ignored.
- Inside a compiled region, element-wise operators are fused into whatever needs their result. Each
  reduction and each of the region's outputs is a kernel that reads all the tensors it depends on.
  Reductions over the same tensors share a kernel.
"""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from darknet_py.nn.device import compiler, cuda_graph
from darknet_py.nn.layers.activations import ACTIVATIONS

NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "lift_fresh"}
FUSABLE = {"_to_copy", "cat", "stack", "flip", "arange", "scalar_tensor", "ones_like", "clone"}
WRITE_ONLY = {"zero_", "fill_", "zeros_like", "ones_like", "new_zeros", "new_ones"}
INDEXED = {"gather", "index", "index_select", "scatter_", "scatter_add_", "scatter_reduce_"}


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def size_in_bytes(tensor):
    """An axis that is only broadcast takes no memory."""
    sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return torch.Size(sizes).numel() * tensor.element_size()


class WorkCounter(TorchDispatchMode):
    """`totals` has "host", "kernels" and "bytes"."""

    def __init__(self):
        super().__init__()
        self.totals, self._region, self._is_replaying = Counter(), None, False

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        result = operator(*arguments, **(named or {}))
        name = operator.overloadpacket.__name__
        if "convolution" in name or "batch_norm" in name or "upsample" in name:
            result = _channels_last(result)
        inputs, outputs = tensors_in([arguments, *(named or {}).values()]), tensors_in(result)
        if self._region:
            self._region.add(operator, name, inputs, outputs)
        elif operator.is_view or name in NO_KERNEL or not (inputs or outputs):
            self.count(host=1)
        else:
            self.count(1, *_kernels_and_bytes(name, arguments, inputs, outputs))
        return result

    def count(self, host=0, kernels=0, moved=0):
        self.totals.update(host=0 if self._is_replaying else host, kernels=kernels, bytes=moved)

    @contextmanager
    def standing_in(self):
        """Takes the place of the compiler, of CUDA graphs and of CUDA's Mish."""
        with (
            patch.object(compiler, "compiled", self._compiled),
            patch.object(cuda_graph, "capture", self._capture),
            patch.dict(ACTIVATIONS, mish=_Mish.apply),
        ):
            yield

    def _compiled(self, function, *variant):
        def run(*arguments):
            self._region = region = _Region(self)
            try:
                result = function(*arguments)
            finally:
                self._region = None
            self.count(host=1)
            for tensor in [*tensors_in(result), *region.changed_inputs]:
                region.store(tensor)
            return result

        return run

    def _capture(self, function, pool=None):
        def replay():
            self.count(host=1)
            self._is_replaying = True
            try:
                return function()
            finally:
                self._is_replaying = False

        return replay


class _Mish(torch.autograd.Function):
    """One kernel each way, as on CUDA. The meta device would split the gradient into a dozen."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.relu()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def _channels_last(result):
    """CUDA's kernels keep this layout, but the meta device forgets it."""
    if isinstance(result, tuple | list):
        return tuple(map(_channels_last, result))
    is_image = result is not None and result.ndim == 4
    return result.contiguous(memory_format=torch.channels_last) if is_image else result


def _kernels_and_bytes(name, arguments, inputs, outputs):
    read, written = (sum(map(size_in_bytes, tensors)) for tensors in (inputs, outputs))
    if name in WRITE_ONLY:
        return 1, written
    if name == "copy_":
        return 1, read
    if name in INDEXED:  # only the indexed elements are touched
        return 1, 3 * size_in_bytes(inputs[-1] if "scatter" in name else outputs[0])
    if "batch_norm" in name:
        return 2, 2 * read + written
    if name.startswith("_foreach"):
        converts = name != "_foreach_copy_" and inputs[0].dtype != inputs[-1].dtype
        changed = 0 if name == "_foreach_copy_" else sum(map(size_in_bytes, arguments[0]))
        return len(arguments[0]) if converts else 1, read + changed
    return 1, read + written


class _Region:
    """Follows, for each value in one compiled call, the stored tensors that it is made from."""

    def __init__(self, counter):
        self._counter = counter
        self._sources = {}  # for a value that is not stored: {stored tensor: bytes read of it}
        self._views = {}  # for a view of a stored tensor: that tensor
        self._reductions = set()
        self.changed_inputs = []

    def add(self, operator, name, inputs, outputs):
        if operator.is_view and inputs[0] not in self._sources:
            self._views.update(dict.fromkeys(outputs, self._views.get(inputs[0], inputs[0])))
            return
        sources = Counter()
        for tensor in inputs:
            stored = {self._views.get(tensor, tensor): size_in_bytes(tensor)}
            sources |= self._sources.get(tensor, Counter(stored))
        if (
            operator.is_view
            or name in FUSABLE
            or name.endswith("_")
            or torch.Tag.pointwise in operator.tags
        ):
            if name.endswith("_") and inputs[0] not in self._sources:
                self.changed_inputs.append(inputs[0])
            self._sources.update(dict.fromkeys(outputs, sources))
            return
        loop = frozenset(sources), inputs[0].shape
        if loop not in self._reductions:
            self._counter.count(1, 1, sources.total())
        self._reductions.add(loop)
        self._counter.count(len(outputs), 0, sum(map(size_in_bytes, outputs)))

    def store(self, tensor):
        if (sources := self._sources.pop(tensor, None)) is not None:
            self._counter.count(2, 1, sources.total() + size_in_bytes(tensor))
