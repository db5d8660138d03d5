"""The way that an object takes through the frame, from the edge and back to it.

A box is cut off at the frame's edge, and lost before its centre gets there. So the boxes alone
would never cross a line that lies near the edge, as at a door.
"""

import math
from typing import NamedTuple

from darknet_py.media.images import Size
from darknet_py.tracking.lines import MARGIN

_STOPPED_AFTER = 3  # times the frames that its last move took


class Box(NamedTuple):
    """A centre and a size in pixels. A point on the frame's edge has no size."""

    x: float
    y: float
    width: float = 0
    height: float = 0


class Trail:
    """Takes one object's boxes, and gives the places that it has passed, in order."""

    def __init__(self, first: Box, size: Size, may_have_entered: bool) -> None:
        """An object in a video's first frame has not entered, wherever it is."""
        self._size, self._may_have_entered = size, may_have_entered
        self._last = self._mark = first  # the mark is where its last clear move ended
        self._speed: tuple[float, float] | None = None  # of that move, in pixels a sighting
        self._since_mark = self._move_took = 0  # sightings
        self._has_left = False

    def add(self, box: Box) -> list[Box]:
        self._last, mark = box, self._mark
        self._since_mark += 1
        dx, dy = box.x - mark.x, box.y - mark.y
        if abs(dx) <= MARGIN * box.width and abs(dy) <= MARGIN * box.height:
            return [box] if self._speed and not self._has_left else []
        is_first_move, frames = self._speed is None, self._since_mark
        self._speed = dx / frames, dy / frames
        self._mark, self._move_took, self._since_mark = box, frames, 0
        if is_first_move:
            entry = self._edge_ahead(mark, -dx / frames, -dy / frames)
            return [entry, mark, box] if entry and self._may_have_entered else [mark, box]
        # One that was missed on its way out is not back until it turns.
        self._has_left = self._has_left and self._edge_ahead(box, *self._speed) is not None
        return [] if self._has_left else [box]

    def miss(self) -> list[Box]:
        """Call this for a frame in which the object is not seen."""
        has_stopped = self._since_mark > _STOPPED_AFTER * self._move_took
        if self._has_left or has_stopped or not self._speed:
            return []
        edge = self._edge_ahead(self._last, *self._speed)
        self._has_left = edge is not None
        return [edge] if edge else []

    def _edge_ahead(self, box: Box, dx: float, dy: float) -> Box | None:
        """Where a box at this speed takes its centre out of the frame, if it is about to."""
        axes = zip(box[:2], box[2:], (dx, dy), self._size, strict=True)
        exits = []
        for centre, extent, speed, side in axes:
            if speed:
                room = max(0, side - centre if speed > 0 else centre)
                exits.append((room / abs(speed), room <= (0.5 + MARGIN) * extent + abs(speed)))
        frames, is_at_edge = min(exits)
        # One that walks along the edge would meet it too, but far away.
        is_near = (frames - 1) * math.hypot(dx, dy) <= math.hypot(box.width, box.height)
        return Box(box.x + frames * dx, box.y + frames * dy) if is_at_edge and is_near else None
