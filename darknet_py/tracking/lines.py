"""Counting lines, and when an object has crossed one."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from darknet_py.errors import DarknetError, excerpt

# Of the box's size. A centre must get this far past a line, so that a trembling box on the line
# is not counted again and again.
MARGIN = 0.15
_FURTHEST_END = 10**6  # pixels
_SHORTEST_LINE = 2  # pixels. A shorter one was surely given in fractions of the frame

# Several lines or just one. A line is four numbers, or a text with commas between them.
GivenLines = Iterable[str | Iterable[float]] | Iterable[float]


class Line(NamedTuple):
    """A counting line from (x1, y1) to (x2, y2), in pixels of the frame."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def parse(cls, given: str | Iterable[float]) -> "Line":
        """From four numbers, or from a text with commas between them."""
        try:
            line = cls(*map(float, given.split(",") if isinstance(given, str) else given))
        except (TypeError, ValueError):
            line = None
        if line is None or not all(abs(value) <= _FURTHEST_END for value in line):
            cause = "a line is four numbers, x1,y1,x2,y2 in pixels"
            raise DarknetError(f"{cause}, not {excerpt(str(given))}")
        if line.length < _SHORTEST_LINE:
            raise DarknetError(f"the line {line} is too short; give its two ends in pixels")
        return line

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def directions(self) -> tuple[str, str]:
        """The two ways to cross it, as seen on the screen. `normal` points the second way."""
        return ("left", "right") if self._is_upright else ("up", "down")

    @property
    def normal(self) -> tuple[float, float]:
        """The unit vector at right angles to it, whichever end was given first."""
        x, y = (self.y2 - self.y1) / self.length, (self.x1 - self.x2) / self.length
        return (x, y) if (x if self._is_upright else y) > 0 else (-x, -y)

    def place(self, x: float, y: float) -> tuple[float, float]:
        """A point's position along the line, from 0 to 1, and its distance along `normal`."""
        x, y = x - self.x1, y - self.y1
        along = (x * (self.x2 - self.x1) + y * (self.y2 - self.y1)) / self.length**2
        return along, x * self.normal[0] + y * self.normal[1]

    def require_inside(self, width: int, height: int) -> None:
        """Raise if no part of it lies inside a frame of this size, as nothing could cross it."""
        distances = [self.place(x, y)[1] for x in (0, width) for y in (0, height)]
        ranges = (sorted(self[0::2]), width), (sorted(self[1::2]), height)
        is_near = all(low < side and high > 0 for (low, high), side in ranges)
        if not (is_near and min(distances) < 0 < max(distances)):
            raise DarknetError(f"the line {self} does not pass through the {width}x{height} frame")

    @property
    def _is_upright(self) -> bool:
        return abs(self.y2 - self.y1) > abs(self.x2 - self.x1)


def parse_lines(given: GivenLines) -> list[Line]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    items: list[Any] = list(given) if is_several else [given]
    is_one_line = items and isinstance(items[0], Real)
    return [Line.parse(items)] if is_one_line else [Line.parse(item) for item in items]


class CrossingDetector:
    """Follows one object's centre, and says when it has crossed one line."""

    def __init__(self, line: Line, x: float, y: float) -> None:
        self._line, self._last = line, line.place(x, y)
        self._side = self._last[1] > 0  # the side on which it last was beyond doubt
        self._went_between_ends = False

    def move(self, x: float, y: float, width: float, height: float) -> str | None:
        """Takes the object's next box. Returns the direction if that completes a crossing."""
        line = self._line
        (last_along, last_distance), (along, distance) = self._last, line.place(x, y)
        self._last, side = (along, distance), distance > 0
        if side != (last_distance > 0):
            share = last_distance / (last_distance - distance)
            self._went_between_ends = 0 <= last_along + share * (along - last_along) <= 1
        margin = MARGIN * math.hypot(width * line.normal[0], height * line.normal[1])
        if side == self._side or abs(distance) < margin:
            return None
        self._side = side
        return line.directions[side] if self._went_between_ends else None
