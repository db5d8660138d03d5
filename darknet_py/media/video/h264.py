"""Finds where frames are missing from a raw H.264 stream, which has no time stamps to tell.

Each picture carries `frame_num`, which rises by one after every reference picture (ITU-T H.264,
7.4.3). FFmpeg fills a jump in it without a word.
"""

import re
from contextlib import suppress

_HEADERS = re.compile(rb"\0\0\x01(.)(?=(.{1,24}))", re.DOTALL)  # a unit's kind, and its first bytes
_SLICE, _KEY_SLICE, _PARAMETERS = 1, 5, 7
_SIMPLE_PROFILES = (66, 77, 88)  # Baseline, Main and Extended state no colour format


class _Bits:
    """Reads a header. Raises ValueError past its end."""

    def __init__(self, data: bytes) -> None:
        self._left = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def fixed(self, count: int) -> int:
        taken, self._left = self._left[:count], self._left[count:]
        return int(taken, 2)

    def golomb(self) -> int:
        return self.fixed(2 * self._left.index("1") + 1) - 1


class FrameGaps:
    """Counts the jumps in a stream's `frame_num`."""

    def __init__(self) -> None:
        self.count = 0
        self._width = 0  # of frame_num, in bits; 0 while jumps cannot be judged
        self._has_fields = False
        self._last_reference: int | None = None

    def add(self, packet: bytes) -> None:
        for (header,), start in _HEADERS.findall(packet):
            kind, is_reference = header & 0x1F, bool(header & 0x60)
            with suppress(ValueError):
                if kind == _PARAMETERS:
                    self._width, self._has_fields = _numbering(_Bits(start))
                elif kind in (_SLICE, _KEY_SLICE) and self._width:
                    self._add_slice(_Bits(start), kind == _KEY_SLICE, is_reference)

    def _add_slice(self, bits: _Bits, is_key: bool, is_reference: bool) -> None:
        if bits.golomb():  # its first block: only a picture's first slice is looked at
            return
        for _ in ("type", "picture parameters"):
            bits.golomb()
        number, last = bits.fixed(self._width), self._last_reference
        step = 1 if is_key or last is None else (number - last) % 2**self._width
        if step > 1 or not (step or self._has_fields):  # the two fields of a frame share a number
            self.count += 1
            self._last_reference = number - 1
        if is_reference:
            self._last_reference = number


def _numbering(bits: _Bits) -> tuple[int, bool]:
    """The width of frame_num, and whether pictures may be fields, from a sequence parameter set.

    The width is 0 if the set allows jumps, or has one of the rare forms that are not read here.
    """
    profile = bits.fixed(24) >> 16
    bits.golomb()  # its id
    if profile not in _SIMPLE_PROFILES:
        has_separate_planes = bits.golomb() == 3 and bits.fixed(1)
        for _ in ("luma depth", "chroma depth"):
            bits.golomb()
        has_scaling_lists = bits.fixed(2) & 1
        if has_separate_planes or has_scaling_lists:
            return 0, False
    width, order_kind = bits.golomb() + 4, bits.golomb()
    if order_kind == 0:
        bits.golomb()  # the width of the pictures' order
    bits.golomb()  # the most reference pictures
    if order_kind == 1 or width > 16 or bits.fixed(1):
        return 0, False
    for _ in ("width", "height"):
        bits.golomb()
    return width, not bits.fixed(1)
