"""The one rule by which a fast path is compared with the plain code that it replaces.

Compiled kernels and CUDA graphs cannot be tried on every GPU, driver and version of torch that
users have. So each is checked where it runs, on real inputs, before it is trusted.
"""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from darknet_py.errors import first_line, warn

Results = Mapping[str, Tensor]  # by the name that a message gives them

_LEAST_TOLERANCE = 2e-3
_ALLOWED_ROUNDING_ERRORS = 4


class Disagreement(Exception):
    """A fast path gave other results than the plain code."""


def compare(
    got: Results, expected: Results, dtype: torch.dtype, rounded_anew: Results | None = None
) -> bool:
    """Raises `Disagreement` unless `got` is `expected`, but for rounding in `dtype`.

    A deep network magnifies rounding errors, by a factor that depends on its weights. To allow for
    that, give a second plain run whose numbers were `rounded_anew`.

    Returns False if the plain results have overflowed, so that nothing could be compared.
    """
    noise = {name: _distance((rounded_anew or expected)[name], x) for name, x in expected.items()}
    if not all(map(math.isfinite, noise.values())):
        return False
    least = max(_LEAST_TOLERANCE, _ALLOWED_ROUNDING_ERRORS * torch.finfo(dtype).eps)
    for name, x in expected.items():
        if not math.isfinite(distance := _distance(got[name], x)):
            raise Disagreement(f"{name} overflowed, unlike the plain code's")
        if distance > least + _ALLOWED_ROUNDING_ERRORS * noise[name]:
            raise Disagreement(f"{name} differed from the plain code's by {distance:.1%}")
    return True


def checked(fast: Callable[..., Any], source: Callable[..., Any]) -> Callable[..., Any]:
    """`fast`, whose first call is compared with `source` on the same arguments.

    This is sharp even in 16 bits, where a whole network's gradients are mostly magnified rounding
    errors. The functions may change only those of their tensors that they get in a tuple.
    """
    is_checked = False

    def run(*arguments: Any) -> Any:
        nonlocal is_checked
        if is_checked:
            return fast(*arguments)
        copies = [deepcopy(x) if isinstance(x, tuple) else x for x in arguments]
        expected, result = source(*copies), fast(*arguments)
        changed = [
            tuple(x for x in own if isinstance(x, tuple)) for own in (arguments, tuple(copies))
        ]
        name = f"the result of {source.__name__}"
        is_checked = all(
            compare({name: got}, {name: wanted}, wanted.dtype)
            for got, wanted in zip(
                _floats((result, changed[0])), _floats((expected, changed[1])), strict=True
            )
        )
        return result

    return run


def warn_of_dropping(work: str, path: str, error: Exception) -> None:
    """Say why the `work` goes on without a fast `path`."""
    cause = str(error) if isinstance(error, Disagreement) else f"it failed with {first_line(error)}"
    warn(f"{work} goes on without {path}: {cause}")


def _floats(value: Any) -> list[Tensor]:
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in _floats(item)]
    # Indices are left out, because a tie may be broken either way.
    return [value] if isinstance(value, Tensor) and value.is_floating_point() else []


def _distance(got: Tensor, expected: Tensor) -> float:
    """The relative error. It is not finite if either side is not."""
    error, length = (x.norm() for x in (got.float() - expected, expected.float()))
    return (error / length.clamp(min=1e-20)).item()
