"""Follows objects from frame to frame. Import it only where needed, as `trackers` is an extra."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import median
from typing import NamedTuple

import numpy as np
import supervision
from trackers.utils.base_tracklet import BaseTracklet

from darknet_py.boxes.geometry import Floats, Ints, pairwise_iou, to_corners
from darknet_py.boxes.nms import survivors
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.media.images import Size
from darknet_py.tracking.byte_track import buffered_iou, near_pairs, new_byte_track, partial_iou
from darknet_py.tracking.counting import TrackCounter, Tracks
from darknet_py.tracking.lines import Line
from darknet_py.tracking.trail import Box

_NEW_CLASS_WEIGHT = 0.5  # on the IoU of a track and a box of a class that it has never had
_DUPLICATE_IOU = 0.8  # boxes that overlap more are one object, such as a van that is car and truck
_LONGEST_PERIOD = 0.5  # seconds between frames; a slower source is tracked as if it had this rate
_SHORTEST_STEP = 1e-4  # seconds; damaged videos repeat a time, of which ByteTrack would warn


class _Sighting(NamedTuple):
    """One object in one frame."""

    corners: Floats  # (4,) in fractions of the frame
    classes: frozenset[int]
    is_faint: bool  # it scores below the threshold, so it may continue a track but not start one


@dataclass
class _Track:
    """One of ByteTrack's tracklets, with our number for it and the classes that it has had."""

    id: int
    tracklet: BaseTracklet
    classes: set[int] = field(default_factory=set)
    previous: _Sighting | None = None  # in the frame before, if it was seen there


class Tracker:
    """Numbers the objects of one video, and counts them. It never changes or drops a box."""

    def __init__(self, names: Sequence[str], lines: Sequence[Line] = ()) -> None:
        self._names, self._lines = names, lines
        self._byte_track = new_byte_track(self._similarities)
        self._tracks: list[_Track] = []
        self._sightings: list[_Sighting] = []  # of the frame that is being matched
        self._new_ids = count(1)
        self._clock = _Clock()
        self._counter = TrackCounter(lines)

    def update(
        self, found: ScoredBoxes, size: Size, seconds: float, faint: ScoredBoxes | None = None
    ) -> Tracks:
        """Takes the next frame's boxes and its time. `faint` are those below the threshold."""
        if not self._clock.has_started:
            for line in self._lines:
                line.require_inside(*size)
        objects, object_of_box = _merge_duplicates(found)
        self._sightings = _sightings(objects, is_faint=False)
        if faint is not None:
            self._sightings += _sightings(faint, is_faint=True)

        track_of_row = self._match(self._clock.advance(seconds))
        for track in self._tracks:
            track.previous = None
        for row, track in track_of_row.items():
            track.previous = self._sightings[row]
            if not track.previous.is_faint:
                track.classes |= track.previous.classes

        ids = [track_of_row[row].id for row in range(len(objects.boxes))]
        seen = {}
        for track_id, box, scores in zip(ids, objects.boxes, objects.scores, strict=True):
            by_name = {self._names[c]: float(scores[c]) for c in np.flatnonzero(scores).tolist()}
            seen[track_id] = Box(*(box * (size * 2)).tolist()), by_name
        self._counter.add_frame(seen, size)
        return Tracks(np.array(ids, np.intp)[object_of_box], self._counter.counts())

    def _match(self, now: float) -> dict[int, _Track]:
        """Runs ByteTrack on the sightings, and ends and starts tracks as it does.

        Returns each sighting's track by its row. Only a faint one may have none.
        """
        corners = np.array([x.corners for x in self._sightings], np.float32).reshape(-1, 4)
        is_shown = np.array([not x.is_faint for x in self._sightings], bool)
        given = supervision.Detections(
            corners, confidence=is_shown.astype(float), data={"row": np.arange(len(corners))}
        )
        result = self._byte_track.update(given, timestamp=now)

        new_tracklets = {id(tracklet): tracklet for tracklet in self._byte_track.tracks}
        alive = []
        for track in self._tracks:
            if new_tracklets.pop(id(track.tracklet), None):
                alive.append(track)
            else:
                self._counter.end(track.id)
        self._tracks = alive

        by_their_id = {track.tracklet.tracker_id: track for track in alive}
        assert result.tracker_id is not None
        matches = zip(result.data.get("row", ()), result.tracker_id, strict=True)
        track_of_row = {int(row): by_their_id[number] for row, number in matches if number >= 0}
        # ByteTrack numbers a track only from its second box. We want a number for the first too,
        # so we find the box on which each new tracklet has started.
        unmatched = [row for row in np.flatnonzero(is_shown).tolist() if row not in track_of_row]
        for tracklet in new_tracklets.values():
            distances = np.abs(corners[unmatched] - tracklet.get_state_bbox()).sum(axis=1)
            self._tracks.append(_Track(next(self._new_ids), tracklet))
            track_of_row[unmatched.pop(distances.argmin())] = self._tracks[-1]
        return track_of_row

    def _similarities(self, predicted: Floats, detected: Floats) -> Floats:
        """(T, N) values of how well (N, 4) detected corners continue (T, 4) predicted ones.

        A network may call one thing a car and then a truck. So a box of a class that is new to a
        track may continue it too, but only if it is shown, and lies close to the predicted box or
        to that of the frame before.
        """
        # ByteTrack knows nothing of classes and passes bare corners, so we look them up by those.
        tracks_at = {tuple(x.tracklet.get_state_bbox().tolist()): x for x in self._tracks}
        sightings_at = {tuple(x.corners.tolist()): x for x in self._sightings}
        rows, columns = near_pairs(predicted, detected)
        similarities = np.zeros((len(predicted), len(detected)), np.float32)
        predicted, detected = predicted[rows], detected[columns]
        previous, is_known, is_shown = predicted.copy(), [], []
        for pair, (first, second) in enumerate(zip(predicted, detected, strict=True)):
            track, sighting = tracks_at[tuple(first.tolist())], sightings_at[tuple(second.tolist())]
            is_known.append(not track.classes.isdisjoint(sighting.classes))
            is_shown.append(not sighting.is_faint)
            if track.previous:
                previous[pair] = track.previous.corners
        closeness = np.maximum(buffered_iou(predicted, detected), buffered_iou(previous, detected))
        similarities[rows, columns] = np.where(
            is_known, partial_iou(predicted, detected), _NEW_CLASS_WEIGHT * closeness * is_shown
        )
        return similarities


