"""Layers that combine the outputs of several others."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Shape
from darknet_py.cfg.layers.joins import sampling_stride
from darknet_py.nn.activations import ACTIVATIONS
from darknet_py.nn.module import LayerModule, shape_of


class Route(LayerModule[layers.Route]):
    def forward(self, *inputs: Tensor) -> Tensor:
        if self.layer.groups > 1:
            inputs = tuple(map(self._group, inputs))
        return torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]

    def _group(self, x: Tensor) -> Tensor:
        # Sliced as (B, H, W, C), or the gradient would come back channels-first, which is slow.
        width = x.shape[1] // self.layer.groups
        return (
            x.permute(0, 2, 3, 1).narrow(3, self.layer.group_id * width, width).permute(0, 3, 1, 2)
        )


class Shortcut(LayerModule[layers.Shortcut]):
    def __init__(self, layer: layers.Shortcut) -> None:
        super().__init__(layer)
        self.weights = nn.Parameter(torch.ones(layer.arrays["weights"])) if layer.arrays else None

    def forward(self, *inputs: Tensor) -> Tensor:
        terms = [_fitted(x, shape_of(inputs[0])) for x in inputs]
        if self.training and (chance := self.layer.drop_connect):
            terms[0] = terms[0] * F.dropout(terms[0].new_ones(len(terms[0]), 1, 1, 1), chance)
        if self.weights is not None:
            shares = self._normalised(self.weights)[..., None, None]
            terms = [term * share for term, share in zip(terms, shares, strict=True)]
        return ACTIVATIONS[self.layer.activation](sum(terms[1:], terms[0]))

    def stored_tensors(self) -> dict[str, Tensor]:
        return {} if self.weights is None else {"weights": self.weights}

    def _normalised(self, weights: Tensor) -> Tensor:
        if self.layer.weights_normalization == "softmax":
            weights = (weights - weights.amax(0)).exp()
        else:
            weights = weights.clamp(min=0.001)
        return weights / (weights.sum(0) + 1e-4)


def _fitted(x: Tensor, shape: Shape) -> Tensor:
    """A shortcut's source in the previous layer's shape: cut where larger, 0 where smaller."""
    if x.shape[1] != shape.channels:
        x = F.pad(x, (0, 0, 0, 0, 0, shape.channels - x.shape[1]))
    stride = sampling_stride(shape_of(x), shape)
    if stride in (1, None):  # None is left for the sum to refuse
        return x
    if shape_of(x) > shape:
        return x[..., ::stride, ::stride]
    spread = x.new_zeros(len(x), *shape)
    spread[..., ::stride, ::stride] = x
    return spread


class Product(LayerModule[layers.Product]):
    def forward(self, previous: Tensor, earlier: Tensor) -> Tensor:
        return ACTIVATIONS[self.layer.activation](earlier * previous)
