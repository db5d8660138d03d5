import json
import re
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py.media.video import live
from tests.media.clips import make_clip, mjpeg_camera, moving, read_frames
from tests.support import finish, posix_only, start, write_video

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
    assert (result.err, rate) == ("", 12.5)
    assert [frame.mean() for frame in frames] == pytest.approx(range(0, 240, 20), abs=6)


@pytest.mark.parametrize(("aspect", "width"), [("3/2", 96), ("1/2", 32), ("60/1", 64)])
def test_pictures_of_a_video_have_square_pixels(darknet, project, aspect, width):
    make_clip("in.mp4", moving(1), codec="h264", **{"x264-params": f"sar={aspect}"})
    darknet(f"{DEMO} in.mp4 -prefix f")
    assert cv2.imread("f_00000001.jpg").shape == (48, width, 3)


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


def test_tracking_adds_ids_and_counts_to_the_same_boxes(darknet, project):
    write_video("in.avi", [cv2.imread("image.png")] * 3)
    darknet(f"{DEMO} in.avi -thresh 0.5 -json_file_output plain.json")
    result = darknet(f"{DEMO} in.avi -thresh 0.5 -json_file_output ids.json -line 0,30,60,30")
    plain, tracked = (json.loads(Path(f"{name}.json").read_text()) for name in ("plain", "ids"))
    ids = [[x.pop("track_id") for x in frame["objects"]] for frame in tracked]
    assert [frame["objects"] for frame in tracked] == [frame["objects"] for frame in plain]
    assert ids[0] == ids[1] == ids[2] != []
    assert [frame["time"] for frame in tracked] == [0, 0.04, 0.08]
    assert sum(tracked[-1]["counts"]["objects"].values()) == len(set(ids[0]))
    assert "\ttrack_id: 1\n" in result.out and "Crossed line 1 down: none" in result.out


def test_the_time_limit_ends_an_endless_run(darknet, project):
    write_video("in.avi", [cv2.imread("image.png")])
    result = darknet(f"{DEMO} in.avi -benchmark -time_limit_sec 1 -json_port 0 -mjpeg_port 0")
    assert result.err.count("http://127.0.0.1:") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gone.mp4", "gone.mp4: cannot read it"),
        ("net.cfg", "damaged or not a video"),
        ("in.avi -out_filename in.avi", "an input of the command"),
        ("in.avi -out_filename out.gif", "ends in one of"),
        ("in.avi -out_filename folder.mp4", "this is a folder"),
        ("in.avi -out_filename a.mp4 -json_file_output a.mp4", "two outputs"),
        ("in.avi -json_file_output net.data", "an input of the command"),
        ("in.avi -line 1,2,3", "a line is four numbers"),
        ("in.avi -line 0,900,50,900", "does not pass through"),
        ("gone.txt", "gone.txt: cannot read it"),
    ],
)
def test_mistakes_are_explained(darknet, project, words, message):
    write_video("in.avi", [cv2.imread("image.png")])
    Path("folder.mp4").mkdir()
    assert message in darknet(f"{DEMO} {words}", status=1).err


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".avi", ".mkv", ".webm", ".wmv"])
def test_only_an_earlier_output_is_replaced_unasked(darknet, project, suffix):
    make_clip("in.avi", moving(2))
    footage = make_clip(f"a{suffix}", moving(3), codec="vp8" if suffix == ".webm" else "mpeg4")
    before, line = footage.read_bytes(), f"{DEMO} in.avi -out_filename {footage}"
    assert "-overwrite" in darknet(line, status=1).err
    assert footage.read_bytes() == before
    darknet(line, "-overwrite")
    darknet(line)
    assert len(read_frames(footage)) == 2


def test_a_prefix_replaces_only_its_own_pictures(darknet, project):
    make_clip("in.avi", moving(2))
    for _ in range(2):
        darknet(f"{DEMO} in.avi -prefix ours")
    assert "an input" in darknet(f"{DEMO} ours_%08d.jpg -prefix ours", status=1).err
    cv2.imwrite("photo_00000002.jpg", moving(1)[0])
    assert "-overwrite" in darknet(f"{DEMO} in.avi -prefix photo", status=1).err


def test_a_list_is_played_as_its_images(darknet, project):
    cv2.imwrite("wide.png", cv2.resize(cv2.imread("image.png"), (150, 70)))
    Path("valid.txt").write_bytes(b"\xef\xbb\xbfimage.png\r\ngone.png\r\nwide.png")
    result = darknet(f"{DEMO} valid.txt -json_file_output demo.json -out_filename out.mp4")
    assert "valid.txt: 1 of 3 images cannot be read, so they are skipped\n  gone.png" in result.err
    darknet("detector test net.data net.cfg start.weights image.png wide.png -out test.json")
    assert Path("demo.json").read_text() == Path("test.json").read_text()
    assert len(read_frames("out.mp4")) == 2


def test_a_lost_stream_is_an_error_that_keeps_what_was_recorded(darknet, project, monkeypatch):
    monkeypatch.setattr(live, "RECONNECT_SECONDS", 0)
    with mjpeg_camera([20]) as url:
        result = darknet(f"{DEMO} {url} -out_filename a.mp4 -json_file_output a.json", status=1)
    assert re.search("warning: .*reconnecting.*\nerror: .*has not come back", result.err)
    assert len(read_frames("a.mp4")) == len(json.loads(Path("a.json").read_text())) > 0
    assert not list(Path().glob("*unfinished*"))


@posix_only
@pytest.mark.parametrize("ending", ["SIGHUP", "closed output"])
def test_an_early_end_leaves_a_playable_video_and_no_draft(project, ending):
    make_clip("in.avi", moving(1))
    before = set(Path().iterdir())
    process = start(f"{DEMO} in.avi -benchmark -out_filename a.mp4 -json_file_output a.json")
    for _ in range(5):
        next(line for line in process.stdout if line.startswith("FPS"))
    if ending == "SIGHUP":
        process.send_signal(signal.SIGHUP)
    else:
        process.stdout.close()
        process.stdout = None
    assert finish(process, status=130 if ending == "SIGHUP" else 141).err == ""
    assert set(Path().iterdir()) - before == {Path("a.mp4"), Path("a.json")}
    assert min(len(read_frames("a.mp4")), len(json.loads(Path("a.json").read_text()))) >= 5
