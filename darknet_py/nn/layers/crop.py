"""[crop], with which Darknet's oldest classifiers augment inside the network."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Shape
from darknet_py.nn.module import DEFAULT_CONTEXT, LayerModule, PassContext, size_of


class Crop(LayerModule[layers.Crop]):
    """A random window, flip, turn and colour change in training; else the central window."""

    takes_context = True

    def noise_count(self, shape: Shape) -> int:
        return 8 + shape.channels  # four for the colour, four for the window, and the shifts

    def forward(self, x: Tensor, context: PassContext = DEFAULT_CONTEXT) -> Tensor:
        layer = self.layer
        if self.training:
            colour, window, shifts = self.noise(x, context).tensor_split([4, 8], 1)
            x = self._random_window(self._recoloured(x, colour), window)
        else:
            top, left = (x.shape[2] - layer.crop_height) // 2, (x.shape[3] - layer.crop_width) // 2
            x = x[..., top : top + layer.crop_height, left : left + layer.crop_width]
        x = x if layer.noadjust else 2 * x - 1
        if self.training and layer.shift:
            # Darknet draws one offset per colour for the whole mini-batch.
            grouped = shifts.unflatten(0, (context.mini_batches, -1))
            shifts = grouped[:, :1].expand_as(grouped).flatten(0, 1)
            x = x + (shifts[..., None, None] - 0.5) * layer.shift
        return x

    def _recoloured(self, x: Tensor, noise: Tensor) -> Tensor:
        """Scales saturation and brightness, without converting to HSV and back."""
        value = x.amax(1, keepdim=True)
        x = value + (x - value) * _random_factors(noise[:, :2], self.layer.saturation)
        return x * _random_factors(noise[:, 2:], self.layer.exposure)

    def _random_window(self, x: Tensor, noise: Tensor) -> Tensor:
        layer, (width, height) = self.layer, size_of(x)
        across, down, coin, turn = noise[..., None, None].unbind(1)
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


def _random_factors(noise: Tensor, limit: float) -> Tensor:
    """From (B, 2) noise, a factor for each image: 1 to `limit`, inverted half of the time."""
    share, coin = noise[..., None, None, None].unbind(1)
    factors = 1 + share * (limit - 1)
    return torch.where(coin > 0.5, 1 / factors, factors)
