"""Darknet's activation functions. Each may overwrite its argument, to save a pass over memory."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg.keys import Activation

_NORMALIZER_EPSILON = 1e-4


def _hard_mish(x: Tensor) -> Tensor:
    return x * (x / 2 + 1).clamp(0, 1)


def _gentle_outside(x: Tensor, low: float, high: float, slope: float) -> tuple[Tensor, Tensor]:
    inside = x.clamp(low, high)
    return inside, slope * (x - inside)


def _lhtan(x: Tensor) -> Tensor:
    inside, outside = _gentle_outside(x, 0, 1, 0.001)
    return inside + outside


def _plse(x: Tensor) -> Tensor:
    inside, outside = _gentle_outside(x, -4, 4, 0.01)
    return inside / 8 + 0.5 + outside


def _stair(x: Tensor) -> Tensor:
    whole = x.floor()
    return (x / 2).floor() + (x - whole) * whole.remainder(2)


def _share_of_channels(x: Tensor) -> Tensor:
    return x / (x.sum(1, keepdim=True) + _NORMALIZER_EPSILON)


ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": torch.relu_,
    "relu6": lambda x: F.relu6(x, inplace=True),
    "leaky": lambda x: F.leaky_relu(x, 0.1, inplace=True),
    "revleaky": lambda x: F.leaky_relu(x, 0.1, inplace=True),
    "relie": lambda x: F.leaky_relu(x, 0.01, inplace=True),
    "ramp": lambda x: x.relu() + 0.1 * x,
    "logistic": torch.sigmoid_,
    "loggy": lambda x: 2 * x.sigmoid() - 1,
    "tanh": torch.tanh_,
    "hardtan": F.hardtanh,
    "lhtan": _lhtan,
    "plse": _plse,
    "stair": _stair,
    "elu": F.elu,
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),  # Darknet's rounded constants
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    # These two need their input for the backward pass.
    "swish": lambda x: F.silu(x, inplace=not x.requires_grad),
    "mish": lambda x: F.mish(x, inplace=not x.requires_grad),
    "hard_mish": _hard_mish,
    "hard_swish": F.hardswish,
    "normalize_channels": lambda x: _share_of_channels(x.relu()),
    "normalize_channels_softmax": lambda x: _share_of_channels(x.exp()),
    "normalize_channels_softmax_maxval": lambda x: _share_of_channels(
        (x - x.amax(1, keepdim=True)).exp()
    ),
}
