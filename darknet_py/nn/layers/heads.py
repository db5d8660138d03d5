"""From a head's raw tensor to boxes, for training and inference alike.

A slot is one anchor in one cell. Slots run by row, column and anchor, which is both Darknet's
order of detections and the order of a channels-last tensor in memory.
"""

from typing import TypeVar

import torch
from torch import Tensor

from darknet_py.cfg import layers
from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS
from darknet_py.media.images import Size
from darknet_py.nn.module import LayerModule, size_of

HeadT = TypeVar("HeadT", bound=layers.Head)


class HeadModule(LayerModule[HeadT]):
    """The base of the detection heads, which decode the previous layer's output."""

    anchors: Tensor  # (A, 2) width and height of this head's anchors

    def __init__(self, layer: HeadT) -> None:
        super().__init__(layer)
        # A mask past the anchors is refused where boxes are needed; the network still builds.
        sizes = dict(enumerate(layer.anchor_sizes))
        anchors = [sizes.get(anchor, (torch.nan,) * 2) for anchor in layer.own_anchors]
        self.register_buffer("anchors", torch.tensor(anchors), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        """The activated tensor that a later layer would read."""
        return self.from_slots(self.activate(self.to_slots(raw)), raw)

    def rows(self, raw: Tensor, size: Size) -> Tensor:
        """Every slot decoded: (B, slots, 5 + classes)."""
        outputs = self.activate(self.to_slots(raw.float()))
        return torch.cat([self.boxes(outputs, size_of(raw), size), self.scores(outputs)], -1)

    def to_slots(self, raw: Tensor) -> Tensor:
        """(B, A * K, H, W) as (B, slots, K): the box's channels, objectness, then classes."""
        return raw.permute(0, 2, 3, 1).reshape(len(raw), -1, self.layer.channels_per_anchor)

    def from_slots(self, slots: Tensor, like: Tensor) -> Tensor:
        """The inverse of `to_slots`, to the shape of `like`."""
        batch, channels, height, width = like.shape
        return slots.reshape(batch, height, width, channels).permute(0, 3, 1, 2)

    def activate(self, slots: Tensor) -> Tensor:
        """Raw (B, slots, K) to the centre in its cell, the unchanged size, and probabilities."""
        raise NotImplementedError

    def scores(self, outputs: Tensor) -> Tensor:
        """Objectness, and what it is multiplied by for each class's score."""
        return outputs[..., OBJECTNESS:]

    def boxes(self, outputs: Tensor, grid: Size, size: Size) -> Tensor:
        """Activated (B, slots, K) as (B, slots, 4) centres and sizes in fractions of the input."""
        x, y, w, h = outputs[..., :4].unflatten(1, (grid[1], grid[0], -1)).unbind(-1)
        columns, rows = (torch.arange(side, device=outputs.device) for side in grid)
        across, down = self.anchor_units(grid, size)
        parts = (
            (columns[:, None] + x) / grid[0],
            (rows[:, None, None] + y) / grid[1],
            self._growth(w) * self.anchors[:, 0] / across,
            self._growth(h) * self.anchors[:, 1] / down,
        )
        return torch.stack(parts, -1).flatten(1, 3)

    def anchor_units(self, grid: Size, size: Size) -> Size:
        """The input's width and height, in the unit that the anchors are given in."""
        return size

    def _growth(self, output: Tensor) -> Tensor:
        return output.exp()


class YoloHead(HeadModule[layers.Yolo]):
    """[yolo], the head of YOLOv3 and later."""

    def activate(self, slots: Tensor) -> Tensor:
        outputs = slots if self.layer.new_coords else slots.sigmoid()
        scale = self.layer.scale_x_y
        centre = outputs[..., :2] * scale - (scale - 1) / 2
        return torch.cat([centre, slots[..., 2:4], outputs[..., 4:]], -1)

    def _growth(self, output: Tensor) -> Tensor:
        return 4 * output * output if self.layer.new_coords else output.exp()


class GaussianHead(YoloHead):
    """[Gaussian_yolo]. Its raw tensor follows each of x, y, w and h with its uncertainty.

    The slots are reordered to have the box first and the four uncertainties next.
    """

    def to_slots(self, raw: Tensor) -> Tensor:
        return _transposed_start(super().to_slots(raw), 4, 2)

    def from_slots(self, slots: Tensor, like: Tensor) -> Tensor:
        return super().from_slots(_transposed_start(slots, 2, 4), like)

    def scores(self, outputs: Tensor) -> Tensor:
        certainty = 1 - outputs[..., 4:8].mean(-1, keepdim=True)
        return torch.cat([outputs[..., 8:9], outputs[..., 9:] * certainty], -1)

    def boxes(self, outputs: Tensor, grid: Size, size: Size) -> Tensor:
        point, sides = super().boxes(outputs, grid, size).chunk(2, -1)
        if self.layer.corner:
            point = point - self.layer.corner * sides
        return torch.cat([point, sides], -1)


def _transposed_start(slots: Tensor, rows: int, columns: int) -> Tensor:
    start = slots[..., :8].unflatten(-1, (rows, columns)).mT.flatten(-2)
    return torch.cat([start, slots[..., 8:]], -1)


class RegionHead(HeadModule[layers.Region]):
    """[region], YOLOv2's head. Its anchors are measured in cells, not in pixels."""

    def activate(self, slots: Tensor) -> Tensor:
        centre, sides, objectness, classes = slots.tensor_split([2, OBJECTNESS, FIRST_CLASS], -1)
        classes = self.activate_classes(classes)
        return torch.cat([centre.sigmoid(), sides, objectness.sigmoid(), classes], -1)

    def activate_classes(self, classes: Tensor) -> Tensor:
        return classes.softmax(-1) if self.layer.softmax else classes

    def scores(self, outputs: Tensor) -> Tensor:
        objectness = outputs[..., OBJECTNESS:FIRST_CLASS]
        if self.layer.classfix == -1:
            objectness = objectness * (objectness >= 0.5)
        return torch.cat([objectness, outputs[..., FIRST_CLASS:]], -1)

    def anchor_units(self, grid: Size, size: Size) -> Size:
        return grid
