"""The one place that calls torch.compile. Compiled code is checked against its source."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

_LEAST_TOLERANCE = 1e-2
_STRAY_SHARE = 0.01  # of a result's values, as one at a threshold may round either way


@cache
def compiled(function: Callable[..., Any], *variant: object) -> Callable[..., Any]:
    """`function` compiled whole, for tensors of any size.

    `variant` names whatever else makes the code differ, such as a dtype. The first call compiles,
    runs `function` itself on the same arguments, and raises if the two disagree. That check is
    sharp even in 16 bits, where a whole network's gradients are mostly magnified rounding errors.
    """
    fast, is_checked = _compile(function), False

    def run(*arguments: Any) -> Any:
        nonlocal is_checked
        if is_checked:
            return fast(*arguments)
        copies = _with_copied_state(arguments)
        expected, result = function(*copies), fast(*arguments)
        pairs = zip(
            _tensors((result, _state(arguments))), _tensors((expected, _state(copies))), strict=True
        )
        if not all(_agrees(*pair) for pair in pairs):
            raise RuntimeError(
                f"compiled {function.__name__.strip('_')} gives other results than its source"
            )
        is_checked = True
        return result

    return run


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    # torch keeps only a few compilations of a function, so each variant gets a copy of its own.
    copy = FunctionType(function.__code__.replace(), function.__globals__)
    # A pool of compiler processes would outlive the run, and our regions have only a few kernels.
    fast = torch.compile(copy, fullgraph=True, dynamic=True, options={"compile_threads": 1})

    def run(*arguments: Any) -> Any:
        had_subnormals, result = _has_subnormals(), fast(*arguments)
        # Loading a kernel that torch 2.4 has built makes the CPU round tiny numbers to zero.
        if had_subnormals and not _has_subnormals():
            torch.set_flush_denormal(False)
        return result

    return run


def _has_subnormals() -> bool:
    return sys.float_info.min / 2 > 0


def _state(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A region may change only those of its tensors that it gets in a tuple."""
    return tuple(x for x in arguments if isinstance(x, tuple))


def _with_copied_state(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(deepcopy(x) if isinstance(x, tuple) else x for x in arguments)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    # Indices are left out, because a tie may be broken either way.
    return [value] if isinstance(value, Tensor) and value.is_floating_point() else []


def _agrees(got: Tensor, expected: Tensor) -> bool:
    tolerance = max(_LEAST_TOLERANCE, 4 * torch.finfo(expected.dtype).eps)
    typical = expected.nan_to_num(0, 0, 0).abs().mean(dtype=torch.float32).item()
    is_close = torch.isclose(got, expected, tolerance, tolerance * typical + 1e-12, equal_nan=True)
    return (~is_close).count_nonzero().item() <= _STRAY_SHARE * got.numel()
