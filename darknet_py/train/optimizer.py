"""Darknet's update, with its per-layer keys, on top of torch's SGD."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py.cfg.plan import Plan
from darknet_py.nn.compute import Compute
from darknet_py.nn.network import Network


class _Group(NamedTuple):
    rate_factor: float
    decays: bool
    first_update: int


def frozen_count(plan: Plan) -> int:
    """How many leading layers `stopbackward=1` freezes, batch-norm statistics included."""
    return max((layer.index for layer in plan.layers if layer.stopbackward == 1), default=0)


class Optimizer:
    def __init__(self, network: Network, compute: Compute) -> None:
        plan = network.plan
        self._net = plan.net
        statistics_only = [layer.index + 1 for layer in plan.layers if layer.train_only_bn]
        first_trained = max([frozen_count(plan), *statistics_only])
        network.layers[:first_trained].requires_grad_(False)

        groups: dict[_Group, list[Tensor]] = defaultdict(list)
        self._clipped: list[tuple[Tensor, float, int]] = []
        for module in network.layer_modules:
            layer = module.layer
            first_update = max(layer.dont_update + 1, layer.burnin_update * plan.net.burn_in)
            for name, tensor in module.stored_tensors().items():
                if tensor.requires_grad:
                    groups[_Group(layer.learning_rate, name == "kernel", first_update)].append(
                        tensor
                    )
                    if name == "kernel" and layer.clip:
                        self._clipped.append((tensor, layer.clip, first_update))

        self._groups = list(groups)
        tensors = [tensor for members in groups.values() for tensor in members]
        self._gradients = _share_one_gradient_buffer(tensors, compute.device)
        fused = compute.device.type in ("cpu", "cuda")
        parameters = [{"params": members} for members in groups.values()] or [{"params": []}]
        self._sgd = torch.optim.SGD(parameters, fused=fused, foreach=not fused)
        for tensor in tensors:
            self._sgd.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)
        self._scaler = torch.amp.GradScaler(
            compute.device.type,
            init_scale=2**10,
            enabled=compute.dtype == torch.float16 and bool(tensors),
        )
        # The scaler cannot step before its first use, and stopbackward may cut off every head.
        self._scaler.scale(self._gradients.new_ones(()))

    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None:
        """Add one mini-batch's gradients to those of the iteration."""
        if outputs:
            torch.autograd.backward(outputs, list(self._scaler.scale(gradients)))

    @torch.no_grad()
    def step(self, iteration: int, rate: float) -> None:
        for group, settings in zip(self._groups, self._sgd.param_groups, strict=False):
            updates = iteration >= group.first_update
            settings["lr"] = rate * group.rate_factor * updates
            settings["weight_decay"] = self._net.decay * (group.decays and updates)
            # While updates are held back Darknet piles the gradients up, and then applies them all.
            settings["momentum"] = self._net.momentum if iteration > group.first_update else 1.0
        self._scaler.unscale_(self._sgd)
        self._gradients.nan_to_num_(0, 0, 0)
        self._scaler.step(self._sgd)
        self._scaler.update()
        self._gradients.zero_()
        for kernel, limit, first_update in self._clipped:
            if iteration >= first_update:
                kernel.clamp_(-limit, limit)


def _share_one_gradient_buffer(tensors: list[Tensor], device: torch.device) -> Tensor:
    """One buffer is cleaned and cleared in one operation, and layers without a gradient decay."""
    # Fused kernels take their fast path only on aligned addresses.
    lengths = [-(-tensor.numel() // 64) * 64 for tensor in tensors]
    buffer = torch.zeros(sum(lengths), device=device)
    for tensor, part in zip(tensors, buffer.split(lengths), strict=True):
        tensor.grad = part.as_strided(tensor.shape, tensor.stride())
    return buffer
