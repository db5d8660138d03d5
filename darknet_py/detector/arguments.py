"""Checks the arguments of `Detector`, as the parser checks the flags of the command line."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, KeysView, Mapping, Set
from functools import wraps
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from darknet_py.cfg.sections import shorthand
from darknet_py.errors import DarknetError, naming_arguments
from darknet_py.zoo.builder import cfg_text

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**63


def _are_names(value: Any) -> bool:
    """A set has no order in which to number the classes."""
    is_ordered = isinstance(value, Iterable) and not isinstance(value, Set | bytes)
    return is_ordered or isinstance(value, os.PathLike | KeysView)


def _is_a(kind: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


_SWITCHES = "letter_box agnostic track insecure clear map plain progress overwrite tensorrt"
# An argument's name means one thing in every method: the names, what each must be, and its test.
_KINDS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("weights calibrate data name valid report out path", "a path", _is_a(str | os.PathLike)),
    ("coco", "a path", _is_a(bool | str | os.PathLike | None)),
    (_SWITCHES, "True or False", _is_a(Integral | np.bool_ | None)),  # "false" would count as on
    ("backend precision layout", "a str", _is_a(str)),
    ("width height tile seed workers", "a whole number, 0 or more", _is_count),
    ("speedup epochs minutes", "a number", _is_a(Real)),
    ("on_iteration on_evaluation", "a function", callable),
    ("names", "a file's path, a list or a dict", _are_names),
    ("set", 'a dict, such as {"net.batch": 16}', _is_a(Mapping)),
    ("points", "0, or a count such as 11 or 101", lambda x: _is_count(x) and x != 1),
    ("exif", '"upright" or "stored"', lambda x: isinstance(x, str) and x in ("upright", "stored")),
]
_KIND_OF = {name: (wanted, fits) for names, wanted, fits in _KINDS for name in names.split()}


def checked(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Refuses arguments of the wrong kind. Messages from inside name arguments, and not flags."""
    parameters = inspect.signature(method).parameters

    @wraps(method)
    def call(*given: Arguments.args, **named: Arguments.kwargs) -> Result:
        for name, value in {**dict(zip(parameters, given, strict=False)), **named}.items():
            if name in parameters and name in _KIND_OF and value is not parameters[name].default:
                wanted, fits = _KIND_OF[name]
                if not fits(value):
                    raise DarknetError(f"{name} is {wanted}, not {reprlib.repr(value)}")
        with naming_arguments():
            return method(*given, **named)

    return call


def cfg_overrides(keys: Mapping[str, object] | None, **net: int | None) -> list[str]:
    """`keys`, and then those keys of [net] that are not None, in the form that -set takes."""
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
