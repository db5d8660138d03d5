"""[dropout]: of values, of whole channels, or of blocks (Ghiasi et al., arXiv 1810.12890)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.nn.module import LayerModule, size_of

_FULL_STRENGTH_FROM = 0.85  # of the run
_USUAL_SIDE = 7


class Dropout(LayerModule[layers.Dropout]):
    _ramp = 1.0

    def begin_iteration(self, progress: float, mini_batches: int) -> None:
        self._ramp = min(1, progress / _FULL_STRENGTH_FROM)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.layer.dropblock:
            return self._without_blocks(x)
        drop = F.dropout2d if self.layer.spatial else F.dropout
        return drop(x, self.layer.probability, self.training)

    def _without_blocks(self, x: Tensor) -> Tensor:
        layer, (width, height) = self.layer, size_of(x)
        shortest = min(width, height)
        final_side = layer.dropblock_size_abs or layer.dropblock_size_rel * shortest or _USUAL_SIDE
        side = min(max(1, int(self._ramp * final_side)), shortest)
        # Every cell may seed a block, but Darknet drops at most one in each channel.
        chance = 1 - (1 - self._ramp * layer.probability / side**2) ** (width * height)
        coin, across, down = torch.rand(3, len(x), 1, 1, x.shape[1], device=x.device)

        def band(length: int, share: Tensor) -> Tensor:
            start = (share * length).floor().clamp(max=length - side)
            cells = torch.arange(length, device=x.device)[:, None]
            return (start <= cells) & (cells < start + side)

        fires = coin < chance
        kept = ~(fires & band(width, across) & band(height, down).transpose(1, 2))
        dropped_share = fires.float().mean(3, keepdim=True) * side**2 / (width * height)
        return x * kept.permute(0, 3, 1, 2) / (1 - dropped_share).clamp(min=1e-3).to(x.dtype)
