"""Layers that are built round learnt weights."""

import math
from collections.abc import Callable
from functools import cache
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from darknet_py.cfg import layers
from darknet_py.cfg.keys import Activation
from darknet_py.nn.activations import ACTIVATIONS
from darknet_py.nn.batch_norm import BatchNorm, CrossMiniBatchNorm
from darknet_py.nn.module import LayerModule
from darknet_py.nn.resampling import antialias


def _initialise(kernel: Tensor, bias: Tensor | None, inputs: int) -> None:
    """Darknet's start: uniform rather than normal, and no prior on the heads' biases."""
    limit = math.sqrt(2 / inputs)
    nn.init.uniform_(kernel, -limit, limit)
    if bias is not None:
        nn.init.zeros_(bias)


def _named(norm: nn.BatchNorm2d | None, **others: Tensor | None) -> dict[str, Tensor]:
    if norm is not None:
        others |= {"bias": norm.bias, "scale": norm.weight}
        others |= {"mean": norm.running_mean, "variance": norm.running_var}
    return cast(dict[str, Tensor], others)


class _Conv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias, self.weight[0].numel())


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias, self.in_features)


def _finish(x: Tensor, norm: BatchNorm | None, activation: Activation | nn.PReLU) -> Tensor:
    if norm is not None:
        x = norm(x)
    if activation == "logistic":
        # Before a new_coords head these are box coordinates, too coarse in 16 bits.
        x = x.to(torch.promote_types(x.dtype, torch.float32))
    return ACTIVATIONS[activation](x) if isinstance(activation, str) else activation(x)


@cache
def _compiled_finish() -> Callable[..., Tensor]:
    """Compiling gains by fusing these steps. Layers of one width share the code, at any size."""
    import torch._dynamo

    torch._dynamo.config.cache_size_limit = max(torch._dynamo.config.cache_size_limit, 64)
    return torch.compile(_finish, dynamic=True)


class Convolution(LayerModule[layers.Convolutional]):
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
        self.compiles = False

    def forward(self, x: Tensor) -> Tensor:
        is_compiled = self.compiles and self.training and type(self.norm) is BatchNorm
        finish = _compiled_finish() if is_compiled else _finish
        return antialias(
            finish(self.conv(x), self.norm, self.prelu or self.layer.activation), self.layer
        )

    def begin_iteration(self, progress: float, mini_batches: int) -> None:
        if isinstance(self.norm, CrossMiniBatchNorm):
            self.norm.restart(mini_batches)

    def share(self, owner: "Convolution") -> None:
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
    def __init__(self, layer: layers.Connected) -> None:
        super().__init__(layer)
        self.linear = _Linear(math.prod(layer.previous), layer.output, not layer.batch_normalize)
        self.norm = BatchNorm(layer.output) if layer.batch_normalize else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x.flatten(1))[..., None, None]
        return ACTIVATIONS[self.layer.activation](x if self.norm is None else self.norm(x))

    def stored_tensors(self) -> dict[str, Tensor]:
        return _named(self.norm, kernel=self.linear.weight, bias=self.linear.bias)


class Local(LayerModule[layers.Local]):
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
    def __init__(self, layer: layers.Batchnorm) -> None:
        super().__init__(layer)
        self.norm = BatchNorm(layer.previous.channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)

    def stored_tensors(self) -> dict[str, Tensor]:
        return _named(self.norm)


class Implicit(LayerModule[layers.Implicit]):
    def __init__(self, layer: layers.Implicit) -> None:
        super().__init__(layer)
        spread = torch.empty(layer.arrays["kernel"]).uniform_(-layer.std, layer.std)
        self.values = nn.Parameter(layer.mean + spread)

    def forward(self, x: Tensor) -> Tensor:
        return self.values.expand(len(x), -1, -1, -1)

    def stored_tensors(self) -> dict[str, Tensor]:
        return {"kernel": self.values}
