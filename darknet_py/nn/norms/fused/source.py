"""Fused batch norm in torch's own terms: what a CPU compiles, and a GPU's kernels must equal.

Tensors here are (G, R, W, C): G mini-batches, each of R rows of W pixels. Sums go along a row
first, which suits a CPU's cache.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from darknet_py.cfg.keys import Activation
from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON
from darknet_py.nn.norms.batch import CrossMoments, track_statistics


def _exp(z: Tensor) -> Tensor:
    """e**z for z from -30 to 20, as exact as Mish and Swish need it.

    The compiler stores any result of torch's `exp` that is used twice, as a whole fp32 tensor, and
    calls a library for it. Plain arithmetic stays in registers, and takes half the time.
    """
    r = z * (1 / 32)
    growth = r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))  # e**r - 1
    for _ in range(3):  # squaring in this form does not magnify rounding errors
        growth = growth * (growth + 2)
    return (growth + 1).square().square()


def _mish(z: Tensor) -> tuple[Tensor, Tensor]:
    """z * tanh(softplus(z)), written with one exponential in place of three such functions."""
    bounded = z.clamp(-30, 20)
    e = _exp(bounded)
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    gate = n * inverse
    return z * gate, gate + 4 * bounded * (e * inverse) * ((e + 1) * inverse)


def _swish(z: Tensor) -> tuple[Tensor, Tensor]:
    bounded = z.clamp(-30, 20)
    e = _exp(bounded)
    inverse = 1 / (e + 1)
    gate = e * inverse
    return z * gate, gate * (1 + bounded * inverse)


def _leaky(z: Tensor) -> tuple[Tensor, Tensor]:
    slope = torch.where(z > 0, 1.0, 0.1)
    return z * slope, slope


def _relu(z: Tensor) -> tuple[Tensor, Tensor]:
    return z.relu(), torch.where(z > 0, 1.0, 0.0)


def _linear(z: Tensor) -> tuple[Tensor, Tensor]:
    return z, torch.ones_like(z)


# Each gives its value and its slope. The compiler drops whichever is not used.
FUSED_ACTIVATIONS: dict[Activation, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    "mish": _mish,
    "swish": _swish,
    "leaky": _leaky,
    "relu": _relu,
    "linear": _linear,
}


def normalise(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: Activation,
    running: tuple[Tensor, Tensor],
    cross: CrossMoments | None,
) -> tuple[Tensor, Tensor]:
    """Returns the output, and the (2, G, C) mean and 1 / deviation that it was normalised by."""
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

    statistics = tracked_statistics(mean, variance, rows * width, running, cross)
    y, _ = FUSED_ACTIVATIONS[activation](_normalised(x, statistics) * scale + bias)
    return y.to(x.dtype), statistics


def tracked_statistics(
    mean: Tensor,
    variance: Tensor,
    values: int,
    running: tuple[Tensor, Tensor],
    cross: CrossMoments | None,
) -> Tensor:
    """As `track_statistics`, but returns the (2, G, C) mean and 1 / deviation."""
    mean, variance = track_statistics(mean, variance, values, running, cross)
    return torch.stack([mean, (variance + BATCH_NORM_EPSILON).rsqrt()])


def affine_gradients(
    d_y: Tensor, x: Tensor, statistics: Tensor, scale: Tensor, bias: Tensor, activation: Activation
) -> Tensor:
    """(2, G, C): each mini-batch's gradients of the bias and of the scale."""
    normalised = _normalised(x, statistics)
    d_z = d_y.float() * FUSED_ACTIVATIONS[activation](normalised * scale + bias)[1]
    return torch.stack([d_z.sum(2).sum(1), (d_z * normalised).sum(2).sum(1)])


def input_gradient(
    d_y: Tensor,
    x: Tensor,
    statistics: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: Activation,
    d_affine: Tensor,
) -> Tensor:
    """The gradient of `x`, given what `affine_gradients` has returned."""
    normalised = _normalised(x, statistics)
    d_z = d_y.float() * FUSED_ACTIVATIONS[activation](normalised * scale + bias)[1]
    mean_d_bias, mean_d_scale = d_affine[:, :, None, None] * (1 / (x.shape[1] * x.shape[2]))
    centred = d_z - mean_d_bias - normalised * mean_d_scale
    return (centred * (scale * statistics[1, :, None, None])).to(x.dtype)


def _normalised(x: Tensor, statistics: Tensor) -> Tensor:
    mean, inverse_std = statistics[:, :, None, None]
    return (x.float() - mean) * inverse_std
