"""The layers that have learnt weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from darknet_py.cfg import layers
from darknet_py.cfg.keys import Activation
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.nn.layers.resampling import antialias
from darknet_py.nn.module import DEFAULT_CONTEXT, LayerModule, PassContext
from darknet_py.nn.norms.batch import BatchNorm, CrossMiniBatchNorm
from darknet_py.nn.norms.fused.function import fused_batch_norm
from darknet_py.nn.norms.fused.source import FUSED_ACTIVATIONS

_draws_kernels = ContextVar("draws_kernels", default=True)


@contextmanager
def without_initial_values() -> Iterator[None]:
    """For layers whose weights will be loaded at once. Drawing is most of their building time."""
    token = _draws_kernels.set(False)
    try:
        yield
    finally:
        _draws_kernels.reset(token)


def _initialise(kernel: Tensor, bias: Tensor | None, inputs: int) -> None:
    """Darknet's initial values: uniform rather than normal, and no prior on the heads' biases."""
    limit = math.sqrt(2 / inputs)
    if _draws_kernels.get():
        nn.init.uniform_(kernel, -limit, limit)
    if bias is not None:
        nn.init.zeros_(bias)


def _named(norm: nn.BatchNorm2d | None, **others: Tensor | None) -> dict[str, Tensor]:
    """A layer's tensors under the names that the weights file has for them."""
    if norm is not None:
        others |= {"bias": norm.bias, "scale": norm.weight}
        others |= {"mean": norm.running_mean, "variance": norm.running_var}
    return cast(dict[str, Tensor], others)


class _Conv2d(nn.Conv2d):
    """torch's convolution, with Darknet's initial values."""

    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias, self.weight[0].numel())


class _Linear(nn.Linear):
    """torch's linear layer, with Darknet's initial values."""

    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias, self.in_features)


class Convolution(LayerModule[layers.Convolutional]):
    """[convolutional]: a convolution, batch norm if the cfg asks for it, and an activation."""

    takes_context = True

    def __init__(self, layer: layers.Convolutional) -> None:
        super().__init__(layer)
        self.conv: nn.Conv2d = _Conv2d(
            layer.previous.channels,
            layer.filters,
            layer.size,
            stride=layer.window_stride,
            padding=layer.margin,
            dilation=layer.spacing,
            groups=layer.groups,
            bias=not layer.has_batch_norm,
        )
        kind = CrossMiniBatchNorm if layer.has_cmbn else BatchNorm
        self.norm = kind(layer.filters) if layer.has_batch_norm else None
        self.prelu = nn.PReLU(layer.filters) if layer.activation == "prelu" else None
        self._is_narrow_and_strided = (
            (layer.size, layer.margin) == (1, 0)
            and max(layer.window_stride) > 1
            and layer.kernel_shape[1] < 16
        )

    def forward(self, x: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        x, activation = self._convolved(x, context), self.layer.activation
        if self.norm is not None and context.fused and self.norm.training:
            fused: Activation = activation if activation in FUSED_ACTIVATIONS else "linear"
            x = fused_batch_norm(x, self.norm, fused, context.mini_batches)
            activation = "linear" if fused == activation else activation
        elif self.norm is not None:
            x = self.norm(x, context.mini_batches)
        if activation == "logistic":
            # Before a new_coords head these are box coordinates, too coarse in 16 bits.
            x = x.to(torch.promote_types(x.dtype, torch.float32))
        return antialias((self.prelu or ACTIVATIONS[activation])(x), self.layer)

    def _convolved(self, x: Tensor, context: PassContext) -> Tensor:
        conv, kernel = self.conv, context.kernels.get(self.layer.index)
        if kernel is None and not (self._is_narrow_and_strided and x.is_cpu):
            return conv(x)
        kernel, stride = conv.weight if kernel is None else kernel, conv.stride
        if self._is_narrow_and_strided:
            # The same result. On a CPU, oneDNN crashes in the strided form's backward pass.
            x, stride = x[..., :: stride[0], :: stride[1]], (1, 1)
        x, bias = x.to(kernel.dtype), None if conv.bias is None else conv.bias.to(kernel.dtype)
        return F.conv2d(x, kernel, bias, stride, conv.padding, conv.dilation, conv.groups)

    def begin_iteration(self, progress: float, mini_batches: int) -> None:
        if isinstance(self.norm, CrossMiniBatchNorm):
            self.norm.restart(mini_batches)

    def share(self, owner: "Convolution") -> None:
        """`share_index`: use that layer's weights and batch norm in place of our own."""
        self.conv.weight, self.conv.bias = owner.conv.weight, owner.conv.bias
        self.norm, self.prelu = owner.norm, owner.prelu

    def fold_batch_norm(self) -> None:
        if self.norm is not None:
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), None

    def stored_tensors(self) -> dict[str, Tensor]:
        slope = self.prelu.weight if self.prelu else None
        tensors = _named(self.norm, kernel=self.conv.weight, bias=self.conv.bias, slope=slope)
        return {name: tensors[name] for name in self.layer.arrays}


