import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import write_video

DEMO = "detector demo net.data net.cfg start.weights"


def frames_of(path):
    capture = cv2.VideoCapture(str(path))
    rate, frames = capture.get(cv2.CAP_PROP_FPS), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return rate, frames


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".webm"])
def test_every_frame_comes_out_once_at_the_sources_rate(darknet, project, suffix):
    write_video("in.avi", [np.full((64, 96, 3), 20 * n, np.uint8) for n in range(12)], 12.5)
    result = darknet(f"{DEMO} in.avi -out_filename out{suffix} -dontdraw_bbox")
    rate, frames = frames_of(f"out{suffix}")
    assert (result.status, result.err, rate) == (0, "", 12.5)
    assert [frame.mean() for frame in frames] == pytest.approx(range(0, 240, 20), abs=6)


def test_each_frame_has_its_own_boxes(darknet, project):
    image = cv2.imread("image.png")
    write_video("in.avi", [np.roll(image, 9 * n, axis=1) for n in range(5)])
    result = darknet(f"{DEMO} in.avi -json_file_output demo.json -prefix out/f -ext_output")
    assert result.out.count("Objects:") == len(list(Path("out").glob("f_0000000?.jpg"))) == 5
    assert re.search(r"\d+% \t\(left_x: +\d+   top_y", result.out)
    for number, frame in enumerate(frames_of("in.avi")[1]):
        cv2.imwrite(f"still_{number}.png", frame)
    darknet("detector test net.data net.cfg start.weights still_*.png -out test.json")
    demo, test = (json.loads(Path(f"{name}.json").read_text()) for name in ("demo", "test"))
    assert [frame["objects"] for frame in demo] == [frame["objects"] for frame in test]


def test_the_time_limit_ends_an_endless_run(darknet, project):
    write_video("in.avi", [cv2.imread("image.png")])
    result = darknet(f"{DEMO} in.avi -benchmark -time_limit_sec 1 -json_port 0 -mjpeg_port 0")
    assert (result.status, result.err.count("http://127.0.0.1:")) == (0, 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gone.mp4", "gone.mp4: cannot read it"),
        ("net.cfg", "damaged or not a video"),
        ("in.avi -out_filename in.avi", "an input of the command"),
        ("in.avi -out_filename out.gif", "ends in one of"),
        ("in.avi -out_filename folder.mp4", "cannot write it"),
    ],
)
def test_mistakes_are_explained(darknet, project, words, message):
    write_video("in.avi", [cv2.imread("image.png")])
    Path("folder.mp4").mkdir()
    result = darknet(f"{DEMO} {words}")
    assert result.status == 1
    assert message in result.err
