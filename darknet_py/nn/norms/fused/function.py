"""Connects the fused kernels to autograd, with a hand-written backward pass.

Run apart, batch norm and its activation read or write a layer's values 13 times in a step. Fused
they do so 8 times, and only the convolution's output is kept for the backward pass.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from darknet_py.cfg.keys import Activation
from darknet_py.nn.device.checking import checked
from darknet_py.nn.device.compiler import compiled
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.nn.norms.fused import source


def fused_batch_norm(
    x: Tensor, norm: BatchNorm, activation: Activation, mini_batches: int
) -> Tensor:
    """`activation(norm(x, mini_batches))` in training, for (mini_batches * B, C, H, W) `x`."""
    return _FusedBatchNorm.apply(x, norm.weight, norm.bias, norm, activation, mini_batches)  # type: ignore[no-untyped-call]


class _FusedBatchNorm(torch.autograd.Function):
    """Runs the fast forms of the three functions in `source`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        norm: BatchNorm,
        activation: Activation,
        mini_batches: int,
    ) -> Tensor:
        rows, cross = _as_rows(x, mini_batches), norm.cross_moments
        # torch would compile for the exact shape of a parameter, and so again for every width.
        ctx.affine = scale.detach(), bias.detach(), activation
        # A GPU's code depends on how many values it can load at once, a CPU's on there being one G.
        shape = math.gcd(x.numel() // mini_batches, 8) if x.is_cuda else mini_batches == 1
        ctx.variant = x.is_cuda, x.dtype, activation, shape
        normalise = _fast(source.normalise, *ctx.variant, cross is None)
        y, statistics = normalise(rows, *ctx.affine, (norm.running_mean, norm.running_var), cross)
        ctx.save_for_backward(rows, statistics)
        return _as_images(y, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, statistics = ctx.saved_tensors
        d_y = _as_rows(gradient, len(x))
        inputs, variant = (d_y, x, statistics, *ctx.affine), (*ctx.variant, d_y.is_contiguous())
        # Both compute the activation's gradient, which is cheaper than storing it in between.
        d_affine = _fast(source.affine_gradients, *variant)(*inputs)
        d_x = _fast(source.input_gradient, *variant)(*inputs, d_affine)
        d_bias, d_scale = d_affine.sum(1)
        return _as_images(d_x, gradient), d_scale, d_bias, None, None, None


@cache
def _fast(function: Callable[..., Any], is_cuda: bool, *variant: object) -> Callable[..., Any]:
    """Each `variant` runs other code, and so is compiled and checked apart."""
    if not is_cuda:
        return checked(compiled(function), function)
    from darknet_py.nn.norms.fused import cuda  # it needs Triton, which only CUDA's torch brings

    return checked(getattr(cuda, function.__name__), function)


def _as_rows(x: Tensor, mini_batches: int) -> Tensor:
    pixels = x.permute(0, 2, 3, 1)
    # A route's gradient is a slice of wider pixels, and is read in place. Other layouts are copied.
    pixels = pixels if pixels.stride(3) == 1 else pixels.contiguous()
    return pixels.reshape(mini_batches, -1, *pixels.shape[2:]).detach()


def _as_images(rows: Tensor, like: Tensor) -> Tensor:
    # Detached, or autograd would forbid changing it in place for being a view.
    return rows.view(len(like), -1, *rows.shape[2:]).permute(0, 3, 1, 2).detach()
