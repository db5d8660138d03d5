"""[crop], with which Darknet's oldest classifiers augment inside the network."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.nn.module import LayerModule, size_of


class Crop(LayerModule[layers.Crop]):
    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        if self.training:
            x = self._random_window(self._recoloured(x))
        else:
            top, left = (x.shape[2] - layer.crop_height) // 2, (x.shape[3] - layer.crop_width) // 2
            x = x[..., top : top + layer.crop_height, left : left + layer.crop_width]
        x = x if layer.noadjust else 2 * x - 1
        if self.training and layer.shift:
            # Darknet draws one offset per colour for the whole mini-batch.
            x = x + (torch.rand_like(x[:1, :, :1, :1]) - 0.5) * layer.shift
        return x

    def _recoloured(self, x: Tensor) -> Tensor:
        """Scaling S and V of HSV, written in RGB."""
        value = x.amax(1, keepdim=True)
        x = value + (x - value) * _random_factors(x, self.layer.saturation)
        return x * _random_factors(x, self.layer.exposure)

    def _random_window(self, x: Tensor) -> Tensor:
        layer, (width, height) = self.layer, size_of(x)
        across, down, coin, turn = torch.rand(4, len(x), 1, 1, device=x.device)
        columns = torch.arange(layer.crop_width, device=x.device)
        rows = torch.arange(layer.crop_height, device=x.device)[:, None]
        columns = columns + across * (width - layer.crop_width)
        if layer.flip:
            columns = torch.where(coin > 0.5, width - 1 - columns, columns)
        dx, dy = columns - width / 2, rows + down * (height - layer.crop_height) - height / 2
        angle = (2 * turn - 1) * math.radians(layer.angle)
        dx, dy = angle.cos() * dx - angle.sin() * dy, angle.sin() * dx + angle.cos() * dy
        grid = torch.stack([(2 * dx + 1) / width, (2 * dy + 1) / height], -1)
        return F.grid_sample(x, grid.to(x.dtype), align_corners=False)


def _random_factors(images: Tensor, limit: float) -> Tensor:
    """One for each image: between 1 and `limit`, and inverted half of the time."""
    share, coin = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    factors = 1 + share * (limit - 1)
    return torch.where(coin > 0.5, 1 / factors, factors)
