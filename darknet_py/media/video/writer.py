"""Writes a video file with FFmpeg, through PyAV."""

import os
import re
import secrets
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from darknet_py.errors import DarknetError
from darknet_py.files.io import Draft, draft_path
from darknet_py.files.outputs import MARK, VIDEO
from darknet_py.media.images import Pixels, Size, as_pixels, image_size
from darknet_py.media.resize import letterboxed_size
from darknet_py.media.video.frames import VideoSource


class _Encoder(NamedTuple):
    """One of FFmpeg's encoders, set up for speed and for a quality that keeps captions sharp."""

    name: str
    options: dict[str, str]


# None of them holds frames back or reorders them. So a packet can carry its frame's duration, and
# a crash loses little. Slower presets would take more of the CPU than a tiny network does.
_H264 = _Encoder("libx264", {"preset": "ultrafast", "tune": "zerolatency", "crf": "21"})
_VP9 = _Encoder(
    "libvpx-vp9",
    {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "28", "b": "0"},
)
_DIVX_TAG = str(int.from_bytes(b"DIVX", "little"))  # as Darknet labels its .avi files
_FIXED_QUANTISER = {"qmin": "3", "qmax": "3"}
_MPEG4 = _Encoder("mpeg4", {**_FIXED_QUANTISER, "codec_tag": _DIVX_TAG})
_WMV = _Encoder("wmv2", _FIXED_QUANTISER)
# Each suffix's container, and its encoders by preference. An FFmpeg under the LGPL has no x264.
_FORMATS = {
    ".mp4": ("mp4", (_H264, _VP9)),
    ".m4v": ("mp4", (_H264, _VP9)),
    ".mov": ("mov", (_H264, _MPEG4._replace(options=_FIXED_QUANTISER))),
    ".mkv": ("matroska", (_H264, _VP9)),
    ".webm": ("webm", (_VP9,)),
    ".avi": ("avi", (_MPEG4,)),
    ".wmv": ("asf", (_WMV,)),
}
_TICK = Fraction(1, 60_000)  # seconds; exact for the usual rates, and MPEG-4 allows little finer
# With its index first, an MP4 plays in a browser before all of it has arrived.
_MP4_FILE = {"movflags": "faststart"}
# In fragments of a second, it is playable even if it is never finished.
_MP4_RECORDING = {"movflags": "hybrid_fragmented", "frag_duration": "1000000"}
_MILLISECOND_CONTAINERS = ("matroska", "webm", "asf")
_BT601 = 6  # FFmpeg's number for the colour matrix that its converter uses


def _has_our_mark(path: Path) -> bool:
    """Whether this program wrote the video."""
    with suppress(av.FFmpegError), av.open(_address(path), metadata_errors="replace") as container:
        return any(key.lower() == "comment" and MARK in x for key, x in container.metadata.items())
    return False


# An MP4's comment may lie at its end. The added bytes are the start of a .wmv file.
VIDEO_OUTPUT = VIDEO._replace(
    start=VIDEO.start + b"|" + re.escape(b"\x30\x26\xb2\x75"), is_earlier_output=_has_our_mark
)


