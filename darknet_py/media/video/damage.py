"""Counts what is lost from a damaged video. FFmpeg reports only some of it as errors."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

from darknet_py.media.video.h264 import FrameGaps

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer
    from av.video.stream import VideoStream

# Other containers' lengths are FFmpeg's estimates.
_FORMATS_WITH_A_LENGTH = ("mov", "matroska", "avi", "asf", "flv")
# In these FFmpeg skips damage without an error, which leaves only a hole in the time stamps.
_FORMATS_WITH_SILENT_LOSS = ("mpegts", "mpeg", "flv", "asf")
# H.264 and H.265 forbid these bytes. They end a block that a disk or a download has left blank.
_END_OF_A_BLANK = re.compile(rb"\0\0\0[^\0\1]")
_STEADY_SHARE = 0.9
_MATROSKA_HEADER_BYTES = 64  # more than lie between two packets of a whole file


class DamageCounter:
    """Watches a video's packets and frames go by, and says at the end what was wrong."""

    def __init__(self, container: InputContainer, stream: VideoStream, rate: float) -> None:
        self._stream_index, self._rate = stream.index, rate
        self._format = container.format.name.partition(",")[0]
        self._stated_seconds = _stated_seconds(container, stream, self._format)
        self.frames = self.failed_packets = 0
        self.has_lost_packets = False  # the container is damaged, and not only pictures in it
        self._packets = self._blemished_frames = 0
        self._video_start, self._video_end, self._end = math.inf, -math.inf, 0.0  # seconds
        self._gaps, self._has_blanks, self._is_interlaced = FrameGaps(), False, False
        self._next_byte: int | None = None
        self._last_start, self._frames_on_time, self._frames_in_holes = 0.0, 0, 0

    def add_packet(self, packet: Packet[Any]) -> None:
        """Takes the packets of every stream, sound included."""
        is_video = packet.stream_index == self._stream_index
        stamp = packet.dts if packet.pts is None or self._format == "avi" else packet.pts
        start = None if stamp is None else float(stamp * packet.time_base)
        if self._format == "matroska" and packet.pos is not None:
            # FFmpeg jumps from a damaged block to the next cluster without an error.
            skipped = packet.pos - (self._next_byte or packet.pos)
            self.has_lost_packets |= skipped > _MATROSKA_HEADER_BYTES
            # Packets of sound may share one block, and so one position.
            self._next_byte = max(packet.pos, self._next_byte or 0) + packet.size
        if self._format in ("h264", "hevc"):
            self._has_blanks |= bool(_END_OF_A_BLANK.search(bytes(packet)))
        if self._format == "h264":
            self._gaps.add(bytes(packet))
        # A file that was trimmed without encoding it again starts with packets that are not shown.
        if is_video and not packet.is_discard:
            self._packets += 1
            self.has_lost_packets |= packet.is_corrupt
        # A time far past the end is itself damage.
        if start is not None and not 0 < 2 * self._stated_seconds < start - self._video_start:
            end = start + (float((packet.duration or 0) * packet.time_base) or 1 / self._rate)
            self._end = max(self._end, end)
            if is_video and not packet.is_discard:
                self._video_start = min(self._video_start, start)
                self._video_end = max(self._video_end, end)

    def add_frame(self, frame: VideoFrame, start: float) -> None:
        """`start` is in seconds since the first frame."""
        periods = round((start - self._last_start) * self._rate)
        if self.frames:
            self._frames_on_time += periods == 1
            self._frames_in_holes += periods - 1  # an early frame makes up for a late one
        self._last_start = start
        self.frames += 1
        self._blemished_frames += frame.is_corrupt
        self._is_interlaced |= frame.interlaced_frame

    def summary(self, is_at_end: bool) -> str | None:
        """A sentence for the user, or None if nothing was wrong."""
        lost, is_exact = self._lost_frames() if is_at_end else (self.failed_packets, True)
        has_signs = self.has_lost_packets or self.failed_packets or self._blemished_frames
        if lost and lost == self._frames_in_holes and not (has_signs or is_exact):
            # Nothing in these formats tells a pause from frames that FFmpeg has skipped.
            return (
                f"its time stamps have a gap of {lost / self._rate:.2f} s: either the recording "
                f"paused, or about {lost} of {self.frames + lost} frames could not be read"
            )
        problems = []
        if lost:
            about = "" if is_exact else "about "
            problems.append(f"{about}{lost} of {self.frames + lost} frames could not be read")
        if self._has_blanks or self._gaps.has_any():
            problems.append("parts of it are missing")
        if self._blemished_frames:
            problems.append(f"{self._blemished_frames} of the frames read show errors")
        if problems:
            cause = "cut short or damaged" if is_at_end and self._missing_seconds() else "damaged"
            return f"it is {cause}: {', and '.join(problems)}"
        return None

    def _lost_frames(self) -> tuple[int, bool]:
        """Their number, and whether it is a count rather than an estimate from the time covered."""
        # Not every packet is a frame: some are half of an interlaced one, or a hidden reference.
        room = round(max(0, self._video_end - self._video_start) * self._rate)
        if self._video_end < self._video_start:  # a raw stream has no times
            room = self._packets // (2 if self._is_interlaced else 1)
        undecoded = max(min(self._packets, room) - self.frames, self.failed_packets)
        # Holes in the time stamps are losses only if they cannot be a variable rate.
        holes = 0
        if self._is_steady():
            if self.has_lost_packets or self._format in _FORMATS_WITH_SILENT_LOSS:
                holes = self._frames_in_holes
        elif self.has_lost_packets:
            holes = round(self._last_start * self._rate) + 1 - self.frames
        estimate = max(holes, undecoded) + round(self._missing_seconds() * self._rate)
        return estimate, estimate == undecoded

    def _is_steady(self) -> bool:
        """Whether nearly every frame has come one period after the last."""
        return self._frames_on_time >= _STEADY_SHARE * (self.frames - 1)

    def _missing_seconds(self) -> float:
        """How much earlier the packets end than the container says."""
        missing = self._stated_seconds - self._end
        # Containers differ on whether the length includes the last frame. AVI counts frames.
        if self._is_steady() and (self._format == "avi" or self.has_lost_packets):
            slack = 0.5 / self._rate
        else:
            slack = 0.1 + 2 * max(1 / self._rate, self._last_start / max(1, self.frames))
        return missing if missing > slack else 0


def _stated_seconds(container: InputContainer, stream: VideoStream, format_name: str) -> float:
    if format_name == "avi":  # FFmpeg shortens the duration of an AVI file that is cut short
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / 1e6 if format_name in _FORMATS_WITH_A_LENGTH else 0
