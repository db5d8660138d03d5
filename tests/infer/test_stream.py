import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, DarknetWarning
from darknet_py.cfg.plan import load_plan
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.stream import FrameDetector, stream_detections
from darknet_py.media.images import read_image
from darknet_py.media.video.frames import Frame, VideoSource
from tests.media.clips import make_clip
from tests.support import ROOT

NAMES = ["red", "green", "blue", *map(str, range(3, 80))]


class PatchFinder(Engine):
    """Stands in for a network. It finds red, green and blue patches, scored by brightness."""

    streams = 2

    def likely_rows(self, images, thresh):
        return [self._rows(image, thresh) for image in images]

    def _rows(self, image, thresh):
        rows, (height, width) = [], image.shape[:2]
        for colour in range(3):
            mask = image[..., colour] > 30 + np.delete(image, colour, 2).max(2).astype(int)
            for x, y, w, h, area in cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]:
                box = np.array([x + w / 2, y + h / 2, w, h]) / ((width, height) * 2)
                score = image[y + h // 2, x + w // 2, colour] / 255
                if area > 20 and score > thresh:
                    rows.append([*box, score, *np.eye(80)[colour]])
        return np.array(rows, np.float32).reshape(-1, 85)


@pytest.fixture(scope="module")
def predictor():
    plan = load_plan(ROOT / "cfg/yolov4-tiny.cfg", ["net.width=160", "net.height=96"])
    return Predictor(PatchFinder(plan))


def scene(step):
    """Red goes right behind a wall. Green stands, and is dim for most of the time."""
    image = np.zeros((96, 160, 3), np.uint8)
    image[16:40, 3 * step : 3 * step + 16, 2] = 230
    image[:48, 66:96] = 120
    image[64:88, 20:36, 1] = 90 if 4 < step < 40 else 230
    return image


def test_tracking_a_clip_changes_no_box(predictor):
    make_clip("clip.mp4", [scene(step) for step in range(45)], rate=10, qmax="2")
    plain = list(stream_detections(predictor, "clip.mp4", NAMES, 0.5))
    tracked = list(stream_detections(predictor, "clip.mp4", NAMES, 0.5, lines=[(80, 0, 80, 96)]))
    assert {len(found) for found in plain} == {0, 1, 2}
    for number, (before, after) in enumerate(zip(plain, tracked, strict=True)):
        assert np.array_equal(before.xyxy, after.xyxy)
        assert np.array_equal(before.confidence, after.confidence)
        assert before.track_id is before.counts is None
        assert (before.frame_number, before.time) == (number + 1, pytest.approx(number / 10))
    assert len({pair for x in tracked for pair in zip(x.class_name, x.track_id, strict=True)}) == 2
    last = tracked[-1]
    assert last.counts.objects == {"red": 1, "green": 1}
    assert last.counts.crossings == [{"left": {}, "right": {"red": 1}}]
    assert last.draw()[90, 80].tolist() == [0, 230, 255]


def test_images_are_tracked_in_the_order_of_their_numbers(predictor):
    for step in range(4):
        cv2.imwrite(f"{8 + step}.png", scene(step))
    Path("9.png").write_bytes(b"")
    with pytest.warns(DarknetWarning, match="9.png"):
        results = list(stream_detections(predictor, ".", NAMES, 0.5, track=True))
    assert [(x.frame_number, x.time) for x in results] == [(1, 0), (3, 0.08), (4, 0.12)]
    assert results[-1].counts.objects == {"red": 1, "green": 1}


@pytest.mark.parametrize("form", [list, iter, np.stack, "refilled", "files"])
def test_the_callers_own_frames_are_tracked(predictor, form):
    frames = [scene(step) for step in range(45)]
    if form == "refilled":
        buffer = scene(0)
        given = (np.copyto(buffer, frame) or buffer for frame in frames)
    elif form == "files":
        given = (cv2.imencode(".png", frame)[1].tobytes() for frame in frames)
    else:
        given = form(frames)
    results = stream_detections(predictor, given, NAMES, 0.5, lines=[(80, 0, 80, 96)], fps=10)
    for number, found in enumerate(results):
        assert (found.frame_number, found.time) == (number + 1, number / 10)
        assert np.array_equal(read_image(found.source), read_image(frames[number]))
    assert found.counts.objects == {"red": 1, "green": 1}
    assert found.counts.crossings == [{"left": {}, "right": {"red": 1}}]


@pytest.mark.parametrize(
    ("source", "fps", "message"),
    [
        (scene(0), None, "not one ndarray"),
        (scene(0)[..., 0], None, "not one ndarray"),
        (b"\xff\xd8", None, "not one bytes"),
        (None, None, "not one NoneType"),
        ([scene(0), None], None, "frame 2: an image is"),
        (["a.jpg", "b.jpg"], None, "none of the 2 images"),
        ([scene(0)], 0, "fps is a number"),
        ("clip.mp4", 10, "their own times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_series_of_frames_is_refused(predictor, source, fps, message):
    with pytest.raises(DarknetError, match=message):
        list(stream_detections(predictor, source, NAMES, 0.5, fps=fps))


class Camera(VideoSource):
    is_live = True

    def frames(self, stop):
        for step in range(20):
            yield Frame(scene(step), step / 10, 0.1)
            time.sleep(0.005)


def test_a_slow_caller_sees_the_dropped_frames_as_gaps(predictor):
    results = []
    for _, result in FrameDetector(predictor, NAMES, 0.25, track=True).in_video(Camera()):
        results.append(result)
        time.sleep(0.2)
    assert len(results) < results[-1].number == 20
    assert [x.time for x in results] == [(x.number - 1) / 10 for x in results]


def test_an_error_in_the_background_reaches_the_caller(predictor):
    class SlowToClose(Camera):
        def frames(self, stop):
            try:
                yield from super().frames(stop)
            finally:
                time.sleep(0.3)

    detector = FrameDetector(predictor, NAMES, 0.25, lines=["0,500,160,500"])
    with pytest.raises(DarknetError, match="160x96"):
        list(detector.in_video(SlowToClose()))


def test_a_missing_tracker_is_explained(predictor, monkeypatch):
    for name in ("tracker", "byte_track"):
        monkeypatch.delitem(sys.modules, f"darknet_py.tracking.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "trackers", None)
    with pytest.raises(DarknetError, match='pip install "trackers'):
        FrameDetector(predictor, NAMES, 0.25, track=True)
