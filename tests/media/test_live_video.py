import threading
from itertools import islice

import cv2
import pytest

from darknet_py import DarknetError, DarknetWarning
from darknet_py.media.video import live
from darknet_py.media.video.sources import open_video
from tests.media.clips import mjpeg_camera, moving


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(live, "RECONNECT_SECONDS", 1)
    monkeypatch.setattr(live, "_RETRY_PAUSE_SECONDS", 0.05)


def test_a_stream_that_drops_is_taken_up_again_until_it_stays_away():
    starts = []
    with (
        mjpeg_camera([5, 0, 0, 7]) as url,
        pytest.warns(DarknetWarning) as caught,
        pytest.raises(DarknetError, match=r"has not come back in 1 s.*5XX"),
    ):
        starts.extend(frame.start for frame in open_video(url).frames(threading.Event()))
    assert len(starts) == 12
    assert starts[5] - starts[4] >= 0.15
    said = [str(warning.message).split(": ")[1][:10] for warning in caught]
    assert said == ["it dropped", "reconnecte", "it dropped"]


def test_a_stream_that_goes_silent_counts_as_dropped(monkeypatch):
    monkeypatch.setattr("darknet_py.media.video.network.TIMEOUT_SECONDS", 0.5)
    with mjpeg_camera([5, 5], silent_seconds=600) as url, pytest.warns(DarknetWarning) as caught:
        assert len(list(islice(open_video(url).frames(threading.Event()), 7))) == 7
    assert "reconnected" in str(caught[-1].message)


def test_stopping_ends_the_wait_without_an_error():
    stop = threading.Event()
    with mjpeg_camera([3]) as url:
        frames = open_video(url).frames(stop)
        assert len(list(islice(frames, 3))) == 3
        stop.set()
        assert list(frames) == []


def test_a_camera_that_is_plugged_in_again_goes_on(monkeypatch):
    sessions = iter([moving(2), [], moving(3)])

    class Camera:
        def __init__(self, number):
            self.images = list(next(sessions, []))

        def read(self):
            return (True, self.images.pop()) if self.images else (False, None)

        def get(self, _):
            return 0

        def release(self):
            self.images.clear()

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    with pytest.warns(DarknetWarning, match="camera 2: (it dropped|reconnected)"):
        assert len(list(islice(open_video(2).frames(threading.Event()), 5))) == 5
    with pytest.raises(DarknetError, match="camera 2: cannot get a frame"):
        open_video(2)