class Connected(LayerModule[layers.Connected]):
    """[connected]: a fully connected layer. Its output is (B, outputs, 1, 1)."""

    takes_context = True

    def __init__(self, layer: layers.Connected) -> None:
        super().__init__(layer)
        self.linear = _Linear(math.prod(layer.previous), layer.output, not layer.batch_normalize)
        self.norm = BatchNorm(layer.output) if layer.batch_normalize else None

    def forward(self, x: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        x = self.linear(x.flatten(1))[..., None, None]
        if self.norm is not None:
            x = self.norm(x, context.mini_batches)
        return ACTIVATIONS[self.layer.activation](x)

    def stored_tensors(self) -> dict[str, Tensor]:
        return _named(self.norm, kernel=self.linear.weight, bias=self.linear.bias)


class Local(LayerModule[layers.Local]):
    """[local]: like a convolution, but every output position has a kernel of its own."""

    def __init__(self, layer: layers.Local) -> None:
        super().__init__(layer)
        self.kernel = nn.Parameter(torch.empty(layer.arrays["kernel"]))
        self.bias = nn.Parameter(torch.empty(layer.arrays["bias"]))
        _initialise(self.kernel, self.bias, self.kernel.shape[-1])

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        windows = F.unfold(x, layer.size, padding=layer.pad, stride=layer.stride)
        x = torch.einsum("bkp,pfk->bfp", windows, self.kernel).unflatten(2, self.bias.shape[1:])
        return ACTIVATIONS[layer.activation](x + self.bias)

    def stored_tensors(self) -> dict[str, Tensor]:
        return {"kernel": self.kernel, "bias": self.bias}


class Batchnorm(LayerModule[layers.Batchnorm]):
    """[batchnorm]: batch norm as a layer of its own."""

    takes_context = True

    def __init__(self, layer: layers.Batchnorm) -> None:
        super().__init__(layer)
        self.norm = BatchNorm(layer.previous.channels)

    def forward(self, x: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        return self.norm(x, context.mini_batches)

    def stored_tensors(self) -> dict[str, Tensor]:
        return _named(self.norm)


class Implicit(LayerModule[layers.Implicit]):
    """[implicit]: a learnt tensor that does not depend on the image, as in YOLOR."""

    def __init__(self, layer: layers.Implicit) -> None:
        super().__init__(layer)
        spread = torch.empty(layer.arrays["kernel"]).uniform_(-layer.std, layer.std)
        self.values = nn.Parameter(layer.mean + spread)

    def forward(self, x: Tensor) -> Tensor:
        return self.values.expand(len(x), -1, -1, -1)

    def stored_tensors(self) -> dict[str, Tensor]:
        return {"kernel": self.values}
