"""Layers without weights that keep their input's shape."""

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Layer
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.nn.module import LayerModule


class Activate(LayerModule[layers.Activate]):
    """[activation]: an activation function as a layer of its own."""

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.layer.activation](x.clone())


class Identity(LayerModule[Layer]):
    """[empty], [cost] and [contrastive], which pass their input on."""

    def forward(self, x: Tensor) -> Tensor:
        return x


class Normalization(LayerModule[layers.Normalization]):
    """[normalization]: AlexNet's local response normalisation across channels."""

    def forward(self, x: Tensor) -> Tensor:
        layer, squares = self.layer, x.square()
        middle = layer.size // 2
        padded = F.pad(squares, (0, 0, 0, 0, (layer.size - 1) // 2, middle))
        sums = padded.unfold(1, layer.size, 1).sum(-1)
        # Darknet's running sum never adds this one channel, yet later subtracts it.
        sums = sums - squares[:, middle : middle + 1].sum(1, keepdim=True)
        return x * (layer.kappa + layer.alpha * sums) ** -layer.beta


class Softmax(LayerModule[layers.Softmax]):
    """[softmax]: over each group of the flattened input, or over the channels of each cell."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if self.layer.spatial:
            return x.softmax(1)
        slices = x.reshape(len(x), self.layer.groups, -1) / self.layer.temperature
        return slices.softmax(-1).view(x.shape)
