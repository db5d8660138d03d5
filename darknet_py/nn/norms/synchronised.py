"""Batch norm across processes: the YOLOv4 paper's cross-GPU batch norm (arXiv 1711.07240)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from darknet_py.nn.norms.batch import BatchNorm, mean_and_variance

Average = Callable[[Tensor], None]  # replaces a tensor by its mean over the processes


class SynchronisedBatchNorm(BatchNorm):
    """Normalises by the statistics of all processes' mini-batches, which have the same size.

    In training every process must run the same passes, forward and backward, in the same order.
    torch's own SyncBatchNorm does not run on a CPU.
    """

    def __init__(self, channels: int, average: Average, processes: int) -> None:
        super().__init__(channels)
        self._average, self._processes = average, processes

    def _normalise(self, x: Tensor) -> Tensor:
        # In 64 bits, or a large mean would swamp the variance in the mean square.
        mean, variance = (statistic.double() for statistic in mean_and_variance(x))
        own = torch.stack([mean, variance + mean**2])
        mean, squares = _Averaged.apply(own, self._average)  # type: ignore[no-untyped-call]
        variance = (squares - mean**2).clamp(min=0)
        return self._normalise_by(x, mean.float(), variance.float(), self._processes)


class _Averaged(torch.autograd.Function):
    """The mean over the processes. Every process's loss depends on it, so gradients are shared."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, average: Average) -> Tensor:
        ctx.average = average
        average(mean := own.clone())
        return mean

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        ctx.average(mean := gradient.clone(memory_format=torch.contiguous_format))
        return mean, None
