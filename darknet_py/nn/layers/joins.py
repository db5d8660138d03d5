"""Layers that combine the outputs of several others."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Shape
from darknet_py.cfg.layers.joins import sampling_stride
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.nn.layers.dropout import dropped
from darknet_py.nn.module import DEFAULT_CONTEXT, LayerModule, PassContext, shape_of


class Route(LayerModule[layers.Route]):
    """[route]: concatenates its sources' channels, or one group of each one's channels."""

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.layer.groups > 1:
            inputs = tuple(map(self._group, inputs))
        return torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]

    def _group(self, x: Tensor) -> Tensor:
        width = x.shape[1] // self.layer.groups
        if x.is_mps:  # where tensors are channels-first
            return x.narrow(1, self.layer.group_id * width, width)
        # Sliced as (B, H, W, C), or the gradient would come back channels-first, which is slow.
        return (
            x.permute(0, 2, 3, 1).narrow(3, self.layer.group_id * width, width).permute(0, 3, 1, 2)
        )


class Shortcut(LayerModule[layers.Shortcut]):
    """[shortcut]: adds earlier outputs to the previous one, with learnt weights if asked."""

    takes_context = True

    def __init__(self, layer: layers.Shortcut) -> None:
        super().__init__(layer)
        self.weights = nn.Parameter(torch.ones(layer.arrays["weights"])) if layer.arrays else None

    def noise_count(self, shape: Shape) -> int:
        return 1 if self.layer.drop_connect else 0

    def forward(self, *inputs: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        terms = [_fitted(x, shape_of(inputs[0])) for x in inputs]
        if self.training and (chance := self.layer.drop_connect):
            terms[0] = dropped(terms[0], self.noise(terms[0], context)[..., None, None], chance)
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
    if stride in (1, None):  # None means that they cannot fit, and the sum will raise
        return x
    if shape_of(x) > shape:
        return x[..., ::stride, ::stride]
    spread = x.new_zeros(len(x), *shape)
    spread[..., ::stride, ::stride] = x
    return spread


class Product(LayerModule[layers.Product]):
    """[sam] and [scale_channels]: multiplies an earlier output by the previous one."""

    def forward(self, previous: Tensor, earlier: Tensor) -> Tensor:
        return ACTIVATIONS[self.layer.activation](earlier * previous)
