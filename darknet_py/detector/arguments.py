"""Checks the arguments of `Detector`, as the parser checks the flags of the command line."""

import os
import reprlib
from collections.abc import Iterable, KeysView, Mapping, Set
from numbers import Integral, Real

import numpy as np

from darknet_py.cfg.sections import shorthand
from darknet_py.errors import DarknetError
from darknet_py.zoo.builder import cfg_text


def require_path(name: str, path: object) -> None:
    _require(isinstance(path, str | os.PathLike), name, "a path", path)


def require_paths(**paths: object) -> None:
    """Each may also be None."""
    for name, path in paths.items():
        if path is not None:
            require_path(name, path)


def require_switches(**switches: object) -> None:
    """Any text would count as on, even "false"."""
    for name, value in switches.items():
        _require(
            value is None or isinstance(value, Integral | np.bool_), name, "True or False", value
        )


def require_texts(**texts: object) -> None:
    for name, text in texts.items():
        _require(isinstance(text, str), name, "a str", text)


def require_numbers(**numbers: object) -> None:
    """Each may also be None."""
    for name, number in numbers.items():
        _require(isinstance(number, Real | None), name, "a number", number)


def require_functions(**functions: object) -> None:
    """Each may also be None."""
    for name, function in functions.items():
        _require(function is None or callable(function), name, "a function", function)


def require_names(names: object) -> None:
    """A set has no order in which to number the classes."""
    is_ordered = isinstance(names, Iterable) and not isinstance(names, Set | bytes)
    is_right = is_ordered or isinstance(names, os.PathLike | KeysView | None)
    _require(is_right, "names", "a file's path, a list or a dict", names)


def _require(is_right: bool, name: str, wanted: str, value: object) -> None:
    if not is_right:
        raise DarknetError(f"{name} is {wanted}, not {reprlib.repr(value)}")


def require_counts(**counts: object) -> None:
    """Each may also be None."""
    for name, count in counts.items():
        is_whole = isinstance(count, Integral) and not isinstance(count, bool)
        is_right = count is None or (is_whole and 0 <= count < 2**63)  # type: ignore[operator]
        _require(is_right, name, "a whole number, 0 or more", count)


def cfg_overrides(keys: Mapping[str, object] | None, **net: int | None) -> list[str]:
    """`keys`, and then those keys of [net] that are not None, in the form that -set takes."""
    if not isinstance(keys, Mapping | None):
        raise DarknetError(f'set is a dict, such as {{"net.batch": 16}}, not {keys!r}')
    require_counts(**net)
    overrides: list[str] = [
        shorthand(f"{key}={cfg_text(value)}", f"set={ {key: value} }")
        for key, value in (keys or {}).items()
    ]
    given = [f"{key}={value}" for key, value in net.items() if value is not None]
    return overrides + [shorthand(f"net.{argument}", argument) for argument in given]


def size_overrides(size: int | tuple[int, int]) -> list[str]:
    """The cfg overrides for one side, or for a width and a height."""
    sides = [*size] if isinstance(size, Iterable) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise DarknetError(f"size is a number of pixels, or (width, height), not {size!r}")
    pairs = zip(("width", "height"), sides, strict=True)
    return [shorthand(f"net.{key}={side}", f"size={size}") for key, side in pairs]
