"""Cross-iteration batch norm (Yao et al., arXiv 2002.05712).

Earlier mini-batches met older weights. So each leaves the gradients of its mean and of its mean
square with respect to the layer's kernel, and a first-order step brings both up to date.
"""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from darknet_py.nn.norms.batch import BatchNorm, mean_and_variance


class CrossIterationBatchNorm(BatchNorm):
    """Normalises a convolution's output by the statistics of the last `window` mini-batches.

    The first `burn_in` mini-batches use only their own, as the weights then change too fast.
    Call `note_input` before each pass.
    """

    history: Tensor

    def __init__(self, kernel: Tensor, window: int, burn_in: int) -> None:
        super().__init__(len(kernel))
        self._window, self._burn_in = window, burn_in
        # A count of mini-batches, then a row for each earlier one and each filter, newest first:
        # the gradient of the mean, the gradient of the mean square, and the mean square.
        rows = (window - 1) * len(kernel)
        self.register_buffer("history", torch.zeros(1 + rows * (2 * kernel[0].numel() + 1)), False)
        self._noted: list[tuple[nn.Conv2d, Tensor]] = []

    @property
    def state(self) -> tuple[Tensor, ...]:
        return (*super().state, self.history)

    def note_input(self, convolution: nn.Conv2d, x: Tensor) -> None:
        self._noted = [(convolution, x.detach())]

    def forward(self, x: Tensor, mini_batches: int = 1) -> Tensor:
        convolution, source = self._noted.pop()
        if not self.training:
            return super().forward(x)
        parts = zip(x.chunk(mini_batches), source.chunk(mini_batches), strict=True)
        # The gradients are sums over whole maps, which overflow in fp16.
        is_mixed = x.dtype != torch.float32
        with torch.autocast(x.device.type, enabled=False) if is_mixed else nullcontext():
            return torch.cat([self._across_window(convolution, *part) for part in parts])

    def _across_window(self, convolution: nn.Conv2d, x: Tensor, source: Tensor) -> Tensor:
        own_mean, own_variance = mean_and_variance(x)
        count, rows = self.history[0], self.history[1:].view(self._window - 1, x.shape[1], -1)
        with torch.no_grad():
            means, variances = _brought_up_to_date(rows, convolution.weight)
            ages = torch.arange(self._window, device=x.device)[:, None]
            in_use = (ages == 0) | ((ages <= count) & (count >= self._burn_in))
            newest = _row(convolution, source.float(), x.float(), own_variance + own_mean**2)
            rows.copy_(torch.cat([newest[None], rows[:-1]]))
            count.add_(1)

        # As in the paper, the gradient flows through this mini-batch's statistics alone.
        means = torch.cat([own_mean[None], means])
        variances = torch.cat([own_variance[None], variances])
        shares = in_use / in_use.sum()
        mean = (shares * means).sum(0)
        variance = (shares * (variances + (means - mean) ** 2)).sum(0)
        return self._normalise_by(x, mean, variance, self._window)


def _brought_up_to_date(rows: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
    """The (window - 1, C) means and variances that earlier mini-batches would have with `kernel`.

    The mean is linear in the kernel and the mean square is quadratic. So their gradients times
    the old kernel are the mean and twice the mean square, and the old kernel need not be kept.
    """
    gradients, old_squares = rows[..., :-1].unflatten(2, (2, -1)), rows[..., -1]
    means, products = (gradients * kernel.flatten(1)[:, None]).sum(3).unbind(2)
    return means, (products - old_squares - means**2).clamp(min=0)


def _row(convolution: nn.Conv2d, source: Tensor, x: Tensor, squares: Tensor) -> Tensor:
    """What the history keeps of the mini-batch `x`, which `convolution` made from `source`."""
    stride = convolution.stride
    if convolution.kernel_size == (1, 1) and convolution.padding == (0, 0):
        # The same result. On a CPU, oneDNN can crash in the strided form.
        source, stride = source[..., :: stride[0], :: stride[1]], (1, 1)

    def gradient(source: Tensor, slopes: Tensor) -> Tensor:
        geometry = stride, convolution.padding, convolution.dilation, convolution.groups
        summed = conv2d_weight(source, convolution.weight.shape, slopes, *geometry)
        return summed.flatten(1) / slopes[:, 0].numel()

    of_mean = gradient(source.mean(0, keepdim=True), torch.ones_like(x[:1]))
    return torch.cat([of_mean, 2 * gradient(source, x), squares[:, None]], 1)
