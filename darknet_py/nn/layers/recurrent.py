"""[crnn] and [conv_lstm]. The formulas are those of `cfg/layers/recurrent.py`."""

from typing import cast

import torch
from torch import Tensor, nn

from darknet_py.cfg import layers
from darknet_py.cfg.keys import Activation
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.module import DEFAULT_CONTEXT, LayerModule, PassContext


class Recurrent(LayerModule[layers.Recurrent]):
    """A recurrent layer. Its state is in the pass's context, so that threads can share it."""

    takes_context = True

    def __init__(self, layer: layers.Recurrent) -> None:
        super().__init__(layer)
        self.parts = nn.ModuleDict({name: Convolution(x) for name, x in layer.convolutions.items()})

    def forward(self, x: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        layer, states = self.layer, {} if context.state is None else context.state
        if layer.index not in states:
            states[layer.index] = x.new_zeros(len(x), layer.state_shape.channels, *x.shape[2:])
        output, states[layer.index] = layer.advance(x, states[layer.index], self)
        return output

    def convolve(self, name: str, x: Tensor) -> Tensor:
        return self.parts[name](x)

    def activate(self, name: Activation, x: Tensor) -> Tensor:
        return ACTIVATIONS[name](x)

    def concat(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def stored_tensors(self) -> dict[str, Tensor]:
        return {
            f"{part}.{name}": tensor
            for part, module in self.parts.items()
            for name, tensor in cast(Convolution, module).stored_tensors().items()
        }
