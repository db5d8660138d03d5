"""Reads and writes images.

In memory an image is a uint8 array of (height, width, channels): RGB, or one grey channel.
"""

import io
import os
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import (
    BmpImagePlugin,
    Image,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
)

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import StrPath, file_errors, read_bytes, write_file
from darknet_py.files.outputs import mark_jpeg
from darknet_py.media.bit_depth import declared_white, to_eight_bits

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width, height
ImageSource = StrPath | bytes | bytearray | memoryview | Pixels | Image.Image

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_WRITABLE_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".bmp", ".ppm", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES = frozenset((*_WRITABLE_SUFFIXES, ".pgm", ".avif"))
MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 2**30
_JPEG_QUALITY = 80
# These read a header without Image.open, whose limit on pixels is lower than ours. WebP is missing
# because that format cannot hold many more than MAX_PIXELS.
_HEADER_READERS = (
    JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile, BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile, PpmImagePlugin.PpmImageFile,
)  # fmt: skip
_PILLOW_ERRORS = (
    SyntaxError, ValueError, TypeError, KeyError, OverflowError, OSError, EOFError, struct.error,
    RuntimeError, Image.DecompressionBombError,
)  # fmt: skip
_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)  # the orientations that swap the sides
_TIFF_MAGIC = (b"II", b"MM")
_JPEG_END = b"\xff\xd9"
_JPEG_SPARE_ENDS = 1024  # enough to fill up a table in which a progressive JPEG breaks off
_CUT_SHORT = "it is cut short or has no end marker, so it is read as far as it goes"
_UNDECODABLE = "cannot decode it: it is damaged, too large or not an image"

# A caller's PIL image reads its file on first use, and one list may give it to several threads.
_PIL_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a held lock; Windows does not fork
    os.register_at_fork(
        before=_PIL_LOCK.acquire,
        after_in_parent=_PIL_LOCK.release,
        after_in_child=_PIL_LOCK.release,
    )
    # Nor may it use OpenCV's thread pool, whose lock one of that pool's threads may have held.
    os.register_at_fork(after_in_child=lambda: cv2.setNumThreads(0))


class DecodedImage(NamedTuple):
    """An image file's pixels, and what is wrong with a file that can be read all the same."""

    pixels: Pixels
    flaw: str | None = None  # worded for the user, to follow the file's name


def decode_image(path: StrPath, channels: int = 3, may_halve: bool = False) -> DecodedImage:
    """`read_image` without the warning, for callers that sum up the flaws of many files.

    With `may_halve`, a sound JPEG comes at half its width and height, which is twice as fast.
    """
    # Not cv2.imread: on Windows it cannot open non-ASCII paths.
    return _decode(read_bytes(path, MAX_IMAGE_BYTES), channels, path, may_halve)


def _decode(data: bytes, channels: int, path: StrPath, may_halve: bool = False) -> DecodedImage:
    """Decodes the bytes of an image file. `path` is only for messages."""
    file = io.BytesIO(data)
    header = _header(file)
    # A small file can claim any size.
    if header and header.width * header.height > MAX_PIXELS:
        cause = f"{header.width}x{header.height} is past the limit of {MAX_PIXELS:,} pixels"
        raise DarknetError(cause, path)

    # The search starts after the header, where a thumbnail may have an end marker of its own.
    if header and header.format == "JPEG" and data.rfind(_JPEG_END, file.tell()) < 0:
        # cv2.imread supplies end markers in the same way, but cv2.imdecode does not. Pillow has
        # the same decoder, and keeps it from writing to stderr.
        mended = _header(io.BytesIO(data + _JPEG_END * _JPEG_SPARE_ENDS)) or header
        mended.draft("RGB" if channels == 3 else "L", None)
        return DecodedImage(_from_pillow(mended, channels, path).pixels, _CUT_SHORT)
    if header and _is_misread_by_opencv(header):
        return _from_pillow(header, channels, path)
    # Only the newer releases of either library read AVIF, and only Pillow applies its rotation.
    # Older releases of OpenCV ignore a WebP's too.
    if data.startswith(b"ftypavi", 4) or (data.startswith(b"WEBPVP8X", 8) and b"EXIF" in data):
        with suppress(*_PILLOW_ERRORS):
            return _from_pillow(Image.open(file, formats=["WEBP", "AVIF"]), channels, path)

    colour = cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE
    if may_halve and header and header.format == "JPEG":
        colour = cv2.IMREAD_REDUCED_COLOR_2 if channels == 3 else cv2.IMREAD_REDUCED_GRAYSCALE_2
    # OpenCV's own choice of 8 bits is right for the formats that cannot declare a range.
    depth = cv2.IMREAD_ANYDEPTH if header or data.startswith(_TIFF_MAGIC) else 0
    try:
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), colour | depth)
    except cv2.error:
        samples = None
    if samples is None:
        raise DarknetError(_UNDECODABLE, path)
    image, flaw = to_eight_bits(samples, declared_white(header, data), path)
    rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if channels == 3 else image
    return DecodedImage(as_pixels(rgb), flaw)


def upright_size(path: StrPath) -> Size:
    """The size of `read_image`'s result, where possible without decoding."""
    with file_errors("read it", path), Path(path).open("rb") as file, suppress(*_PILLOW_ERRORS):
        header, orientation = _header_and_orientation(file)
        if orientation not in _QUARTER_TURNS:
            return header.size
        if header.format != "TIFF":  # whose sides only some releases of Pillow have swapped already
            return header.size[::-1]
    return image_size(decode_image(path).pixels)


