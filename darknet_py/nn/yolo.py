"""[yolo]: from a raw head tensor to boxes, for training and inference alike.

A slot is one anchor in one cell. Slots run by row, column and anchor, which is both Darknet's
order of detections and the order of a channels-last tensor in memory.
"""

import torch
from torch import Tensor

from darknet_py.cfg.yolo import OBJECTNESS, Yolo
from darknet_py.nn.module import LayerModule


class YoloHead(LayerModule[Yolo]):
    anchors: Tensor  # (A, 2) width and height of this head's anchors, in input pixels

    def __init__(self, layer: Yolo) -> None:
        super().__init__(layer)
        # A mask past the anchors is refused where boxes are needed; the network still builds.
        sizes = dict(enumerate(layer.anchor_sizes))
        anchors = torch.tensor([sizes.get(anchor, (torch.nan,) * 2) for anchor in layer.mask])
        self.register_buffer("anchors", anchors, persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        """The activated tensor that a later layer would read."""
        return self.from_slots(self.activate(self.to_slots(raw)), raw)

    def to_slots(self, raw: Tensor) -> Tensor:
        """(B, A * (5 + classes), H, W) as (B, slots, 5 + classes)."""
        return raw.permute(0, 2, 3, 1).reshape(len(raw), -1, self.layer.channels_per_anchor)

    def from_slots(self, slots: Tensor, like: Tensor) -> Tensor:
        batch, channels, height, width = like.shape
        return slots.reshape(batch, height, width, channels).permute(0, 3, 1, 2)

    def activate(self, slots: Tensor) -> Tensor:
        """Rows of: centre within the cell, size as it came, objectness, class probabilities."""
        outputs = slots if self.layer.new_coords else slots.sigmoid()
        scale = self.layer.scale_x_y
        centre = outputs[..., :2] * scale - (scale - 1) / 2
        return torch.cat([centre, slots[..., 2:OBJECTNESS], outputs[..., OBJECTNESS:]], -1)

    def boxes(self, outputs: Tensor, grid: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """Activated (B, slots, ...) as (B, slots, 4) centres and sizes in fractions of the input.

        `grid` and `size` are the (width, height) of the head and of the network's input.
        """
        x, y, w, h = outputs[..., :OBJECTNESS].unflatten(1, (grid[1], grid[0], -1)).unbind(-1)
        w, h = (4 * t * t if self.layer.new_coords else t.exp() for t in (w, h))
        columns, rows = (torch.arange(side, device=outputs.device) for side in grid)
        parts = (
            (columns[:, None] + x) / grid[0],
            (rows[:, None, None] + y) / grid[1],
            w * self.anchors[:, 0] / size[0],
            h * self.anchors[:, 1] / size[1],
        )
        return torch.stack(parts, -1).flatten(1, 3)


def size_of(images: Tensor) -> tuple[int, int]:
    """The width and height of a (B, C, H, W) tensor."""
    return images.shape[3], images.shape[2]
