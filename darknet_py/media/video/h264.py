"""Finds out whether frames are missing from a raw H.264 stream, which has no time stamps to tell.

A picture has two numbers (ITU-T H.264, 7.4.3), and FFmpeg passes over a jump in either without a
word. `frame_num` rises by one after every picture that others refer to. The picture order count
gives the order of display, and so also shows the loss of a picture that none refers to. Both start
anew at a key frame, so frames that are cleanly cut out just before one leave no trace.
"""

import math
import re
from contextlib import suppress
from typing import NamedTuple

_HEADERS = re.compile(rb"\0\0\x01(.)(?=(.{1,24}))", re.DOTALL)  # a unit's kind, and its first bytes
_SLICE, _KEY_SLICE, _PARAMETERS = 1, 5, 7
_SIMPLE_PROFILES = (66, 77, 88)  # Baseline, Main and Extended state no colour format
_MOST_HOLES = 0.25  # per picture. With more, the encoder just counts the order in uneven steps


class _Bits:
    """Reads a header. Raises ValueError past its end."""

    def __init__(self, data: bytes) -> None:
        self._left = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def fixed(self, count: int) -> int:
        taken, self._left = self._left[:count], self._left[count:]
        return int(taken, 2)

    def golomb(self) -> int:
        return self.fixed(2 * self._left.index("1") + 1) - 1


class _Numbering(NamedTuple):
    """The widths of a picture's two numbers, in bits. 0 where a jump in one means nothing."""

    frame_bits: int = 0
    order_bits: int = 0
    has_fields: bool = False  # whether a picture may be half of an interlaced frame


class FrameGaps:
    """Follows the numbers of a stream's pictures."""

    def __init__(self) -> None:
        self._numbering = _Numbering()
        self._has_jumped = False
        self._last_reference: int | None = None
        # The order counts since the last key frame: the latest, the lowest and the highest.
        self._orders: tuple[int, int, int] | None = None
        # Over the whole stream: the range that they cover, in how many steps, and of what size.
        self._covered = self._steps = self._step_size = 0

    def add(self, packet: bytes) -> None:
        for (header,), start in _HEADERS.findall(packet):
            kind, is_reference = header & 0x1F, bool(header & 0x60)
            with suppress(ValueError):
                if kind == _PARAMETERS:
                    self._numbering = _read_numbering(_Bits(start))
                elif kind in (_SLICE, _KEY_SLICE) and self._numbering.frame_bits:
                    self._add_slice(_Bits(start), kind == _KEY_SLICE, is_reference)

    def has_any(self) -> bool:
        holes = self._covered // (self._step_size or 1) - self._steps
        return self._has_jumped or 0 < holes <= _MOST_HOLES * self._steps

    def _add_slice(self, bits: _Bits, is_key: bool, is_reference: bool) -> None:
        if bits.golomb():  # its first block: only a picture's first slice is looked at
            return
        for _ in ("type", "picture parameters"):
            bits.golomb()
        frame_bits, order_bits, has_fields = self._numbering
        number, last = bits.fixed(frame_bits), self._last_reference
        step = 1 if is_key or last is None else (number - last) % 2**frame_bits
        self._has_jumped |= step > 1 or not (step or has_fields)  # two fields share a number
        if is_reference:
            self._last_reference = number
        if order_bits:
            if is_key:
                bits.golomb()  # the key frame's id
                self._orders = None
            self._add_order(bits.fixed(order_bits), 2**order_bits)

    def _add_order(self, stored: int, period: int) -> None:
        """Only the count's lowest bits are stored, and the nearest count that has them is meant."""
        last, lowest, highest = self._orders or (stored, stored, stored)
        order = last + (stored - last + period // 2) % period - period // 2
        self._covered += max(0, order - highest, lowest - order)
        self._steps += self._orders is not None
        self._step_size = math.gcd(self._step_size, order - last)
        self._orders = order, min(lowest, order), max(highest, order)


def _read_numbering(bits: _Bits) -> _Numbering:
    """From a sequence parameter set, unless it allows jumps or has one of the rare forms."""
    profile = bits.fixed(24) >> 16
    bits.golomb()  # its id
    if profile not in _SIMPLE_PROFILES:
        has_separate_planes = bits.golomb() == 3 and bits.fixed(1)
        for _ in ("luma depth", "chroma depth"):
            bits.golomb()
        has_scaling_lists = bits.fixed(2) & 1
        if has_separate_planes or has_scaling_lists:
            return _Numbering()
    frame_bits, order_kind = bits.golomb() + 4, bits.golomb()
    order_bits = bits.golomb() + 4 if order_kind == 0 else 0
    bits.golomb()  # the most reference pictures
    if order_kind == 1 or max(frame_bits, order_bits) > 16 or bits.fixed(1):
        return _Numbering()
    for _ in ("width", "height"):
        bits.golomb()
    has_fields = not bits.fixed(1)
    return _Numbering(frame_bits, 0 if has_fields else order_bits, has_fields)
