"""The ByteTrack of the `trackers` package, set up for objects that slide behind obstacles.

Such an object's box narrows to a sliver, and comes out as another. Left alone, the Kalman filter
takes that for an object that slows down and shrinks to nothing. So both the filter and the
comparison of boxes add the hidden part.
"""

import math
from collections.abc import Callable

import numpy as np
from trackers import ByteTrackTracker, IoU
from trackers.utils.state_representations import XYXYStateEstimator

from darknet_py.boxes.geometry import Floats, Ints, from_corners, paired_iou, to_corners

_LOST_SECONDS = 2  # how long an object may go unseen and keep its track
# The filter's unit of time, in steps a second, whatever the video's rate. With the usual 30 it
# takes a box's trembling for changes of speed, and then loses the object behind an obstacle.
_FILTER_RATE = 4
# Boxes are compared at twice their size (buffered IoU, arXiv 2211.14317). So a new track, whose
# speed is still unknown, may move its own width in one frame.
_BUFFERING = np.array([1, 1, 2, 2], np.float32)
_LEAST_SIMILARITY = 0.25  # of a track and a box that continues it
_COMPLETED_WEIGHT = 0.6  # of a match that supposes a hidden part, so that a whole box wins
_HIDDEN_BELOW = 0.9  # of an object's recent size; a box that is smaller has a hidden part
_SIZE_MEMORY_SECONDS = 6

# From the (T, 4) corners that tracks predict and (N, 4) detected ones, to (T, N) values up to 1.
Similarity = Callable[[Floats, Floats], Floats]


def new_byte_track(similarity: Similarity) -> ByteTrackTracker:
    """Give it the score 1 for a box that may start a track, and 0 for one that only extends one."""
    return ByteTrackTracker(
        lost_track_buffer=30 * _LOST_SECONDS,  # its unit is always 1/30 s
        frame_rate=_FILTER_RATE,
        track_activation_threshold=0.5,
        high_conf_det_threshold=0.5,
        minimum_consecutive_frames=1,
        minimum_iou_threshold=_LEAST_SIMILARITY,
        state_estimator_class=_WholeBoxEstimator,
        iou=_Metric(similarity),
    )


def near_pairs(first: Floats, second: Floats) -> tuple[Ints, ...]:
    """The rows of (N, 4) and of (M, 4) corners that overlap when buffered. In a crowd, few do."""
    a, b = (to_corners(from_corners(corners) * _BUFFERING).T for corners in (first, second))
    a = a[..., None]
    return np.nonzero((a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3]))


def buffered_iou(first: Floats, second: Floats) -> Floats:
    """The (N,) IoU of two (N, 4) arrays of corners, at twice their size."""
    return paired_iou(from_corners(first) * _BUFFERING, from_corners(second) * _BUFFERING)


def partial_iou(predicted: Floats, detected: Floats) -> Floats:
    """As `buffered_iou`, but each detected box may also be just a part of the predicted one."""
    as_part = buffered_iou(predicted, _completed(detected, predicted, _size(predicted)))
    return np.maximum(buffered_iou(predicted, detected), _COMPLETED_WEIGHT * as_part)


class _WholeBoxEstimator(XYXYStateEstimator):
    """A Kalman filter that follows the whole object, also when only a part of it is seen."""

    def __init__(self, bbox: Floats) -> None:
        super().__init__(bbox)
        self._recent_size = _size(bbox)  # the largest of late

    def predict(self, frame_step: float = 1.0, frame_rate: float | None = None) -> None:
        fading = math.exp(-frame_step / _FILTER_RATE / _SIZE_MEMORY_SECONDS)
        self._recent_size = self._recent_size * fading
        super().predict(frame_step, frame_rate)

    def update(self, bbox: Floats | None) -> None:
        if bbox is not None:
            self._recent_size = np.maximum(self._recent_size, _size(bbox))
            bbox = _completed(bbox, self.state_to_bbox(), _HIDDEN_BELOW * self._recent_size)
        super().update(bbox)


class _Metric(IoU):
    """A similarity function in the form that ByteTrack takes."""

    def __init__(self, similarity: Similarity) -> None:
        self._similarity = similarity

    def compute(self, boxes_1: Floats, boxes_2: Floats) -> Floats:
        return self._similarity(boxes_1, boxes_2)


def _completed(seen: Floats, predicted: Floats, whole_size: Floats) -> Floats:
    """(..., 4) corners, lengthened to the (..., 2) `whole_size` on the axis that lacks more.

    The edge that is nearer to its prediction is taken for the object's own, and stays.
    """
    missing = np.maximum(whole_size - _size(seen), 0)
    shares = missing / np.maximum(whole_size, 1e-9)
    missing = missing * (shares >= shares[..., ::-1])
    errors = np.abs(seen - predicted)
    keeps_start = errors[..., :2] <= errors[..., 2:]
    return seen + np.concatenate([-missing * ~keeps_start, missing * keeps_start], axis=-1)


def _size(corners: Floats) -> Floats:
    return corners[..., 2:] - corners[..., :2]
