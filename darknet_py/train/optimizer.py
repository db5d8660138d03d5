"""Darknet's update, with its per-layer keys, on top of torch's SGD and Adam, and Muon."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from darknet_py.cfg.layers import Convolutional
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.network import Network
from darknet_py.train import muon
from darknet_py.train.checkpoint.state import Arrays

_GROWTH_INTERVAL = 2000  # torch's: the steps without an overflow after which the loss scale doubles

_Method = Literal["sgd", "adam", "muon"]


class _Group(NamedTuple):
    """What the parameters of one of torch's parameter groups have in common."""

    method: _Method
    rate_factor: float
    decays: bool
    first_update: int


class Optimizer:
    """Owns the gradient buffer and the momentum, and in fp16 the loss scale."""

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
            is_muon = plan.net.muon and isinstance(module, Convolution) and module.norm
            for name, tensor in module.stored_tensors().items():
                if not tensor.requires_grad:
                    continue
                decays = is_adam or name.endswith("kernel")
                method: _Method = "adam" if is_adam else "sgd"
                method = "muon" if is_muon and name == "kernel" else method
                groups[_Group(method, layer.learning_rate, decays, first_update)].append(tensor)
                states[tensor] = _blank_state(tensor, method)
                self.tensors |= {f"{k}/{layer.index}/{name}": x for k, x in states[tensor].items()}
                if name.endswith("kernel") and layer.clip:
                    self._clipped.append((tensor, layer.clip, first_update))

        self.gradients = _share_one_gradient_buffer(list(states), compute.device)
        self._optimizers: list[torch.optim.Optimizer] = []
        for method in dict.fromkeys(group.method for group in groups):
            own = [group for group in groups if group.method == method]
            parameters = [{"params": groups[group], "group": group} for group in own]
            self._optimizers.append(_optimizer(method, parameters, compute.device))
            self._optimizers[-1].state.update({x: states[x] for g in own for x in groups[g]})
        is_scaled = compute.dtype == torch.float16 and bool(states)
        self._scaler = torch.amp.GradScaler(compute.device.type, 2.0**10, enabled=is_scaled)
        # What gradients must be multiplied by. It stays at one address, for CUDA graphs to read.
        self.loss_scale = self.gradients.new_ones(())
        self._read_loss_scale()

    @torch.no_grad()
    def add_gradients(
        self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]
    ) -> None:
        """Add one pass's gradients to those of the iteration."""
        by_dtype: dict[torch.dtype, tuple[list[Any], list[Tensor]]] = defaultdict(lambda: ([], []))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                by_dtype[gradient.dtype][0].append(parameter.grad)
                by_dtype[gradient.dtype][1].append(gradient)
        for totals, own in by_dtype.values():
            torch._foreach_add_(totals, own)

    @contextmanager
    def scaled_by(self, factor: float) -> Iterator[None]:
        """Multiplies the loss scale, and so the gradients that are computed, for a while."""
        before = self.loss_scale.clone()
        self.loss_scale *= factor
        try:
            yield
        finally:
            self.loss_scale.copy_(before)

    def let_loss_scale_grow(self, grows: bool) -> None:
        """Outside fp16 no overflow would ever lower it again."""
        self._scaler.set_growth_interval(_GROWTH_INTERVAL if grows else 2**31 - 1)

    def layers_without_state(self, arrays: Arrays) -> set[str]:
        """The numbers of those that the saved run had frozen, or trained by another method."""
        return {name.split("/")[1] for name in self.tensors if name not in arrays}

    def scaler_state(self) -> Arrays:
        """The scaler's `state_dict`, which is empty unless training is in fp16."""
        return {key.lstrip("_"): np.array(x) for key, x in self._scaler.state_dict().items()}

    def restore_scaler(self, arrays: Arrays) -> None:
        if state := self._scaler.state_dict():
            saved = {
                key: arrays[name].item() for key in state if (name := key.lstrip("_")) in arrays
            }
            self._scaler.load_state_dict(state | saved)
            self._read_loss_scale()

    @torch.no_grad()
    def step(self, iteration: int, rate: float) -> None:
        """Update the weights from the gradient buffer, and clear it."""
        if self._scaler.is_enabled():
            # The scaler skips a step that overflows, but must not skip every one from now on.
            self.gradients.masked_fill_((self.loss_scale <= 1) & ~self.gradients.isfinite(), 0)
        for optimizer in self._optimizers:
            for settings in optimizer.param_groups:
                settings.update(self._settings(settings["group"], iteration, rate))
            self._scaler.unscale_(optimizer)
        self.gradients.nan_to_num_(0, 0, 0)
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        self._read_loss_scale()
        self.gradients.zero_()
        for kernel, limit, first_update in self._clipped:
            if iteration >= first_update:
                kernel.clamp_(-limit, limit)

    def _read_loss_scale(self) -> None:
        if self._scaler.is_enabled():
            self.loss_scale.copy_(self._scaler.scale(torch.ones_like(self.loss_scale)))

    def _settings(self, group: _Group, iteration: int, rate: float) -> dict[str, object]:
        net, updates = self._net, iteration >= group.first_update
        # Darknet multiplies the gradient by the cfg's loss_scale and divides the rate by it. That
        # cancels in SGD. Adam ignores the gradient's scale, so there the rate really falls.
        scale = net.loss_scale if group.method == "adam" else 1
        rate *= net.muon if group.method == "muon" else 1
        shared = {
            "lr": rate * group.rate_factor * updates / scale,
            "weight_decay": net.decay * (group.decays and updates) / scale,
        }
        if group.method == "muon":
            return {**shared, "momentum": net.momentum}
        if group.method == "adam":
            # Darknet's Adam works on the sum over the images, and ours on their mean.
            eps = net.eps / net.images_per_iteration / scale
            return {**shared, "betas": (net.b1, net.b2), "eps": eps}
        # While updates are held back Darknet piles the gradients up, and then applies them all.
        is_piling = 1 < group.first_update >= iteration
        return {
            **shared,
            "momentum": 1.0 if is_piling else net.momentum,
            "nesterov": net.nesterov and not is_piling,
        }


def _optimizer(
    method: _Method, groups: list[dict[str, Any]], device: torch.device
) -> torch.optim.Optimizer:
    if method == "muon":
        return muon.Muon(groups)
    kind = torch.optim.Adam if method == "adam" else torch.optim.SGD
    fused = device.type in ("cpu", "cuda")
    return kind(groups, fused=fused, foreach=not fused)


def _blank_state(tensor: Tensor, method: _Method) -> dict[str, Tensor]:
    if method == "muon":
        return muon.blank_state(tensor)
    if method == "sgd":
        return {"momentum_buffer": torch.zeros_like(tensor)}
    step = torch.zeros((), device=tensor.device if tensor.is_cuda else "cpu")
    return {
        "step": step,
        "exp_avg": torch.zeros_like(tensor),
        "exp_avg_sq": torch.zeros_like(tensor),
    }


def _share_one_gradient_buffer(tensors: list[Tensor], device: torch.device) -> Tensor:
    """Make every `.grad` a view of one buffer, which one operation can clear or average.

    No `.grad` is ever None, so a layer that gets no gradient still decays, as in Darknet.
    """
    # Fused kernels take their fast path only on aligned addresses.
    lengths = [-(-tensor.numel() // 64) * 64 for tensor in tensors]
    buffer = torch.zeros(sum(lengths), device=device)
    for tensor, part in zip(tensors, buffer.split(lengths), strict=True):
        tensor.grad = part.as_strided(tensor.shape, tensor.stride())
    return buffer
