"""[frn]: filter response normalisation (Singh and Krishnan, arXiv 1911.09737)."""

import torch
from torch import Tensor, nn

from darknet_py.cfg.layers.frn import FIRST_EPSILON, Frn
from darknet_py.nn.module import LayerModule


class FilterResponseNorm(LayerModule[Frn]):
    """Divides each channel of each image by its root mean square. Learnt values then scale it,
    shift it and bound it from below. No image affects another, so any mini-batch size will do."""

    def __init__(self, layer: Frn) -> None:
        super().__init__(layer)
        channels = layer.previous.channels
        self.scale = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.threshold = nn.Parameter(torch.zeros(channels))
        self.log_epsilon = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.to(torch.promote_types(x.dtype, torch.float32))  # squares overflow in fp16
        epsilon = FIRST_EPSILON * self.log_epsilon.exp()
        inverse_root = (wide.square().mean((2, 3), keepdim=True) + epsilon).rsqrt()
        y = torch.addcmul(self.bias[:, None, None], wide, inverse_root * self.scale[:, None, None])
        return torch.maximum(y, self.threshold[:, None, None]).to(x.dtype)

    def stored_tensors(self) -> dict[str, Tensor]:
        return dict(self.named_parameters())
