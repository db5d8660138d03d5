"""Counts tracked objects, and their crossings of lines, by class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from darknet_py.boxes.geometry import Ints
from darknet_py.media.images import Size
from darknet_py.tracking.lines import CrossingDetector, Line
from darknet_py.tracking.trail import Box, Trail

_LEAST_FRAMES = 3  # what is seen in fewer frames is taken for a false detection, and not counted


@dataclass(frozen=True)
class Counts:
    """What has been counted from a video's start up to one frame. Absent classes count 0."""

    objects: Counter[str]  # distinct objects by class name
    lines: Sequence[Line]
    crossings: Sequence[dict[str, Counter[str]]]  # for each line: by direction, then by class name

    def to_dict(self) -> dict[str, Any]:
        """The same in plain types, for JSON."""
        crossings = [
            {"line": list(line), **{way: dict(counts) for way, counts in ways.items()}}
            for line, ways in zip(self.lines, self.crossings, strict=True)
        ]
        return {"objects": dict(self.objects), "crossings": crossings}

    def summary(self) -> list[str]:
        """A line of text for the objects, and one for each direction of each line."""
        rows = [("Counted", self.objects)]
        for number, ways in enumerate(self.crossings, 1):
            rows += [(f"Crossed line {number} {way}", counts) for way, counts in ways.items()]
        return [
            f"{title}: {', '.join(f'{name} {n}' for name, n in counts.most_common()) or 'none'}"
            for title, counts in rows
        ]


class Tracks(NamedTuple):
    """What tracking adds to one frame's boxes."""

    ids: Ints  # (N,) for each box its object's number, from 1
    counts: Counts


# What an object adds to the counts: a line's index and a direction, or None for its being there.
_Event = tuple[int, str] | None


@dataclass
class _History:
    """What is known of one object that may still be seen again."""

    trail: Trail
    detectors: list[CrossingDetector] = field(default_factory=list)  # one for each line
    frames: int = 0
    score_sums: dict[str, float] = field(default_factory=dict)  # by class name
    events: Counter[_Event] = field(default_factory=lambda: Counter([None]))

    def pass_by(self, places: list[Box], lines: Sequence[Line]) -> None:
        for place in places:
            self.detectors = self.detectors or [CrossingDetector(x, *place[:2]) for x in lines]
            for index, detector in enumerate(self.detectors):
                if direction := detector.move(*place):
                    self.events[index, direction] += 1

    def add_to(self, totals: Counter[tuple[_Event, str]]) -> None:
        """An object counts under the one class for which it has scored most so far."""
        if self.frames >= _LEAST_FRAMES:
            name = max(self.score_sums, key=self.score_sums.__getitem__)
            for event, count in self.events.items():
                totals[event, name] += count


class TrackCounter:
    """Turns the boxes of tracks into `Counts`. Of a track that has ended it keeps only the sums."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = tuple(lines)
        self._histories: dict[int, _History] = {}
        self._ended: Counter[tuple[_Event, str]] = Counter()
        self._has_started = False

    def add_frame(self, seen: dict[int, tuple[Box, dict[str, float]]], size: Size) -> None:
        """`seen` has each object's box and its scores by class name, under its track's id."""
        for track_id in self._histories.keys() - seen.keys():
            history = self._histories[track_id]
            history.pass_by(history.trail.miss(), self._lines)
        for track_id, (box, scores) in seen.items():
            if track_id not in self._histories:
                self._histories[track_id] = _History(Trail(box, size, self._has_started))
            history = self._histories[track_id]
            history.frames += 1
            for name, score in scores.items():
                history.score_sums[name] = history.score_sums.get(name, 0) + score
            history.pass_by(history.trail.add(box), self._lines)
        self._has_started = True

    def end(self, track_id: int) -> None:
        """Say that a track will not be seen again."""
        self._histories.pop(track_id).add_to(self._ended)

    def counts(self) -> Counts:
        totals = self._ended.copy()
        for history in self._histories.values():
            history.add_to(totals)
        objects: Counter[str] = Counter()
        crossings = [{way: Counter[str]() for way in line.directions} for line in self._lines]
        for (event, name), count in totals.items():
            (crossings[event[0]][event[1]] if event else objects)[name] = count
        return Counts(objects, self._lines, crossings)
