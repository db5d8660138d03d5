"""[cbam]: the convolutional block attention module (Woo et al., arXiv 1807.06521)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet_py.cfg.layers.cbam import Cbam
from darknet_py.nn.module import LayerModule


class BlockAttention(LayerModule[Cbam]):
    """Scales each channel by an attention to its mean and maximum, then each position likewise."""

    def __init__(self, layer: Cbam) -> None:
        super().__init__(layer)
        self.reducing_kernel = _kernel(layer.arrays["reducing_kernel"])
        self.expanding_kernel = _kernel(layer.arrays["expanding_kernel"])
        self.spatial_kernel = _kernel(layer.arrays["spatial_kernel"])

    def forward(self, x: Tensor) -> Tensor:
        pooled = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        from_mean, from_max = (F.conv2d(one, self.reducing_kernel).relu() for one in pooled)
        # The paper expands each and adds the results, which is the same.
        x = x * F.conv2d(from_mean + from_max, self.expanding_kernel).sigmoid()
        maps = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * F.conv2d(maps, self.spatial_kernel, padding=self.layer.size // 2).sigmoid()

    def stored_tensors(self) -> dict[str, Tensor]:
        return dict(self.named_parameters())


def _kernel(shape: tuple[int, ...]) -> nn.Parameter:
    """With the initial values that Darknet gives a convolution."""
    limit = math.sqrt(2 / math.prod(shape[1:]))
    return nn.Parameter(torch.empty(shape).uniform_(-limit, limit))
