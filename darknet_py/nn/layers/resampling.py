"""Layers that change the height and width."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.nn.device.compute import memory_format_on
from darknet_py.nn.module import LayerModule, shape_of


def antialias(x: Tensor, layer: layers.Strided) -> Tensor:
    """Apply the layer's stride through a fixed blur, if it asks for that."""
    if not layer.antialiasing:
        return x
    if layer.antialiasing == 1:
        # [1, 2, 1] / 4 on each axis is two 2x2 means in a row.
        x = F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 2, stride=1)
    return F.avg_pool2d(x, 2, stride=(layer.stride_y, layer.stride_x))


class Maxpool(LayerModule[layers.Maxpool]):
    """[maxpool]: over a window, or with `maxpool_depth` over groups of channels."""

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        if layer.maxpool_depth:
            return x.unflatten(1, (-1, layer.out_channels)).amax(1)

        padded, (before, after) = x, layer.margins
        reaches_extra = after > before and any(
            (side + layer.padding - layer.size) % stride == 0
            for side, stride in zip(x.shape[2:], layer.window_stride, strict=True)
        )
        if reaches_extra or before > layer.size // 2:
            padded, before = F.pad(x, layer.margins * 2, value=-math.inf), 0
        largest = F.max_pool2d(padded, layer.size, layer.window_stride, before)
        return antialias(x * (x == largest) if layer.maxpool_zero_nonmax else largest, layer)


class LocalAvgpool(LayerModule[layers.LocalAvgpool]):
    """[local_avgpool]: the mean over a window."""

    def forward(self, x: Tensor) -> Tensor:
        # The padding does not count in the mean.
        return self._padded_mean(x) / self._padded_mean(torch.ones_like(x[:1, :1]))

    def _padded_mean(self, x: Tensor) -> Tensor:
        layer = self.layer
        return F.avg_pool2d(F.pad(x, layer.margins * 2), layer.size, layer.window_stride)


class Avgpool(LayerModule[layers.Avgpool]):
    """[avgpool]: the mean over the whole map."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.mean(x, (2, 3), keepdim=True)


class Upsample(LayerModule[layers.Upsample]):
    """[upsample]: repeats each cell. A negative stride sums cells instead."""

    def forward(self, x: Tensor) -> Tensor:
        stride, scale = self.layer.stride, self.layer.scale
        if stride < 0:
            x = F.avg_pool2d(x, -stride, divisor_override=1)
        else:
            # CUDA's autocast would copy the values into fp32, and so widen the next route too.
            with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
                x = F.interpolate(x, (x.shape[2] * stride, x.shape[3] * stride))
        return x if scale == 1 else x * scale


class Reorg(LayerModule[layers.Reorg3d]):
    """[reorg] and [reorg3d]: move values between the spatial axes and the channels."""

    def forward(self, x: Tensor) -> Tensor:
        axes, order = self.layer.regrouping(shape_of(x))
        moved = x.reshape(len(x), *axes).permute(0, *(axis + 1 for axis in order))
        moved = moved.reshape(len(x), *self.layer.output_shape([shape_of(x)]))
        return moved.contiguous(memory_format=memory_format_on(x.device))
