"""[detection], the head of YOLOv1."""

import torch
from torch import Tensor

from darknet_py.cfg import layers
from darknet_py.cfg.layers.heads import OBJECTNESS
from darknet_py.media.images import Size
from darknet_py.nn.layers.heads import HeadModule


class DetectionHead(HeadModule[layers.Detection]):
    """Decodes a flat input. Only the classes may have an activation."""

    slot_order: Tensor

    def __init__(self, layer: layers.Detection) -> None:
        super().__init__(layer)
        self.register_buffer("slot_order", torch.tensor(layer.slot_order), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        layer = self.layer
        if not layer.softmax:
            return raw
        classes, rest = raw.flatten(1).tensor_split([layer.side**2 * layer.classes], 1)
        classes = classes.unflatten(1, (-1, layer.classes)).softmax(-1).flatten(1)
        return torch.cat([classes, rest], 1).view(raw.shape)

    def rows(self, raw: Tensor, size: Size) -> Tensor:
        layer, slots = self.layer, self(raw.float()).flatten(1)[:, self.slot_order]
        offsets, sides, scores = slots.tensor_split([2, OBJECTNESS], -1)
        cells = torch.arange(layer.slot_count, device=raw.device) // layer.num
        corners = torch.stack([cells % layer.side, cells // layer.side], -1)
        sides = sides.square() if layer.sqrt else sides
        return torch.cat([(corners + offsets) / layer.side, sides, scores], -1)
