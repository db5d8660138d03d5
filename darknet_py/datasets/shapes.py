"""The shapes that labelling tools draw. A reader gives each as points, and its box holds them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from darknet_py.datasets.fates import Fate
from darknet_py.errors import excerpt

Point = Sequence[float]  # x, y
Outline = Iterable[Sequence[Any]]  # points whose numbers may still be text

_LARGEST = 1e9  # far outside any image, and far from overflowing


class Shape(NamedTuple):
    """One annotated object, as its class name and its bounding box."""

    name: str
    corners: tuple[float, float, float, float] = (0, 0, 0, 0)  # left, top, right, bottom
    left_out: Fate | None = None  # why it makes no label
    fault: str = ""  # what is wrong with it, if it is FAULTY
    area: float = 0  # of the object itself, which only COCO states

    @property
    def centre_and_size(self) -> tuple[float, float, float, float]:
        left, top, right, bottom = self.corners
        return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top

    def marked(self, reason: Fate, applies: bool) -> "Shape":
        """Left out for `reason`, if that `applies` and there is no other reason yet."""
        return self._replace(left_out=reason) if applies and not self.left_out else self


def bounded(name: str, outline_of: Callable[..., Outline], *arguments: Any) -> Shape:
    """The shape round `outline_of(*arguments)`. A bad number spoils this one shape, not its file.

    The points may come in any order, so a box that was dragged backwards is like any other.
    """
    if not name:
        return Shape(name, left_out=Fate.NO_CLASS)
    try:
        points = [(number(x), number(y)) for x, y in outline_of(*arguments)]
    except (TypeError, IndexError):
        return Shape(name, left_out=Fate.FAULTY, fault="a list of numbers is missing")
    except (ValueError, KeyError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        return Shape(name, left_out=Fate.FAULTY, fault=fault)
    if not points:
        return Shape(name, left_out=Fate.NO_AREA)
    xs, ys = zip(*points, strict=True)
    return Shape(name, (min(xs), min(ys), max(xs), max(ys)))


def number(value: Any) -> float:
    """A coordinate or a size, which some tools write as text."""
    with suppress(TypeError, ValueError, OverflowError):
        if abs(result := float(value)) < _LARGEST:
            return result
    found = "nothing" if value in (None, "") else excerpt(str(value))
    raise ValueError(f"{found} stands where a number is needed")


def is_set(flag: Any) -> bool:
    """Whether a flag such as `difficult` is on. "Unspecified" is not."""
    return str(flag).strip().lower().lstrip("0") in ("1", "1.0", "true", "yes")


def rectangle(start: Point, end: Point, degrees: float = 0, pivot: Point = ()) -> list[Point]:
    """The corners of a rectangle that is turned clockwise about `pivot`, or about its centre."""
    if not degrees:
        return [start, end]
    px, py = pivot or ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - px, y - py) for x in (start[0], end[0]) for y in (start[1], end[1])]
    return [(px + x * cos - y * sin, py + x * sin + y * cos) for x, y in offsets]


def ellipse(centre: Point, radii: Point, degrees: float = 0) -> list[Point]:
    """Two corners of the box round an ellipse."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    (x, y), (a, b) = centre, radii
    half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    return [(x - half_width, y - half_height), (x + half_width, y + half_height)]
