"""Layers that treat each value by itself."""

from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.nn.activations import ACTIVATIONS
from darknet_py.nn.module import LayerModule


class Dropout(LayerModule[layers.Dropout]):
    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.layer.probability, self.training)


class Activate(LayerModule[layers.Activate]):
    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.layer.activation](x.clone())
