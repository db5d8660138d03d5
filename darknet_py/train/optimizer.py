"""Darknet's update, with its per-layer keys, on top of torch's SGD and Adam."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py.cfg.layers import Convolutional
from darknet_py.nn.compute import Compute
from darknet_py.nn.network import Network


class _Group(NamedTuple):
    is_adam: bool
    rate_factor: float
    decays: bool
    first_update: int


class Optimizer:
    def __init__(self, network: Network, compute: Compute) -> None:
        plan = network.plan
        self._net = plan.net
        statistics_only = [layer.index + 1 for layer in plan.layers if layer.train_only_bn]
        first_trained = max([plan.frozen_count, *statistics_only])
        network.layers[:first_trained].requires_grad_(False)

        groups: dict[_Group, list[Tensor]] = defaultdict(list)
        states: dict[Tensor, dict[str, Tensor]] = {}
        self._clipped: list[tuple[Tensor, float, int]] = []
        self.tensors: dict[str, Tensor] = {}  # the optimiser's own memory, by name
        for module in network.layer_modules:
            layer = module.layer
            first_update = max(layer.dont_update + 1, layer.burnin_update * plan.net.burn_in)
            # Darknet's Adam serves convolutions only, and decays their biases and scales too.
            is_adam = plan.net.adam and isinstance(layer, Convolutional)
            for name, tensor in module.stored_tensors().items():
                if not tensor.requires_grad:
                    continue
                decays = is_adam or name == "kernel"
                groups[_Group(is_adam, layer.learning_rate, decays, first_update)].append(tensor)
                states[tensor] = _blank_state(tensor, is_adam)
                self.tensors |= {f"{k}/{layer.index}/{name}": x for k, x in states[tensor].items()}
                if name == "kernel" and layer.clip:
                    self._clipped.append((tensor, layer.clip, first_update))

        self.gradients = _share_one_gradient_buffer(list(states), compute.device)
        fused = compute.device.type in ("cpu", "cuda")
        self._optimizers: list[torch.optim.Optimizer] = []
        for is_adam, kind in ((False, torch.optim.SGD), (True, torch.optim.Adam)):
            if own := [group for group in groups if group.is_adam == is_adam]:
                parameters = [{"params": groups[group], "group": group} for group in own]
                self._optimizers.append(kind(parameters, fused=fused, foreach=not fused))
                self._optimizers[-1].state.update({x: states[x] for g in own for x in groups[g]})
        is_scaled = compute.dtype == torch.float16 and bool(states)
        self._scaler = torch.amp.GradScaler(compute.device.type, 2.0**10, enabled=is_scaled)
        # The scaler cannot step before its first use, and stopbackward may cut off every head.
        self._scaler.scale(self.gradients.new_ones(()))
        if is_scaled:
            self.tensors |= {
                name: vars(self._scaler)[f"_{name}"] for name in ("scale", "growth_tracker")
            }

    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None:
        """Add one mini-batch's gradients to those of the iteration."""
        if outputs:
            torch.autograd.backward(outputs, list(self._scaler.scale(gradients)))

    @torch.no_grad()
    def step(self, iteration: int, rate: float) -> None:
        if (scale := self.tensors.get("scale")) is not None:
            # The scaler skips a step that overflows, but must not skip every one from now on.
            self.gradients.masked_fill_((scale <= 1) & ~self.gradients.isfinite(), 0)
        for optimizer in self._optimizers:
            for settings in optimizer.param_groups:
                settings.update(self._settings(settings["group"], iteration, rate))
            self._scaler.unscale_(optimizer)
        self.gradients.nan_to_num_(0, 0, 0)
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        self.gradients.zero_()
        for kernel, limit, first_update in self._clipped:
            if iteration >= first_update:
                kernel.clamp_(-limit, limit)

    def _settings(self, group: _Group, iteration: int, rate: float) -> dict[str, object]:
        net, updates = self._net, iteration >= group.first_update
        shared = {
            "lr": rate * group.rate_factor * updates,
            "weight_decay": net.decay * (group.decays and updates),
        }
        if group.is_adam:
            # Darknet's works on the sum over the images, and ours on their mean.
            return {**shared, "betas": (net.b1, net.b2), "eps": net.eps / net.images_per_iteration}
        # While updates are held back Darknet piles the gradients up, and then applies them all.
        is_piling = 1 < group.first_update >= iteration
        return {
            **shared,
            "momentum": 1.0 if is_piling else net.momentum,
            "nesterov": net.nesterov and not is_piling,
        }


def _blank_state(tensor: Tensor, is_adam: bool) -> dict[str, Tensor]:
    if not is_adam:
        return {"momentum_buffer": torch.zeros_like(tensor)}
    step = torch.zeros((), device=tensor.device if tensor.is_cuda else "cpu")
    return {
        "step": step,
        "exp_avg": torch.zeros_like(tensor),
        "exp_avg_sq": torch.zeros_like(tensor),
    }


def _share_one_gradient_buffer(tensors: list[Tensor], device: torch.device) -> Tensor:
    """One buffer is cleaned and cleared in one operation, and layers without a gradient decay."""
    # Fused kernels take their fast path only on aligned addresses.
    lengths = [-(-tensor.numel() // 64) * 64 for tensor in tensors]
    buffer = torch.zeros(sum(lengths), device=device)
    for tensor, part in zip(tensors, buffer.split(lengths), strict=True):
        tensor.grad = part.as_strided(tensor.shape, tensor.stride())
    return buffer