class VideoWriter:
    """Encodes pictures at their own times, so that the video lasts as long as its source.

    The file gets its name in `close`, and an earlier one stays whole until then. FFmpeg runs in a
    thread of its own: it overlaps the caller's work, and Ctrl-C cannot stop it halfway.
    """

    def __init__(self, path: Path, source: VideoSource) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise DarknetError(f"a video's name ends in one of {', '.join(_FORMATS)}", path)
        self._path, self._rate, self._is_live = path, source.rate, source.is_live
        self._pixel_aspect = source.pixel_aspect
        self._format, encoders = _FORMATS[path.suffix.lower()]
        available = [encoder for encoder in encoders if encoder.name in av.codecs_available]
        if not available:
            cause = f"this FFmpeg has no {encoders[-1].name} encoder; choose another suffix"
            raise DarknetError(cause, path)
        self._encoder, self._tick = available[0], _tick(self._format, source)
        self._draft: Draft | None = None
        self._container: OutputContainer | None = None
        self._stream: VideoStream
        self._size: Size
        self._converter = VideoReformatter()
        self._last_tick = -1
        self._durations: dict[int | None, int] = {}  # in ticks, by start, of frames in the encoder
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def write(self, picture: Pixels, start: float, duration: float) -> None:
        """`picture` is RGB, and the times are in seconds. An error shows at the next call."""
        if self._pending:
            self._pending.result()
        self._pending = self._thread.submit(self._encode, picture, start, duration)

    def close(self) -> None:
        """Finish the video with the pictures that it has. With none, write nothing."""
        with self._thread:
            self._thread.submit(self._finish).result()

    def _open(self, size: Size) -> OutputContainer:
        options = {"flush_packets": "1"} if self._is_live else {}
        if self._format in ("mp4", "mov"):
            options |= _MP4_RECORDING if self._is_live else _MP4_FILE
        self._draft = Draft(self._path, self._recording_path if self._is_live else draft_path)
        container = av.open(
            _address(self._draft.path), "w", self._format, container_options=options
        )
        container.metadata["comment"] = MARK
        stream = container.add_stream(self._encoder.name, self._rate, dict(self._encoder.options))
        assert isinstance(stream, VideoStream)
        self._size, self._stream = size, stream
        # VP9 cannot state a pixel's shape, so its pictures are stretched to square pixels.
        stretch = self._pixel_aspect if self._encoder is _VP9 else 1
        stream.width, stream.height = _even((round(size[0] * stretch), size[1]))
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = self._tick
        stream.codec_context.sample_aspect_ratio = self._pixel_aspect / stretch
        stream.codec_context.colorspace = _BT601
        return container

    def _recording_path(self, target: Path) -> Path:
        """A live recording cannot be made again, so what a crash leaves of it must be found."""
        return target.with_suffix(f".unfinished.{secrets.randbelow(10**9)}{self._path.suffix}")

    def _encode(self, picture: Pixels, start: float, duration: float) -> None:
        with self._write_errors():
            self._container = self._container or self._open(image_size(picture))
            rgb = av.VideoFrame.from_ndarray(_fitted(picture, self._size), "rgb24")
            frame = self._converter.reformat(rgb, width=self._stream.width, format="yuv420p")
            frame.pts = self._last_tick = max(self._last_tick + 1, round(start / self._tick))
            frame.time_base = self._tick
            self._durations[frame.pts] = max(1, round(duration / self._tick))
            self._mux(self._container, self._stream.encode(frame))

    def _mux(self, container: OutputContainer, packets: "list[av.Packet[Any]]") -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            container.mux(packet)

    def _finish(self) -> None:
        if self._pending:
            self._pending.result()
        if self._container is None or self._draft is None:
            return
        with self._write_errors():
            self._mux(self._container, self._stream.encode(None))
            self._container.close()
            self._draft.finish()

    @contextmanager
    def _write_errors(self) -> Iterator[None]:
        """Tidy up after a failure, and turn it into our own error."""
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            if self._container:
                with suppress(av.FFmpegError):
                    self._container.close()
            cause = f"cannot write it: {error.strerror}"
            if draft := self._draft:
                if self._is_live and draft.path.is_file() and draft.path.stat().st_size:
                    cause += f"; the recording so far is in {draft.path}"
                else:
                    draft.discard()
            raise DarknetError(cause, self._path) from None


def _tick(container: str, source: VideoSource) -> Fraction:
    """The unit of a video's time stamps, in seconds."""
    if container in _MILLISECOND_CONTAINERS:
        return Fraction(1, 1000)
    if container != "avi":
        return _TICK
    # AVI has no time stamps, only a slot for each tick. A frame stays up through empty slots.
    rate = source.rate if source.has_constant_rate() else max(Fraction(120), 2 * source.rate)
    return (1 / rate).limit_denominator(_TICK.denominator)


def _even(size: Size) -> Size:
    """Colour is stored for blocks of 2x2 pixels, so an odd side gets one more."""
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def _fitted(picture: Pixels, size: Size) -> Pixels:
    """`picture` centred on black if it is not of `size`, then padded to even sides."""
    if image_size(picture) != size:  # a stream can change its size, and listed images differ
        width, height = letterboxed_size(image_size(picture), size)
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        margins = top, size[1] - height - top, left, size[0] - width - left
        scaled = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
        picture = as_pixels(cv2.copyMakeBorder(scaled, *margins, cv2.BORDER_CONSTANT))
    if _even(size) == size:
        return picture
    right, bottom = size[0] % 2, size[1] % 2
    return as_pixels(cv2.copyMakeBorder(picture, 0, bottom, 0, right, cv2.BORDER_REPLICATE))


def _address(path: Path) -> str:
    """Absolute, or FFmpeg would take a name with a colon for a URL."""
    return os.fspath(path.absolute())
