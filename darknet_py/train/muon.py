"""Muon: a kernel's step is its momentum with all singular values made alike.

A small batch's gradient points in a few directions, and Adam goes mostly along those. Muon goes
equally far in the rest, so a short run learns more. See Jordan et al., "Muon: An optimizer for
hidden layers in neural networks" (2024). torch's own takes no convolutions, and works on whole
matrices in bf16, which on a CPU costs as much as the rest of a small iteration.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# A kernel is treated in blocks of at most so many filters, which is five times as fast as whole.
_MOST_FILTERS = 64
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # Jordan's polynomial
_LEAST_WEIGHT = 0.002  # a kernel of smaller weights, such as zeros, moves as if it had these
_LEAST_SQUARES = 1e-30


def blank_state(kernel: Tensor) -> dict[str, Tensor]:
    """Batch norm cancels a kernel's norm, so a step counts only as a share of that.

    The norm is the one at the start. As a long run makes the kernel grow, its steps count less.
    """
    norm = kernel.detach().norm().clamp(min=_LEAST_WEIGHT * math.sqrt(kernel.numel()))
    return {"muon_momentum": torch.zeros_like(kernel), "muon_norm": norm}


class Muon(torch.optim.Optimizer):
    """Each kernel needs a `blank_state`, and each group an `lr`, `momentum` and `weight_decay`."""

    # GradScaler then sets `found_inf`, and does not wait for the device to learn of an overflow.
    _step_supports_amp_scaling = True

    def __init__(self, groups: Sequence[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels, inertia = group["params"], group["momentum"]
            gradients = [kernel.grad for kernel in kernels]
            momenta = [self.state[kernel]["muon_momentum"] for kernel in kernels]
            is_sound = 1 - getattr(self, "found_inf", kernels[0].new_zeros(())).clamp(max=1)
            changes = torch._foreach_sub(gradients, momenta)
            torch._foreach_mul_(changes, is_sound * (1 - inertia))
            torch._foreach_add_(momenta, changes)
            torch._foreach_lerp_(gradients, momenta, inertia)  # Nesterov's look ahead
            if group["weight_decay"]:
                torch._foreach_mul_(kernels, 1 - is_sound * group["lr"] * group["weight_decay"])

            by_block: dict[int, list[Tensor]] = defaultdict(list)
            for kernel in kernels:
                by_block[_blocks(kernel).shape[1]].append(kernel)
            for alike in by_block.values():
                self._descend(alike, is_sound * group["lr"])

    def _descend(self, kernels: list[Tensor], rate: Tensor) -> None:
        """All blocks are of one height, so a few operations serve any number of layers."""
        directions = [_blocks(kernel.grad) for kernel in kernels]  # type: ignore[arg-type]
        whitening = _inverse_roots(torch.cat([x @ x.mT for x in directions])) * rate
        parts = whitening.split([len(x) for x in directions])
        for kernel, direction, own in zip(kernels, directions, parts, strict=True):
            singular_values = len(direction) * min(direction.shape[1:])
            own *= self.state[kernel]["muon_norm"]
            _blocks(kernel).baddbmm_(own, direction, alpha=-(singular_values**-0.5))


def _blocks(kernel: Tensor) -> Tensor:
    """A (blocks, filters, inputs) view. In any memory format, a filter's weights lie together."""
    filters, inputs = len(kernel), kernel.numel() // len(kernel)
    height = next(x for x in range(_MOST_FILTERS, 0, -1) if not filters % x)
    return kernel.as_strided((filters // height, height, inputs), (height * inputs, inputs, 1))


def _inverse_roots(grams: Tensor) -> Tensor:
    """For (N, M, M) products X·Xᵀ, the matrices that bring each X's singular values near 1.

    The Newton-Schulz iteration runs on these small squares, and not on the wide X.
    """
    grams = grams.double() if grams.is_cuda and _uses_tf32() else grams  # it would diverge
    squares = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + _LEAST_SQUARES
    identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
    grams, roots, (a, b, c) = grams / squares, identity * squares.rsqrt(), _NEWTON_SCHULZ
    for left in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(grams, grams, grams, beta=b, alpha=c).add_(identity, alpha=a)
        roots = factor @ roots
        if left:
            grams = factor @ grams @ factor
    return roots.float().nan_to_num_(0, 0, 0)  # a gradient whose square overflows is dropped


def _uses_tf32() -> bool:
    """Whether the host program lets a GPU multiply float32 matrices with 10-bit mantissas."""
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # a program that uses torch's newer switches may not read the older
        return True
