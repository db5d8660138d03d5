"""[region] and [softmax] with `tree`. The formulas are those of `boxes/hierarchy.py`."""

import torch
from torch import Tensor

from darknet_py.boxes.hierarchy import Indices, path_products, sibling_softmax
from darknet_py.cfg import layers
from darknet_py.cfg.layers.heads import FIRST_CLASS
from darknet_py.nn.layers.heads import RegionHead
from darknet_py.nn.module import LayerModule


class _TorchFunctions:
    """A tree's functions for tensors."""

    def __init__(self) -> None:
        # Indices stay on the device, because a CUDA graph cannot record a copy from the host.
        self._on_device: dict[tuple[torch.device, tuple[int, ...], bytes], Tensor] = {}

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def concat(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, -1)

    def take(self, x: Tensor, indices: Indices) -> Tensor:
        key = x.device, indices.shape, indices.tobytes()
        if key not in self._on_device:
            self._on_device[key] = torch.tensor(indices, device=x.device)
        return x[..., self._on_device[key]]

    def flatten(self, x: Tensor) -> Tensor:
        return x.flatten(-2)


class TreeRegionHead(RegionHead):
    """YOLO9000's head. Its rows hold each class's own probability, multiplied down the tree."""

    layer: layers.TreeRegion

    def __init__(self, layer: layers.TreeRegion) -> None:
        super().__init__(layer)
        self._functions = _TorchFunctions()

    def activate_classes(self, classes: Tensor) -> Tensor:
        return sibling_softmax(self.layer.hierarchy, classes, self._functions)

    def scores(self, outputs: Tensor) -> Tensor:
        classes = path_products(self.layer.hierarchy, outputs[..., FIRST_CLASS:], self._functions)
        return torch.cat([super().scores(outputs)[..., :1], classes], -1)


class TreeSoftmax(LayerModule[layers.TreeSoftmax]):
    """[softmax] over each group of siblings in the flattened input."""

    def __init__(self, layer: layers.TreeSoftmax) -> None:
        super().__init__(layer)
        self._functions = _TorchFunctions()

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1).float() / self.layer.temperature
        return sibling_softmax(self.layer.hierarchy, flat, self._functions).view(x.shape)