def exif_orientation(path: StrPath) -> int:
    """The EXIF tag by which `read_image` turns the file's pixels, from 1 (not at all) to 8."""
    with suppress(*_PILLOW_ERRORS), Path(path).open("rb") as file:
        return _header_and_orientation(file)[1]
    return 1


def _header_and_orientation(file: BinaryIO) -> tuple[Image.Image, int]:
    header = _header(file) or Image.open(file, formats=["WEBP", "AVIF"])
    # Asked for tags that it has not met yet, Pillow would decode a whole PNG to look behind it.
    has_tags = header.format == "TIFF" or "exif" in header.info
    tag = header.getexif().get(_EXIF_ORIENTATION, 1) if has_tags else 1
    return header, int(tag) if tag in range(1, 9) else 1


def _header(file: BinaryIO) -> Image.Image | None:
    """The file as a PIL image whose pixels are not yet decoded, if Pillow knows its format."""
    for reader in _HEADER_READERS:
        file.seek(0)
        with suppress(*_PILLOW_ERRORS):
            return reader(file)
    return None


def _is_misread_by_opencv(header: Image.Image) -> bool:
    """OpenCV darkens an 8-bit TIFF by its alpha, and cannot turn 32-bit grey into colour."""
    if not isinstance(header, TiffImagePlugin.TiffImageFile):
        return False
    has_eight_bits = header.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())[:1] == (8,)
    return header.mode in ("F", "I") or (has_eight_bits and header.mode in ("RGBA", "LA", "PA"))


def _from_pillow(image: Image.Image, channels: int, where: StrPath) -> DecodedImage:
    """Decodes a PIL image upright, without its alpha."""
    try:
        upright, flaw = ImageOps.exif_transpose(image), None
        if upright.mode.startswith(("I", "F")):  # Pillow would clip these instead of scaling
            samples, flaw = to_eight_bits(np.asarray(upright), None, where)
            upright = Image.fromarray(samples)
        pixels = np.asarray(upright.convert("RGB" if channels == 3 else "L"))
    except _PILLOW_ERRORS:
        raise DarknetError(_UNDECODABLE, where) from None
    return DecodedImage(as_pixels(pixels), flaw)


def read_image(source: ImageSource, channels: int = 3) -> Pixels:
    """The pixels of a path, a file's bytes, a PIL image, or an array in OpenCV's BGR order.

    They are turned upright by their EXIF tag. A flaw gives a warning.
    """
    pixels, flaw = decode_source(source, channels)
    if flaw:
        warn(flaw, source_name(source))
    return pixels


def decode_source(source: ImageSource, channels: int = 3) -> DecodedImage:
    """`read_image` without the warning."""
    if isinstance(source, str | os.PathLike):
        return decode_image(source, channels)
    if isinstance(source, bytes | bytearray | memoryview):
        if memoryview(source).nbytes > MAX_IMAGE_BYTES:
            raise DarknetError(f"over the limit of {MAX_IMAGE_BYTES >> 20} MB", source_name(source))
        return _decode(bytes(source), channels, source_name(source))
    if isinstance(source, Image.Image):
        with _PIL_LOCK:
            return _from_pillow(source, channels, source_name(source))
    return DecodedImage(_from_array(source, channels))


def source_name(source: ImageSource) -> StrPath:
    """What a message calls the image."""
    if isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, np.ndarray):
        return "the image array"
    kind = "the PIL image" if isinstance(source, Image.Image) else "the image's bytes"
    return getattr(source, "filename", "") or kind


def _from_array(source: object, channels: int) -> Pixels:
    if not isinstance(source, np.ndarray):
        kinds = "a path, an open file, a file's bytes, an array, a tensor or a PIL image"
        raise DarknetError(f"an image is {kinds}, not {type(source)}")
    depth = source.shape[2] if source.ndim == 3 else 1
    if source.dtype != np.uint8 or source.ndim not in (2, 3) or depth not in (1, 3, 4):
        found = f"{source.dtype} {source.shape}"
        raise DarknetError(f"an image array is uint8 (height, width, 3) in BGR order, not {found}")
    if not source.size:
        raise DarknetError(f"the image array is empty: its shape is {source.shape}")
    if depth == 1:
        return as_pixels(source).repeat(channels, axis=2)
    return as_pixels(
        cv2.cvtColor(source, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY)
    )


def image_size(image: NDArray[np.generic]) -> Size:
    """The width and the height."""
    return image.shape[1], image.shape[0]


def as_pixels(image: NDArray[np.generic]) -> Pixels:
    """Restore the channel axis, which OpenCV drops from grey images."""
    return np.asarray(image, np.uint8).reshape(*image.shape[:2], -1)


def encode_jpeg(image: Pixels, quality: int = _JPEG_QUALITY) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def write_image(path: Path, image: Pixels) -> None:
    """The suffix chooses the format. A JPEG gets the comment that marks it as our output."""
    suffix = path.suffix.lower()
    if suffix not in _WRITABLE_SUFFIXES:
        raise DarknetError("a picture's name ends in .jpg, .png or the like", path)
    if suffix in _JPEG_SUFFIXES:
        write_file(path, mark_jpeg(encode_jpeg(image)))
    else:
        write_file(path, cv2.imencode(suffix, image[..., ::-1])[1].tobytes())
