"""`shrink`: training reads a large image at little more than the size that the network sees."""

import math

import cv2

from darknet_py.cfg.net import Net
from darknet_py.files.io import StrPath
from darknet_py.media.images import DecodedImage, Size, as_pixels, decode_image, upright_size

_LEAST_FACTOR = 1.5  # shrinking by less would save little, and leave edges jagged
_LEAST_FACTOR_TO_HALVE = 3


def least_size(net: Net) -> Size | None:
    """The width and height that an image must keep, or None if it must keep all of its pixels."""
    if not net.shrink or net.tile:
        return None
    return math.ceil(net.shrink * net.width), math.ceil(net.shrink * net.height)


def shrunk_size(size: Size, least: Size | None) -> Size:
    """The smallest size of the same shape that covers `least`, or `size` if that is near it."""
    factor = min(size[0] / least[0], size[1] / least[1]) if least else 1
    return size if factor < _LEAST_FACTOR else (round(size[0] / factor), round(size[1] / factor))


def decode_shrunk(path: StrPath, channels: int, least: Size | None) -> DecodedImage:
    """The upright image at its `shrunk_size`.

    Pixels are picked, not averaged. Detection resizes as Darknet does, without smoothing, so the
    network will meet a photograph's grain and must learn with it. For the same reason a JPEG is
    decoded at no less than half its size; a quarter would be only a little faster.
    """
    if least is None or (shrunk := shrunk_size(size := upright_size(path), least)) == size:
        return decode_image(path, channels)
    pixels, flaw = decode_image(path, channels, size[0] >= _LEAST_FACTOR_TO_HALVE * shrunk[0])
    picked = cv2.resize(pixels, shrunk, interpolation=cv2.INTER_NEAREST_EXACT)
    return DecodedImage(as_pixels(picked), flaw)
