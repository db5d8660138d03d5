import re
import sys
import threading
import warnings
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, DarknetWarning
from darknet_py.media.video.sources import open_video
from tests.media.clips import make_clip, moving, packet_places, read_frames
from tests.media.damage import damaged_copies
from tests.support import run_python, serving

CLIPS = [
    ("a.mp4", "h264"), ("a.mov", "mpeg4"), ("a.mkv", "h264"), ("a.webm", "vp8"),
    ("a.avi", "mjpeg"), ("b.avi", "h264"), ("a.ts", "mpeg2video"), ("a.flv", "flv"),
]  # fmt: skip


def frames_and_loss(path):
    """How many frames are read, and how many the warning says are not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frames = read_frames(path)
    loss = re.search(r"(\d+) of \d+ frames could not", " ".join(str(x.message) for x in caught))
    return len(frames), int(loss[1]) if loss else 0


@pytest.mark.parametrize(("name", "codec"), [*CLIPS, ("a.h264", "h264"), ("a.mpg", "mpeg2video")])
def test_a_whole_video_gives_opencvs_pixels_at_steady_times(name, codec):
    frames = read_frames(make_clip(name, moving(30), codec=codec))
    assert np.abs(frames[0].pixels.astype(int) - cv2.VideoCapture(name).read()[1]).mean() < 2
    assert [frame.start for frame in frames] == pytest.approx(np.arange(30) / 25, abs=0.041)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sound_that_outlasts_the_pictures_is_no_loss(name):
    assert len(read_frames(make_clip(name, moving(25), sound_seconds=3))) == 25


@pytest.mark.parametrize(("name", "codec"), CLIPS[:7])
def test_the_frames_after_a_damaged_packet_are_read_and_the_loss_is_counted(name, codec):
    clean = make_clip(name, moving(96), codec=codec).read_bytes()
    place, losses = packet_places(name)[17][0], []
    for offset in (-4, 0, 4):
        data = bytearray(clean)
        data[place + offset : place + offset + 8] = b"\xf7" * 8
        Path(name).write_bytes(data)
        read, lost = frames_and_loss(name)
        assert (read + lost, read > 60) == (96, True)
        losses.append(lost)
    assert any(losses)


def test_damage_that_the_decoder_papers_over_is_counted():
    data = bytearray(make_clip("a.mp4", moving(30)).read_bytes())
    place, size = packet_places("a.mp4")[12]
    data[place + size // 2 : place + size // 2 + 8] = bytes(8)
    Path("a.mp4").write_bytes(data)
    with pytest.warns(DarknetWarning, match=r"a\.mp4: it is damaged: 1 of the frames read show"):
        assert len(read_frames("a.mp4")) == 30


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.flv"])
def test_a_video_that_is_cut_short_says_how_much_is_missing(name):
    data = make_clip(name, moving(60), codec="flv" if "flv" in name else "mjpeg").read_bytes()
    Path(name).write_bytes(data[: packet_places(name)[40][0]])
    assert frames_and_loss(name) == (40, 20)


def test_joined_recordings_play_one_after_the_other():
    Path("joined.ts").write_bytes(2 * make_clip("a.ts", moving(12), codec="h264").read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the packets' counters jump at the joint
        starts = [frame.start for frame in read_frames("joined.ts")]
    assert starts == pytest.approx(np.arange(24) / 25)


@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),  # a phone held upright
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_a_phones_video_is_turned_upright(matrix, upright):
    data = bytearray(make_clip("a.mp4", moving(2)).read_bytes())
    place = data.index(b"tkhd") + 44
    fields = np.array([*matrix[:2], 0, *matrix[2:]]) << 16
    data[place : place + 20] = fields.astype(">i4").tobytes()
    Path("phone.mp4").write_bytes(data)
    assert np.array_equal(read_frames("phone.mp4")[1].pixels, upright(read_frames("a.mp4")[1][0]))


def test_a_numbered_series_is_a_video():
    for number, image in enumerate(moving(3)):
        cv2.imwrite(f"frame_{number:03}.png", image)
    assert np.array_equal([frame.pixels for frame in read_frames("frame_%03d.png")], moving(3))
    assert len(open_video("frame_%03d.png").files()) == 3


@pytest.mark.parametrize("name", ["猫 100%d.mp4", "wow ! a.mp4"])
def test_a_files_name_is_only_a_name(name):
    make_clip("a.mp4", moving(3)).rename(name)
    assert len(read_frames(name)) == 3


def test_a_file_on_a_server_is_read_once_and_whole():
    make_clip("a.ts", moving(30), codec="h264")
    with serving(".") as url:
        video = open_video(f"{url}/a.ts")
        assert not video.is_live
        assert len(list(video.frames(threading.Event()))) == 30


def test_an_error_names_the_servers_answer_and_hides_the_password():
    with serving(".") as url, pytest.raises(DarknetError, match="404") as caught:
        open_video(url.replace("//", "//me:se!cret@") + "/gone.mp4?token=cret")
    assert "cret" not in str(caught.value)


@pytest.mark.parametrize("name", ["notes.txt", "notes.nfo", "notes.bin", "notes.mp4"])
def test_text_is_not_played(name):
    Path(name).write_text("Some words on a line.\n" * 1000)
    with pytest.raises(DarknetError, match="not a video"):
        open_video(name)


@pytest.mark.parametrize("pipeline", ["videotestsrc ! appsink", "videotestsrc pattern=1 !appsink"])
def test_a_pipeline_without_gstreamer_says_so(pipeline, monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(DarknetError, match="this OpenCV is built without GStreamer"):
        open_video(pipeline)


def test_only_videos_need_pyav(monkeypatch):
    modules = "darknet_py.detector, darknet_py.cli.commands.demo"
    run_python("-c", f"import sys; sys.modules['av'] = None; import {modules}")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(DarknetError, match="pip install av"):
        open_video("a.mp4")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "codec"), CLIPS)
def test_a_damaged_video_is_read_or_refused_with_our_error(name, codec):
    read = 0
    for data in damaged_copies(make_clip(name, moving(8), codec=codec).read_bytes(), 40):
        Path(name).write_bytes(data)
        try:
            open_video(name).has_constant_rate()
            frames = read_frames(name)
        except DarknetError:
            continue
        starts, read = [frame.start for frame in frames], read + 1
        assert starts == sorted(starts)
        assert all(frame.pixels.shape[2] == 3 and frame.duration > 0 for frame in frames)
    assert 0 < read < 40


@pytest.mark.parametrize("name", ["a.ts", "a.flv"])
def test_a_pause_is_not_called_damage(name):
    times = [number / 25 + 2 * (number >= 20) for number in range(40)]
    make_clip(name, moving(40), times=times, codec="h264")
    with pytest.warns(DarknetWarning, match="gap of 2.00 s: either the recording paused"):
        assert [frame.start for frame in read_frames(name)] == pytest.approx(times)


@pytest.mark.parametrize(
    ("codec", "options", "lost"),
    [
        ("h264", {"g": "250", "bf": "0"}, slice(20, 25)),
        ("h264", {"g": "250", "profile": "baseline"}, slice(20, 21)),
        ("h264", {}, slice(10, 20)),
        ("h264", {}, slice(1, 3)),
        ("h264", {"x264-params": "b-adapt=0:b-pyramid=none"}, slice(14, 15)),  # none refers to it
        ("hevc", {"x265-params": "log-level=none"}, slice(10, 20)),
    ],
)
def test_frames_do_not_go_from_a_raw_stream_without_a_word(codec, options, lost):
    path = make_clip(f"a.{codec}", moving(60), codec=codec, **options)
    whole, starts = path.read_bytes(), [start for start, _ in packet_places(path)]
    path.write_bytes(2 * whole)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(read_frames(path)) == 120
    path.write_bytes(whole[: starts[lost.start]] + whole[starts[lost.stop] :])
    with pytest.warns(DarknetWarning, match="damaged"):
        assert len(read_frames(path)) < 60


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_blank_over_whole_groups_of_a_raw_stream_is_noticed(codec):
    path = make_clip(f"a.{codec}", moving(60), codec=codec, **{"x265-params": "log-level=none"})
    data, places = bytearray(path.read_bytes()), packet_places(path)
    start, end = places[12][0], places[36][0]
    data[start - 2 : end] = bytes(end - start) + b"\x77\x77"
    path.write_bytes(data)
    with pytest.warns(DarknetWarning, match="parts of it are missing"):
        assert len(read_frames(path)) < 60


@pytest.mark.parametrize(
    "settings",
    [
        "bframes=16:b-adapt=0:keyint=250", "open-gop=1", "interlaced=1", "slices=3", "keyint=1",
        "intra-refresh=1", "nal-hrd=cbr:bitrate=500:vbv-maxrate=500:vbv-bufsize=500", "pulldown=32",
    ],
)  # fmt: skip
def test_a_whole_raw_stream_of_any_structure_gives_no_warning(settings):
    clip = make_clip("a.h264", moving(100), codec="h264", **{"x264-params": settings})
    assert len(read_frames(clip)) == 100
