"""`ema_alpha`: an average of the convolutions' weights, which takes over near the end of a run."""

import copy
from pathlib import Path

import torch
from torch import Tensor

from darknet_py.nn.network import Network
from darknet_py.nn.weighted import Convolution

# Batch-norm statistics are not averaged, and get this many iterations to follow.
_SETTLING_ITERATIONS = 1000


class MovingAverage:
    def __init__(self, network: Network) -> None:
        self._network = network
        net = network.plan.net
        self._alpha = net.ema_alpha
        self._iterations = range(net.max_batches // 2, net.max_batches - _SETTLING_ITERATIONS + 1)
        self._averages: list[Tensor] = []

    @property
    def has_started(self) -> bool:
        return bool(self._averages)

    @torch.no_grad()
    def update(self, iteration: int) -> None:
        """Call after that iteration's step."""
        if not self._alpha or iteration not in self._iterations:
            return
        live = _averaged_tensors(self._network)
        if not self._averages:
            self._averages = [tensor.clone() for tensor in live]
        elif iteration == self._iterations[-1]:
            torch._foreach_copy_(live, self._averages)
        else:
            torch._foreach_lerp_(self._averages, live, 1 - self._alpha)

    @torch.no_grad()
    def save_weights(self, path: Path) -> None:
        averaged = copy.deepcopy(self._network)
        torch._foreach_copy_(_averaged_tensors(averaged), self._averages)
        averaged.save_weights(path)


def _averaged_tensors(network: Network) -> list[Tensor]:
    return [
        tensor
        for module in network.layer_modules
        if isinstance(module, Convolution)
        for name, tensor in module.stored_tensors().items()
        if name not in ("mean", "variance")
    ]
