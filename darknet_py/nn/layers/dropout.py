"""[dropout]: of values, of whole channels, or of blocks (Ghiasi et al., arXiv 1810.12890)."""

from math import prod

import torch
from torch import Tensor

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Shape
from darknet_py.nn.module import DEFAULT_CONTEXT, LayerModule, PassContext, size_of

_FULL_STRENGTH_FROM = 0.85  # of the run
_USUAL_SIDE = 7


class Dropout(LayerModule[layers.Dropout]):
    """Zeroes random parts of its input in training, and scales the rest up to make up for them."""

    takes_context = True
    ramp: Tensor  # DropBlock's strength. It is a tensor, so that a CUDA graph sees it change

    def __init__(self, layer: layers.Dropout) -> None:
        super().__init__(layer)
        self.register_buffer("ramp", torch.ones(()), persistent=False)

    def begin_iteration(self, progress: float, mini_batches: int) -> None:
        if self.layer.dropblock:
            self.ramp.fill_(min(1, progress / _FULL_STRENGTH_FROM))

    def noise_count(self, shape: Shape) -> int:
        if self.layer.dropblock:
            return 3 * shape.channels
        return shape.channels if self.layer.spatial else prod(shape)

    def forward(self, x: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        if not self.training:
            return x
        noise = self.noise(x, context)
        if self.layer.dropblock:
            return self._without_blocks(x, noise)
        cells = (1, 1) if self.layer.spatial else x.shape[2:]
        return dropped(
            x, noise.unflatten(1, (*cells, -1)).permute(0, 3, 1, 2), self.layer.probability
        )

    def _without_blocks(self, x: Tensor, noise: Tensor) -> Tensor:
        layer, (width, height) = self.layer, size_of(x)
        shortest = min(width, height)
        final_side = layer.dropblock_size_abs or layer.dropblock_size_rel * shortest or _USUAL_SIDE
        side = (self.ramp * final_side).floor().clamp(1, shortest)
        # Every cell may seed a block, but Darknet drops at most one in each channel.
        chance_in_a_cell = self.ramp * layer.probability / side**2
        chance = -torch.expm1(width * height * torch.log1p(-chance_in_a_cell))
        coin, across, down = noise.unflatten(1, (3, 1, 1, -1)).unbind(1)  # each (B, 1, 1, C)

        def band(length: int, share: Tensor) -> Tensor:
            start, last = (share * length).floor(), length - side
            # Darknet moves a block that overhangs the far edge over to the near one.
            start = torch.minimum(torch.where(start > last, start - last, start), last)
            cells = torch.arange(length, device=x.device)[:, None]
            return (start <= cells) & (cells < start + side)

        fires = coin < chance
        kept = ~(fires & band(width, across) & band(height, down).transpose(1, 2))
        dropped_share = fires.float().mean(3, keepdim=True) * side**2 / (width * height)
        return x * kept.permute(0, 3, 1, 2) / (1 - dropped_share).clamp(min=1e-3).to(x.dtype)


def dropped(x: Tensor, noise: Tensor, probability: float) -> Tensor:
    """Dropout with given uniform `noise`, which broadcasts to `x`."""
    return x * (noise >= probability) * (1 / (1 - probability) if probability < 1 else 0)
