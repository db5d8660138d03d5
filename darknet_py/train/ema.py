"""`ema_alpha`: an average of the weights, in Darknet's manner or in YOLOv5's."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from darknet_py.nn.device.compute import copy_to_host
from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.network import Network
from darknet_py.weights.format import LayerArrays, Weights

# Darknet does not average batch norm's statistics, and gives them this long to follow.
_SETTLING_ITERATIONS = 1000
_RAMP_ITERATIONS = 2000  # over which YOLOv5's inertia builds up


class MovingAverage:
    """Keeps an exponential moving average of the network's tensors, if the cfg asks for one."""

    def __init__(self, network: Network) -> None:
        self._net = network.plan.net
        self.is_the_result = bool(self._net.ema_alpha) and self._net.ema_kind == "yolov5"
        self._live = self._averaged_tensors(network) if self._net.ema_alpha else {}
        self.tensors: dict[str, Tensor] = {}  # empty until it starts

    def start(self) -> None:
        self.tensors = {name: tensor.detach().clone() for name, tensor in self._live.items()}

    @torch.no_grad()
    def update(self, before: int, iteration: int) -> None:
        """Call after the step from iteration `before`."""
        net, inertia = self._net, self._net.ema_alpha
        end = net.max_batches - _SETTLING_ITERATIONS
        if not self._live:
            return
        if self.is_the_result:
            inertia *= 1 - math.exp(-iteration / _RAMP_ITERATIONS)
        elif iteration < net.max_batches // 2 or before >= end:
            return
        live, averages = list(self._live.values()), list(self.tensors.values())
        if not averages:
            self.start()
        elif iteration >= end and not self.is_the_result:
            torch._foreach_copy_(live, averages)
        else:
            torch._foreach_lerp_(averages, live, 1 - inertia ** (iteration - before))

    def applied_to(self, weights: Weights) -> Weights | None:
        """`weights` with the averages in place of the live values, or None before it starts."""
        if not self.tensors:
            return None
        averages = copy_to_host(self.tensors)
        layers: dict[int, LayerArrays] = {
            index: {name: averages.get(f"average/{index}/{name}", x) for name, x in own.items()}
            for index, own in weights.layers.items()
        }
        return replace(weights, layers=layers)

    def _averaged_tensors(self, network: Network) -> dict[str, Tensor]:
        return {
            f"average/{module.layer.index}/{name}": tensor
            for module in network.layer_modules
            for name, tensor in module.stored_tensors().items()
            if self.is_the_result
            or (isinstance(module, Convolution) and name not in ("mean", "variance"))
        }
