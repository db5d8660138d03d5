"""Reads a video file or URL with FFmpeg, through PyAV."""

import math
import os
import re
import threading
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import file_errors
from darknet_py.media.images import MAX_PIXELS, Pixels
from darknet_py.media.video.damage import DamageCounter
from darknet_py.media.video.frames import Frame, VideoSource, plausible_rate
from darknet_py.media.video.network import PLAYLIST_FORMATS, TIMEOUT_SECONDS, open_url

_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw the letters as a video
_MOST_ERRORS_IN_A_ROW = 1000
_LONGEST_BROADCAST_GAP = 10  # seconds; more than this is a restart of the stream's clock
_MOST_PIXEL_ASPECT = 8  # more is damage, and would make enormous pictures
_SERIES_NUMBER = re.compile(r"%\d*d")
_NOT_A_VIDEO = "it is damaged or not a video"


class DecodedVideo(VideoSource):
    """A file, or one connection to a URL. Reads on past damage, and warns of it at the end."""

    def __init__(self, location: Path | str, name: str, insecure: bool = False) -> None:
        """`location` is a Path for a file or a numbered series, and a str for a URL."""
        self.name, self._location, self._insecure = name, location, insecure
        self._container = self._open()
        # PyAV frees a playlist's open part twice if it is left to the garbage collector.
        self._close_unread = weakref.finalize(self, self._container.close)
        self._format = self._container.format.name
        # MPEG-TS and its like are made to be joined anywhere, and to lose bytes on the way.
        flags = av.format.Flags(self._container.format.flags)
        self._is_broadcast = av.format.Flags.ts_discont in flags
        try:
            self._stream = self._video_stream(self._container)
            self.rate = plausible_rate(self._stream.average_rate, self._stream.guessed_rate)
            # What has a length or a size is a file that lies elsewhere.
            has_size = (self._container.size or 0) > 0 and self._format not in PLAYLIST_FORMATS
            self.is_live = isinstance(location, str) and not (self._container.duration or has_size)
            self._damage = DamageCounter(self._container, self._stream, float(self.rate))
            self._frames = self._decode()
            self._first = next(self._frames, None)
            if self._first is None:
                raise self._unreadable(_NOT_A_VIDEO)
        except BaseException:
            self._close_unread()
            raise

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        assert self._first
        self._close_unread.detach()  # at exit, another thread may still be reading
        is_at_end = False
        try:
            yield self._first
            yield from self._frames
            is_at_end = not self.is_live
        finally:
            self._frames.close()
            self._container.close()
            if summary := self._damage.summary(is_at_end):
                warn(summary, self.name)

    def files(self) -> list[Path]:
        path = self._location
        if isinstance(path, str):
            return []
        if path.exists():
            return [path]
        pattern = r"\d+".join(map(re.escape, _SERIES_NUMBER.split(path.name)))
        files = path.parent.glob("*")
        return [file for file in files if re.fullmatch(pattern, file.name)]

    def has_constant_rate(self) -> bool:
        if not (isinstance(self._location, Path) and self._location.is_file()):
            return not self.is_live
        with closing(self._open()) as container, suppress(av.FFmpegError, IndexError):
            packets = container.demux(self._video_stream(container))
            starts = [float(p.pts * p.time_base) for p in packets if p.pts is not None]
            places = (np.array(starts) - min(starts, default=0)) * float(self.rate)
            return bool(np.all(np.abs(places - np.rint(places)) < 0.25))
        return True

    def _open(self) -> InputContainer:
        location = self._location
        try:
            if isinstance(location, str):
                return open_url(location, self.name, self._insecure)
            if not _SERIES_NUMBER.search(str(location)):
                with file_errors("read it", location):
                    location.stat()
            # Absolute, or FFmpeg would take a name with a colon for an address.
            return av.open(os.fspath(location.absolute()), metadata_errors="replace")
        except av.ExitError:
            raise self._unreadable(f"there is no answer in {TIMEOUT_SECONDS} s") from None
        except av.FFmpegError as error:
            # Only the cause: the error's own text holds the address with its password.
            is_access = isinstance(error, FileNotFoundError | PermissionError) or (
                isinstance(location, str) and not isinstance(error, av.InvalidDataError)
            )
            raise self._unreadable(str(error.strerror) if is_access else _NOT_A_VIDEO) from None

    def _video_stream(self, container: InputContainer) -> VideoStream:
        stream = container.streams.best("video")
        if self._format in _TEXT_FORMATS or not isinstance(stream, VideoStream):
            raise self._unreadable(_NOT_A_VIDEO)
        if stream.codec_context is None:
            raise self._unreadable("this FFmpeg has no decoder for it")
        if stream.width * stream.height > MAX_PIXELS:
            size = f"{stream.width}x{stream.height}"
            raise DarknetError(f"{size} is past the limit of {MAX_PIXELS:,} pixels", self.name)
        return stream

    def _unreadable(self, cause: str) -> DarknetError:
        return DarknetError(f"cannot get a frame from it: {cause}", self.name)

    def _decode(self) -> Generator[Frame, None, None]:
        length = (self._container.duration or math.inf) / av.time_base
        timeline = _Timeline(_LONGEST_BROADCAST_GAP if self._is_broadcast else length)
        converter, orientation = VideoReformatter(), None
        time_base = self._stream.time_base or 0
        for picture in self._pictures():
            try:
                pixels = converter.reformat(picture, format="bgr24").to_ndarray()
            except av.FFmpegError:
                self._damage.failed_packets += 1
                continue
            if orientation is None:
                orientation = _display_matrix(picture)
                aspect = self._stream.sample_aspect_ratio
                if aspect and max(aspect, 1 / aspect) <= _MOST_PIXEL_ASPECT:
                    self.pixel_aspect = 1 / aspect if _is_on_its_side(orientation) else aspect
            # AVI stores only the order of decoding, so its pts are FFmpeg's guesses.
            stamp = picture.dts if self._format == "avi" else picture.pts
            duration = float(max(0, picture.duration or 0) * time_base or 1 / self.rate)
            seconds = None if stamp is None else float(stamp * time_base)
            start = timeline.place(seconds, duration, picture.key_frame)
            self._damage.add_frame(picture, start)
            yield Frame(_upright(pixels, orientation), start, duration)

    def _pictures(self) -> Iterator[av.VideoFrame]:
        """The decoded frames, in FFmpeg's own pixel format."""
        decoder = self._stream.codec_context
        # Decoding several frames at once is faster, but would make a live picture late.
        decoder.thread_type = "SLICE" if self.is_live else "AUTO"
        for packet in self._packets():
            # This is the partial last packet of a file that is cut short. An error from it would
            # take with it the frames that the decoder's threads still hold.
            if packet.is_corrupt and not (self._is_broadcast or self.is_live):
                continue
            try:
                yield from decoder.decode(packet)
            except av.FFmpegError:
                # A live stream is joined between key frames, which is no damage.
                self._damage.failed_packets += bool(self._damage.frames) or not self.is_live
        with suppress(av.FFmpegError):
            yield from decoder.decode(None)  # those that it holds back for reordering

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """The video's packets. A file is read on after an error; a connection ends there."""
        errors_in_a_row = 0
        while errors_in_a_row < _MOST_ERRORS_IN_A_ROW:
            try:
                for packet in self._container.demux():
                    if packet.size:  # an empty one would tell the decoder that the video is over
                        errors_in_a_row = 0
                        self._damage.add_packet(packet)
                        if packet.stream_index == self._stream.index:
                            yield packet
                return
            except DarknetError as error:  # a playlist's next part cannot be fetched
                if not (self.is_live and self._damage.frames):
                    raise
                warn(error.cause, self.name)
                return
            # Older PyAVs raise IndexError when damage looks like the start of a new stream.
            except (av.FFmpegError, IndexError) as error:
                self._damage.has_lost_packets = True
                errors_in_a_row += 1
                is_bad_data = isinstance(error, av.InvalidDataError | IndexError)
                if isinstance(self._location, str) and not is_bad_data:
                    return


