"""Batch norm as Darknet's cuDNN build has it, and CmBN."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON

_MOMENTUM = 0.01


class BatchNorm(nn.BatchNorm2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, BATCH_NORM_EPSILON, _MOMENTUM)
        cast(Tensor, self.running_var).zero_()  # Darknet's starts at 0, not 1
        self.num_batches_tracked = None  # counting would cost a GPU one more launch per layer


class CrossMiniBatchNorm(BatchNorm):
    """Normalises by the statistics of the iteration's mini-batches so far."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.restart(1)

    def restart(self, mini_batches: int) -> None:
        self._window, self._count = mini_batches, 0
        self._moments = torch.zeros(())

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        with torch.no_grad():
            mean, variance = _statistics(x)
            count = x.numel() // x.shape[1]
            # Darknet applies Bessel's correction to the squares, not to the variance.
            own = torch.stack([mean, (variance + mean**2) * (count / (count - 1))])
            self._count = self._count % self._window + 1
            self._moments = own if self._count == 1 else self._moments.lerp(own, 1 / self._count)
            mean, squares = self._moments
            variance = (squares - mean**2).clamp(min=0)
            cast(Tensor, self.running_mean).lerp_(mean, _MOMENTUM)
            cast(Tensor, self.running_var).lerp_(variance, _MOMENTUM)
        return _WithGivenStatistics.apply(x, self.weight, self.bias, mean, variance)  # type: ignore[no-untyped-call]


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.is_cpu and x.dtype == torch.float32:  # where var_mean is many times slower
        return torch.batch_norm_update_stats(x, None, None, 0)
    variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
    return mean, variance


class _WithGivenStatistics(torch.autograd.Function):
    """Back-propagates as if the statistics were this mini-batch's own."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, scale, mean, (variance + BATCH_NORM_EPSILON).rsqrt())
        return F.batch_norm(x, mean, variance, scale, bias, eps=BATCH_NORM_EPSILON)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, *statistics = ctx.saved_tensors
        gradients = torch.ops.aten.native_batch_norm_backward(
            gradient, x, scale, None, None, *statistics, True, BATCH_NORM_EPSILON, [True] * 3
        )
        return (*gradients, None, None)
