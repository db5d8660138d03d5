"""The one place that calls torch.compile. It serves CPUs; a GPU's kernels are written in Triton."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any

import torch

_OPTIONS: dict[str, Any] = {
    # A pool of compiler processes would outlive the run, and our functions have only a few kernels.
    "compile_threads": 1,
    # Beyond these sizes, the compiler would store a formula's result between two loops.
    "realize_opcount_threshold": 200,
    "realize_reads_threshold": 32,
    "realize_acc_reads_threshold": 32,
}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` compiled whole at its first call, for tensors of any size."""
    shapes: Any = import_module("torch.fx.experimental._config")
    # torch keeps only a few compilations of a function, so each caller gets a copy of its own.
    copy = FunctionType(function.__code__.replace(), function.__globals__)
    fast = torch.compile(copy, fullgraph=True, dynamic=True, options=_OPTIONS)

    def run(*arguments: Any) -> Any:
        # Otherwise two sizes that happen to be equal are taken for one, and the function is
        # compiled again when they differ. torch 2.4 has no such switch.
        with shapes.patch({"use_duck_shape": False} if hasattr(shapes, "use_duck_shape") else {}):
            had_subnormals, result = _has_subnormals(), fast(*arguments)
        # Loading a kernel that torch 2.4 has built makes the CPU round tiny numbers to zero.
        if had_subnormals and not _has_subnormals():
            torch.set_flush_denormal(False)
        return result

    return run


def _has_subnormals() -> bool:
    return sys.float_info.min / 2 > 0
