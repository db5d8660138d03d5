"""The three functions of `source.py` for a CUDA GPU, with the same arguments and results."""

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from darknet_py.cfg.keys import Activation
from darknet_py.nn.norms.batch import CrossMoments
from darknet_py.nn.norms.fused import triton_kernels
from darknet_py.nn.norms.fused.source import tracked_statistics

_COLUMNS, _STRIP = triton_kernels.COLUMNS.value, triton_kernels.STRIP.value
_LONGEST_VECTOR = 8  # values in one load: 128 bits of 16-bit numbers


def normalise(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: Activation,
    running: tuple[Tensor, Tensor],
    cross: CrossMoments | None,
) -> tuple[Tensor, Tensor]:
    x = _dense(x)
    tiling, y = _Tiling(x), torch.empty_like(x)
    tiling.launch(triton_kernels.sum_moments, x, by_strip := tiling.new_sums())
    statistics = tiling.total(by_strip)
    if cross:
        offset, square = statistics / tiling.values
        mean, variance = x[:, 0, 0] + offset, (square - offset**2).clamp(min=0)
        statistics = tracked_statistics(mean, variance, tiling.values, running, cross)
    else:  # one launch in place of twenty, for every layer
        track = triton_kernels.track_statistics[(cdiv(x.shape[3], _COLUMNS),)]
        track(x, statistics, *running, tiling.values, x.shape[3], len(x))
    tiling.launch(triton_kernels.normalise, x, y, statistics, scale, bias, ACTIVATION=activation)
    return y, statistics


def affine_gradients(
    d_y: Tensor, x: Tensor, statistics: Tensor, scale: Tensor, bias: Tensor, activation: Activation
) -> Tensor:
    d_y, x = _readable(d_y), _dense(x)
    tiling = _Tiling(x, folds=d_y.is_contiguous())
    tensors = d_y, x, (by_strip := tiling.new_sums()), statistics, scale, bias
    tiling.launch(
        triton_kernels.sum_gradients, *tensors, tiling.row_vectors(d_y), ACTIVATION=activation
    )
    return tiling.total(by_strip)


def input_gradient(
    d_y: Tensor,
    x: Tensor,
    statistics: Tensor,
    scale: Tensor,
    bias: Tensor,
    activation: Activation,
    d_affine: Tensor,
) -> Tensor:
    d_y, x = _readable(d_y), _dense(x)
    tiling, d_x = _Tiling(x, folds=d_y.is_contiguous()), torch.empty_like(x)
    tensors = d_y, x, d_x, statistics, scale, bias, d_affine
    numbers = 1 / tiling.values, tiling.row_vectors(d_y)
    tiling.launch(triton_kernels.input_gradient, *tensors, *numbers, ACTIVATION=activation)
    return d_x


class _Tiling:
    """How the kernels cover a dense (G, R, W, C) tensor."""

    def __init__(self, x: Tensor, folds: bool = True) -> None:
        """If it `folds`, a row takes as many pixels as make it a whole number of strips wide.

        That gives wide loads and full strips to a layer of any width, an odd one included.
        """
        self._x, self._channels = x, x.shape[3]
        self.values = x.shape[1] * x.shape[2]  # in one channel of one mini-batch
        wanted = _COLUMNS // math.gcd(_COLUMNS, self._channels) if folds else 1
        fold = math.gcd(wanted, self.values)
        self._rows, self._width = self.values // fold, self._channels * fold
        self._vector = math.gcd(self._width, _LONGEST_VECTOR)
        self._strips = cdiv(self._rows, _STRIP)

    def launch(self, kernel: Any, *arguments: Tensor | float, **constants: str) -> None:
        grid = self._strips * cdiv(self._width, _COLUMNS), len(self._x)
        sizes = self._rows, self._width // self._vector, self._channels
        kernel[grid](*arguments, *sizes, VECTOR=self._vector, **constants)

    def row_vectors(self, tensor: Tensor) -> int:
        """The distance between two rows of a tensor that `_readable` has returned, in vectors."""
        return (self._width if tensor.is_contiguous() else tensor.stride(2)) // self._vector

    def new_sums(self) -> Tensor:
        """Room for two sums from each column of each strip."""
        return self._x.new_empty(2, len(self._x), self._strips, self._width, dtype=torch.float32)

    def total(self, sums: Tensor) -> Tensor:
        """What `new_sums` has collected, as (2, G, C)."""
        return sums.view(2, len(self._x), -1, self._channels).sum(2)


def _dense(x: Tensor) -> Tensor:
    """`x` without gaps, at an address from which vectors can be loaded."""
    is_dense = x.is_contiguous() and not x.storage_offset() % _LONGEST_VECTOR
    return x if is_dense else x.clone(memory_format=torch.contiguous_format)


def _readable(d_y: Tensor) -> Tensor:
    """A route's gradient is a slice of wider pixels. If it is whole vectors, it needs no copy."""
    mini_batches, rows, width, channels = d_y.shape
    step = d_y.stride(2)
    is_slice = d_y.stride()[1:] == (width * step, step, 1) and (
        mini_batches == 1 or d_y.stride(0) == rows * width * step
    )
    is_aligned = not any(n % _LONGEST_VECTOR for n in (channels, step, d_y.storage_offset()))
    return d_y if is_slice and is_aligned else _dense(d_y)
