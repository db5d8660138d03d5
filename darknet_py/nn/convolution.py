"""[convolutional]: convolution, batch norm or bias, and an activation."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from darknet_py.cfg import layers
from darknet_py.nn.activations import ACTIVATIONS
from darknet_py.nn.module import LayerModule
from darknet_py.nn.resampling import antialias


class _Conv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        """Darknet's start: uniform rather than normal, and no prior on the heads' biases."""
        limit = math.sqrt(2 / self.weight[0].numel())
        nn.init.uniform_(self.weight, -limit, limit)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class Convolution(LayerModule[layers.Convolutional]):
    def __init__(self, layer: layers.Convolutional) -> None:
        super().__init__(layer)
        self.conv: nn.Conv2d = _Conv2d(
            layer.previous_channels,
            layer.filters,
            layer.size,
            stride=layer.window_stride,
            padding=layer.margin,
            dilation=layer.spacing,
            groups=layer.groups,
            bias=not layer.has_batch_norm,
        )
        self.norm: nn.BatchNorm2d | None = None
        if layer.has_batch_norm:
            # The momentum of Darknet's cuDNN build, whose rolling variance starts at 0, not 1.
            self.norm = nn.BatchNorm2d(layer.filters, eps=1e-5, momentum=0.01)
            cast(Tensor, self.norm.running_var).zero_()

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if self.norm is not None:
            x = self.norm(x)
        if self.layer.activation == "logistic":
            # Before a new_coords head these are box coordinates, too coarse in 16 bits.
            x = x.to(torch.promote_types(x.dtype, self.conv.weight.dtype))
        return antialias(ACTIVATIONS[self.layer.activation](x), self.layer)

    def share(self, owner: "Convolution") -> None:
        self.conv.weight, self.conv.bias, self.norm = owner.conv.weight, owner.conv.bias, owner.norm

    def fold_batch_norm(self) -> None:
        if self.norm is not None:
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), None

    def stored_tensors(self) -> dict[str, Tensor]:
        tensors = {"kernel": self.conv.weight, "bias": self.conv.bias}
        if norm := self.norm:
            tensors = {
                "kernel": self.conv.weight, "bias": norm.bias, "scale": norm.weight,
                "mean": norm.running_mean, "variance": norm.running_var,
            }  # fmt: skip
        return {name: cast(Tensor, tensors[name]) for name in self.layer.arrays}
