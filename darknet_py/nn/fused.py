"""Batch norm and its activation as a few compiled kernels, with a hand-written backward pass.

Run apart, the two read or write a layer's values 13 times in a step. Fused they do so 8 times, and
only the convolution's output is kept for the backward pass. Tensors here are (G, R, W, C): G
mini-batches, each of R rows of W pixels. Sums go along a row first, which suits a CPU's cache and
gives a GPU enough independent work.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from darknet_py.cfg.keys import Activation
from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON
from darknet_py.nn.device import compiler
from darknet_py.nn.norms.batch import BatchNorm, CrossMoments, track_statistics


def _mish(z: Tensor) -> tuple[Tensor, Tensor]:
    """z * tanh(softplus(z)), written with one exponential in place of three such functions."""
    e = z.clamp(max=20).exp()
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    gate = n * inverse
    return z * gate, gate + 4 * z.clamp(max=20) * (e * inverse) * ((e + 1) * inverse)


def _swish(z: Tensor) -> tuple[Tensor, Tensor]:
    gate = z.sigmoid()
    return z * gate, gate * (1 + z * (1 - gate))


def _leaky(z: Tensor) -> tuple[Tensor, Tensor]:
    slope = torch.where(z > 0, 1.0, 0.1)
    return z * slope, slope


def _relu(z: Tensor) -> tuple[Tensor, Tensor]:
    return z.relu(), torch.where(z > 0, 1.0, 0.0)


def _linear(z: Tensor) -> tuple[Tensor, Tensor]:
    return z, torch.ones_like(z)


# Each gives its value and its slope. The compiler drops whichever is not used.
_WithSlope = Callable[[Tensor], tuple[Tensor, Tensor]]
FUSED_ACTIVATIONS: dict[Activation, _WithSlope] = {
    "mish": _mish,
    "swish": _swish,
    "leaky": _leaky,
    "relu": _relu,
    "linear": _linear,
}


def fused_batch_norm(
    x: Tensor, norm: BatchNorm, activation: Activation, mini_batches: int
) -> Tensor:
    """`activation(norm(x, mini_batches))` in training, for (mini_batches * B, C, H, W) `x`."""
    return _FusedBatchNorm.apply(x, norm.weight, norm.bias, norm, activation, mini_batches)  # type: ignore[no-untyped-call]


class _FusedBatchNorm(torch.autograd.Function):
    """Connects the three compiled regions below to autograd."""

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
        affine = scale.detach(), bias.detach()
        ctx.variant = activation, x.device, x.dtype, mini_batches == 1
        ctx.activation, ctx.affine = FUSED_ACTIVATIONS[activation], affine
        running = norm.running_mean, norm.running_var
        y, mean, inverse_std = compiler.compiled(_forward, *ctx.variant, cross is None)(
            rows, *affine, ctx.activation, running, cross
        )
        ctx.save_for_backward(rows, mean, inverse_std)
        return _as_images(y, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, inverse_std = ctx.saved_tensors
        d_y = _as_rows(gradient, len(x))
        inputs = d_y, x, mean, inverse_std, *ctx.affine, ctx.activation
        variant = *ctx.variant, d_y.is_contiguous()
        # In one region the compiler would store the activation's gradient for the second half,
        # and computing it twice is cheaper than that.
        means, d_scale, d_bias = compiler.compiled(_affine_gradients, *variant)(*inputs)
        d_x = compiler.compiled(_input_gradient, *variant)(*inputs, *means)
        return _as_images(d_x, gradient), d_scale, d_bias, None, None, None


def _as_rows(x: Tensor, mini_batches: int) -> Tensor:
    pixels = x.permute(0, 2, 3, 1)
    # A route's gradient is a slice of wider pixels, and is read in place. Other layouts are copied.
    pixels = pixels if pixels.stride(3) == 1 else pixels.contiguous()
    return pixels.reshape(mini_batches, -1, *pixels.shape[2:]).detach()


def _as_images(rows: Tensor, like: Tensor) -> Tensor:
    # Detached, or autograd would forbid changing it in place for being a view.
    return rows.view(len(like), -1, *rows.shape[2:]).permute(0, 3, 1, 2).detach()


def _forward(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: _WithSlope,
    running: tuple[Tensor, Tensor],
    cross: CrossMoments | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the output, and the (G, C) mean and 1 / deviation that it was normalised by."""
    _, rows, width, _ = x.shape
    # One read gives both moments. Measuring from a row's first pixel keeps the variance exact
    # where the mean is far larger than the deviation.
    origin = x[:, :, 0].float()
    offsets = x.float() - origin[:, :, None]
    sums, squares = offsets.sum(2), offsets.square().sum(2)
    row_means = origin + sums / width
    mean = row_means.mean(1)
    within_rows = (squares - sums * sums / width) / width
    variance = (within_rows + (row_means - mean[:, None]).square()).mean(1).clamp(min=0)

    mean, variance = track_statistics(mean, variance, rows * width, running, cross)
    inverse_std = (variance + BATCH_NORM_EPSILON).rsqrt()
    y, _ = activation(_normalised(x, mean, inverse_std) * scale + bias)
    return y.to(x.dtype), mean, inverse_std


def _affine_gradients(
    d_y: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: _WithSlope,
) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor]:
    """The gradients of the scale and the bias: as (G, C) means for each mini-batch, and summed."""
    normalised, values = _normalised(x, mean, inverse_std), x.shape[1] * x.shape[2]
    d_z = d_y.float() * activation(normalised * scale + bias)[1]
    d_scale, d_bias = (d_z * normalised).sum(2).sum(1), d_z.sum(2).sum(1)
    return (d_scale / values, d_bias / values), d_scale.sum(0), d_bias.sum(0)


def _input_gradient(
    d_y: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: _WithSlope,
    mean_d_scale: Tensor,
    mean_d_bias: Tensor,
) -> Tensor:
    normalised = _normalised(x, mean, inverse_std)
    d_z = d_y.float() * activation(normalised * scale + bias)[1]
    centred = d_z - mean_d_bias[:, None, None] - normalised * mean_d_scale[:, None, None]
    return (centred * (scale * inverse_std)[:, None, None]).to(x.dtype)


def _normalised(x: Tensor, mean: Tensor, inverse_std: Tensor) -> Tensor:
    return (x.float() - mean[:, None, None]) * inverse_std[:, None, None]