class _Timeline:
    """Turns time stamps into seconds since the first frame that never run backwards.

    Stamps may be missing, or start anew where recordings were joined.
    """

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._offset: float | None = None
        self._last_start = self._last_end = 0.0

    def place(self, stamp: float | None, duration: float, is_key_frame: bool) -> float:
        """The start of the next frame, given its time stamp in seconds."""
        start = self._last_end
        if stamp is not None:
            gap = math.inf if self._offset is None else stamp - self._offset - self._last_start
            if -1 < gap < 0 and not is_key_frame:  # damage can make the decoder release one late
                return self._last_start
            if self._offset is not None and 0 <= gap <= self._longest_gap:
                start = self._last_start + gap
            self._offset = stamp - start
        self._last_start, self._last_end = start, start + duration
        return start


def _display_matrix(picture: av.VideoFrame) -> list[int]:
    """The (a, b, c, d) with which a player turns or mirrors the picture.

    Phones store every video in landscape and set this. It takes (x, y) to (ax + cy, bx + dy).
    """
    stored = picture.side_data.get("DISPLAYMATRIX")
    return np.frombuffer(bytes(stored), np.int32)[[0, 1, 3, 4]].tolist() if stored else [1, 0, 0, 1]


def _is_on_its_side(matrix: list[int]) -> bool:
    return abs(matrix[1]) > abs(matrix[0])


def _upright(pixels: Any, matrix: list[int]) -> Pixels:
    """Applies a display matrix to (height, width, 3) pixels, to the nearest quarter turn."""
    a, b, c, d = matrix
    if _is_on_its_side(matrix):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
