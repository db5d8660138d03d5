"""The convolutions' kernels in 16 bits, for mixed precision."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.network import Network


class KernelCast:
    """Maps each fp32 kernel to its 16-bit form. In fp32 training its mappings are empty."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._kernels: dict[int, Tensor] = {
            module.layer.index: module.conv.weight
            for module in network.layers
            if isinstance(module, Convolution) and dtype != torch.float32
        }

    def convert(self) -> dict[Tensor, Tensor]:
        """New copies, for one pass. The pass takes its gradients with respect to these."""
        return {
            kernel: kernel.detach().to(self._dtype).requires_grad_(kernel.requires_grad)
            for kernel in dict.fromkeys(self._kernels.values())
        }

    @cached_property
    def copies(self) -> dict[Tensor, Tensor]:
        """Lasting copies, which all of an iteration's passes share. They never move in memory."""
        return self.convert()

    def refresh(self) -> None:
        """Bring `copies` up to date."""
        if copies := self.copies:
            with torch.no_grad():
                torch._foreach_copy_(list(copies.values()), list(copies))

    def by_layer(self, copies: Mapping[Tensor, Tensor]) -> dict[int, Tensor]:
        return {index: copies[kernel] for index, kernel in self._kernels.items()}
