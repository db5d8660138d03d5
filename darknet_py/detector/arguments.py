"""Checks the arguments of `Detector`, as the parser checks the flags of the command line."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real

from darknet_py.cfg.sections import shorthand
from darknet_py.errors import DarknetError
from darknet_py.zoo.builder import cfg_text

_ARGUMENT_FOR_FLAG = {
    "-backend torch": 'backend="torch"',
    "-batch": "batch=",
    "-calibrate": "calibrate=",
    "-clear": "clear=True",
    "-opset": "opset=",
    "-overwrite": "overwrite=True",
    "-tensorrt": "tensorrt=True",
    "-workers": "workers=",
}


@contextmanager
def naming_arguments() -> Iterator[None]:
    """Errors come from the commands' code and name flags. This makes them name arguments."""
    try:
        yield
    except DarknetError as error:
        flags = rf"(?<= )({'|'.join(_ARGUMENT_FOR_FLAG)})\b"
        error.cause = re.sub(flags, lambda flag: _ARGUMENT_FOR_FLAG[flag[0]], error.cause)
        if override := re.fullmatch(r"-set (.*?)=(.*)", str(error.where)):
            error.where = f"set={{{override[1]!r}: {override[2]}}}"
        error.args = error.cause, error.where
        raise


def require_fractions(**thresholds: object) -> None:
    for name, value in thresholds.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise DarknetError(f"{name} lies between 0 and 1, so it cannot be {value!r}")


def require_counts(**counts: object) -> None:
    """Each may also be None."""
    for name, count in counts.items():
        is_whole = isinstance(count, Integral) and not isinstance(count, bool)
        if not (count is None or (is_whole and 0 <= count < 2**63)):  # type: ignore[operator]
            raise DarknetError(f"{name} is a whole number, 0 or more, not {count!r}")


def cfg_overrides(keys: Mapping[str, object] | None, **net: int | None) -> list[str]:
    """`keys`, and then those keys of [net] that are not None, in the form that -set takes."""
    if not isinstance(keys, Mapping | None):
        raise DarknetError(f'set is a dict, such as {{"net.batch": 16}}, not {keys!r}')
    require_counts(**net)
    overrides = [f"{key}={cfg_text(value)}" for key, value in (keys or {}).items()]
    given = [f"{key}={value}" for key, value in net.items() if value is not None]
    return overrides + [shorthand(f"net.{argument}", argument) for argument in given]


def size_overrides(size: int | tuple[int, int]) -> list[str]:
    """The cfg overrides for one side, or for a width and a height."""
    sides = [*size] if isinstance(size, Iterable) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise DarknetError(f"size is a number of pixels, or (width, height), not {size!r}")
    pairs = zip(("width", "height"), sides, strict=True)
    return [shorthand(f"net.{key}={side}", f"size={size}") for key, side in pairs]
