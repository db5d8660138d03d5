"""Layers that change the height and width."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.nn.module import LayerModule


def antialias(x: Tensor, layer: layers.Strided) -> Tensor:
    """Apply the layer's stride through a fixed blur, if it asks for that."""
    if not layer.antialiasing:
        return x
    if layer.antialiasing == 1:
        # [1, 2, 1] / 4 on each axis is two 2x2 means in a row.
        x = F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 2, stride=1)
    return F.avg_pool2d(x, 2, stride=(layer.stride_y, layer.stride_x))


class Maxpool(LayerModule[layers.Maxpool]):
    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        if layer.maxpool_depth:
            return x.unflatten(1, (-1, layer.out_channels)).amax(1)

        # Darknet's padding is a total, and an odd one puts the extra cell after the input.
        before, extra = divmod(layer.padding, 2)
        reaches_extra = extra and any(
            (side + layer.padding - layer.size) % stride == 0
            for side, stride in zip(x.shape[2:], layer.window_stride, strict=True)
        )
        if reaches_extra or before > layer.size // 2:
            x, before = F.pad(x, (before, before + extra) * 2, value=-math.inf), 0
        return antialias(F.max_pool2d(x, layer.size, layer.window_stride, before), layer)


class Avgpool(LayerModule[layers.Avgpool]):
    def forward(self, x: Tensor) -> Tensor:
        return torch.mean(x, (2, 3), keepdim=True)


class Upsample(LayerModule[layers.Upsample]):
    def forward(self, x: Tensor) -> Tensor:
        stride, scale = self.layer.stride, self.layer.scale
        if stride < 0:
            x = F.avg_pool2d(x, -stride, divisor_override=1)
        else:
            x = F.interpolate(x, (x.shape[2] * stride, x.shape[3] * stride))
        return x if scale == 1 else x * scale
