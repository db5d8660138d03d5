"""The convolutions' kernels in 16 bits, for mixed precision."""

import torch
from torch import Tensor

from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.network import Network


class KernelCast:
    """Holds 16-bit copies, which all of an iteration's passes share. In fp32 there are none.

    Autocast would convert every kernel and its gradient again in every pass. The copies never move
    in memory, so a CUDA graph can read them.
    """

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        kernels: dict[int, Tensor] = {
            module.layer.index: module.conv.weight
            for module in network.layers
            if isinstance(module, Convolution) and dtype != torch.float32
        }
        self.copies = {
            kernel: torch.empty_like(kernel, dtype=dtype, requires_grad=kernel.requires_grad)
            for kernel in kernels.values()
        }
        self.by_layer = {index: self.copies[kernel] for index, kernel in kernels.items()}

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring the copies up to date."""
        if self.copies:
            torch._foreach_copy_(list(self.copies.values()), list(self.copies))