class _Clock:
    """The time that ByteTrack is told. It is the video's own, unless frames are always far apart.

    A time lapse, or a camera with a slow network, would otherwise lose every track at every frame.
    """

    def __init__(self) -> None:
        self._last: float | None = None
        self._gaps: deque[float] = deque(maxlen=5)
        self._now = 0.0

    @property
    def has_started(self) -> bool:
        return self._last is not None

    def advance(self, seconds: float) -> float:
        if self._last is not None:
            self._gaps.append(max(seconds - self._last, _SHORTEST_STEP))
            self._now += self._gaps[-1] * min(1, _LONGEST_PERIOD / median(self._gaps))
        self._last = seconds
        return self._now


def _merge_duplicates(found: ScoredBoxes) -> tuple[ScoredBoxes, Ints]:
    """One row for each object, with its best box and all its scores; and each box's row there."""
    best = survivors(found.boxes, found.scores.max(axis=1), _DUPLICATE_IOU)
    object_of_box = np.full(len(found.boxes), -1, np.intp)
    object_of_box[best] = np.arange(len(best))
    for row in np.flatnonzero(object_of_box < 0):
        object_of_box[row] = pairwise_iou(found.boxes[[row]], found.boxes[best]).argmax()
    scores = np.zeros_like(found.scores[best])
    np.maximum.at(scores, object_of_box, found.scores)
    return ScoredBoxes(found.boxes[best], scores), object_of_box


def _sightings(found: ScoredBoxes, is_faint: bool) -> list[_Sighting]:
    all_corners = to_corners(found.boxes).astype(np.float32)
    return [
        _Sighting(corners, frozenset(np.flatnonzero(scores).tolist()), is_faint)
        for corners, scores in zip(all_corners, found.scores, strict=True)
    ]
