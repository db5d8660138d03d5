import stat
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.media.video.sources import open_video
from tests.files.full_disk import files_limited_to
from tests.media.clips import make_clip, moving, read_frames, seconds_of
from tests.support import linux_only, posix_only

SUFFIXES = [".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv"]


def writer_for(name, source):
    from darknet_py.media.video.writer import VideoWriter

    return closing(VideoWriter(Path(name), source))


def copy_video(source_name, name):
    source = open_video(source_name)
    with writer_for(name, source) as writer:
        for frame in source.frames(threading.Event()):
            writer.write(frame.pixels[..., ::-1], frame.start, frame.duration)


def write_pictures(name, pictures, is_live=False):
    source = open_video(make_clip("in.avi", moving(1)))
    source.is_live = is_live
    with writer_for(name, source) as writer:
        for number, picture in enumerate(pictures):
            writer.write(picture, number / 25, 1 / 25)


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rate", [0.5, 66.667, 119.737])
def test_a_video_lasts_as_long_as_its_source(rate, suffix):
    copy_video(make_clip("in.mp4", moving(40), rate), f"out{suffix}")
    starts = [frame.start for frame in read_frames(f"out{suffix}")]
    assert starts == pytest.approx(np.arange(40) / rate, abs=0.002)
    assert seconds_of(f"out{suffix}") == pytest.approx(40 / rate, abs=0.003)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source", ["in.mp4", "in.mkv"])
def test_a_variable_rate_is_kept(source, suffix):
    times = np.cumsum([0, *[0.2] * 10, 3, *[0.017] * 30]).tolist()
    copy_video(make_clip(source, moving(len(times)), times=times), f"out{suffix}")
    starts = [frame.start for frame in read_frames(f"out{suffix}")]
    assert starts == pytest.approx(times, abs=0.005)
    assert seconds_of(f"out{suffix}") == pytest.approx(seconds_of(source), abs=0.05)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_odd_size_loses_no_pixel_and_colours_stay(suffix):
    picture = np.full((33, 47, 3), (200, 40, 90), np.uint8)
    write_pictures(f"out{suffix}", [picture] * 2)
    pixels = read_frames(f"out{suffix}")[1].pixels
    assert pixels.shape[:2] == (34, 48)
    assert np.abs(pixels[:33, :47, ::-1] - picture.astype(int)).max() <= 5


def test_a_picture_of_another_size_keeps_its_shape():
    write_pictures("out.mp4", [np.full((32, width, 3), 255, np.uint8) for width in (64, 32)])
    row = read_frames("out.mp4")[1].pixels[16, :, 0]
    assert np.flatnonzero(row > 128).tolist() == list(range(16, 48))


@pytest.mark.parametrize(("missing", "codec"), [(set(), b"avc1"), ({"libx264"}, b"vp09")])
def test_an_mp4_has_a_codec_that_browsers_play_and_its_index_first(missing, codec, monkeypatch):
    import av

    monkeypatch.setattr(av, "codecs_available", av.codecs_available - missing)
    write_pictures("out.mp4", moving(3))
    data = Path("out.mp4").read_bytes()
    assert data.index(b"moov") < data.rindex(codec) < data.index(b"mdat")


@linux_only
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_is_an_error_and_the_earlier_video_stays(suffix):
    name = f"out{suffix}"
    write_pictures(name, noise(20))
    earlier = Path(name).read_bytes()
    for room in (len(earlier) // 4, len(earlier) - 20):
        with files_limited_to(room), pytest.raises(DarknetError, match=f"{name}: cannot write it"):
            write_pictures(name, noise(20))
        assert Path(name).read_bytes() == earlier
        assert {path.name for path in Path().iterdir()} == {"in.avi", name}


@linux_only
@pytest.mark.filterwarnings("ignore:.*damaged")
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_live_recording_survives_a_full_disk(suffix):
    with files_limited_to(200_000), pytest.raises(DarknetError, match="so far is in") as caught:
        write_pictures(f"out{suffix}", noise(300), is_live=True)
    assert len(read_frames(str(caught.value).rpartition(" is in ")[2])) > 25


@posix_only
def test_the_mode_of_a_replaced_video_stays():
    Path("out.mp4").touch(0o600)
    write_pictures("out.mp4", moving(2))
    assert stat.S_IMODE(Path("out.mp4").stat().st_mode) == 0o600


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pixels_that_are_not_square_keep_their_shape(suffix):
    make_clip("in.mp4", moving(3), codec="h264", **{"x264-params": "sar=40/33"})
    copy_video("in.mp4", f"out{suffix}")
    written = open_video(f"out{suffix}")
    height, width = next(written.frames(threading.Event())).pixels.shape[:2]
    assert width * written.pixel_aspect / height == pytest.approx(64 / 48 * 40 / 33, abs=0.02)
