"""Batch norm as Darknet's cuDNN build has it, and CmBN.

A pass may hold several mini-batches. Each is still normalised by its own statistics, and moves
the running ones in its turn ("ghost" batch norm), so the result is that of separate passes.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON

MOMENTUM = 0.01


class CrossMoments(NamedTuple):
    """What CmBN remembers of an iteration. It is kept in tensors, as a CUDA graph requires."""

    sums: Tensor  # (2, C): of the mini-batches' means, and of their mean squares
    done: Tensor  # (): the mini-batches so far
    period: int  # the mini-batches in an iteration, after which the sums start again


class BatchNorm(nn.BatchNorm2d):
    """torch's batch norm, with Darknet's momentum and initial values."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, BATCH_NORM_EPSILON, MOMENTUM)
        self.running_var.zero_()  # Darknet's starts at 0, not 1
        self.num_batches_tracked = None  # counting would cost a GPU one more launch per layer

    @property
    def cross_moments(self) -> CrossMoments | None:
        return None

    @property
    def state(self) -> tuple[Tensor, ...]:
        """The vectors that a training pass changes, and that outlast its iteration."""
        return self.running_mean, self.running_var

    def forward(self, x: Tensor, mini_batches: int = 1) -> Tensor:
        """`x` is (mini_batches * B, C, H, W)."""
        if x.is_mps:
            x = x.contiguous()  # the backward pass is wrong there for channels-last
        if not self.training:
            return super().forward(x)
        if mini_batches == 1:
            return self._normalise(x)
        return torch.cat([self._normalise(part) for part in x.chunk(mini_batches)])

    def _normalise(self, x: Tensor) -> Tensor:
        return super().forward(x)

    def _normalise_by(self, x: Tensor, mean: Tensor, variance: Tensor, mini_batches: int) -> Tensor:
        """By (C,) statistics of so many mini-batches like `x`. Gradients flow through them."""
        with torch.no_grad():
            running, values = (self.running_mean, self.running_var), mini_batches * x[:, 0].numel()
            track_statistics(mean[None], variance[None], values, running, None)
        factor = self.weight * (variance + BATCH_NORM_EPSILON).rsqrt()
        centred = x - mean[:, None, None]
        return torch.addcmul(self.bias[:, None, None], centred, factor[:, None, None]).to(x.dtype)


class CrossMiniBatchNorm(BatchNorm):
    """CmBN: normalises by the statistics of all of the iteration's mini-batches so far."""

    sums: Tensor
    count: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.register_buffer("sums", torch.zeros(2, channels), persistent=False)
        self.register_buffer("count", torch.zeros(()), persistent=False)
        self._period = 1

    @property
    def cross_moments(self) -> CrossMoments:
        return CrossMoments(self.sums, self.count, self._period)

    def restart(self, mini_batches: int) -> None:
        """Begin an iteration of so many mini-batches."""
        self._period = mini_batches
        self.count.zero_()

    def _normalise(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            mean, variance = (statistic[None] for statistic in mean_and_variance(x))
            running, values = (self.running_mean, self.running_var), x.numel() // x.shape[1]
            [mean], [variance] = track_statistics(
                mean, variance, values, running, self.cross_moments
            )
        return _WithGivenStatistics.apply(x, self.weight, self.bias, mean, variance)  # type: ignore[no-untyped-call]


def track_statistics(
    mean: Tensor,
    variance: Tensor,
    values: int,
    running: tuple[Tensor, Tensor],
    cross: CrossMoments | None,
) -> tuple[Tensor, Tensor]:
    """Take in G mini-batches' (G, C) statistics, each of so many `values`, in order.

    Updates the `running` mean and variance and CmBN's `cross` moments in place, and returns the
    (G, C) mean and variance to normalise by.
    """
    bessel, turns = values / (values - 1), torch.arange(len(mean), device=mean.device)
    tracked = mean, variance * bessel
    if cross:
        # Darknet applies Bessel's correction to the squares, not to the variance.
        own = torch.stack([mean, (variance + mean**2) * bessel], 1)
        before = cross.done % cross.period
        sums = torch.where(before > 0, cross.sums, 0) + own.cumsum(0)
        mean, squares = (sums / (before + 1 + turns)[:, None, None]).unbind(1)
        variance = (squares - mean**2).clamp(min=0)
        tracked = mean, variance
        cross.sums.copy_(sums[-1])
        cross.done.copy_(before + len(mean))

    # G updates of a moving average in one: each mini-batch's share has faded by those after it.
    shares = MOMENTUM * (1 - MOMENTUM) ** (len(mean) - 1 - turns)[:, None]
    for average, new in zip(running, tracked, strict=True):
        average.add_((shares * (new - average)).sum(0))
    return mean, variance


def mean_and_variance(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of each channel of (B, C, H, W) `x`, in fp32 and without Bessel's correction."""
    if x.is_cpu and x.dtype == torch.float32:  # where var_mean is many times slower
        mean = x.mean((0, 2, 3))
        return mean, (x - mean[:, None, None]).square_().mean((0, 2, 3))
    variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
    return mean, variance


class _WithGivenStatistics(torch.autograd.Function):
    """Batch norm by other statistics, back-propagated as if they were this mini-batch's own."""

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
