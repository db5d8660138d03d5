"""Resizes an image to the network's input for inference, exactly as Darknet does."""

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Floats
from darknet_py.media.images import Pixels, Size, image_size

# Before OpenCV 5, warpAffine rounds positions to 1/32 of a pixel.
_WARP_IS_EXACT = int(cv2.__version__.split(".")[0]) >= 5
# warpAffine needs the whole image as floats. Where that has this many times the result's pixels,
# it is faster to convert only the rows that are sampled.
_MAX_AREA_RATIO = 24


def network_input(image: Pixels | Floats, size: Size, letter_box: bool) -> Floats:
    """The (height, width, channels) input in 0..1: stretched, or centred on grey."""
    if not letter_box:
        return stretch(image, size)
    width, height = letterboxed_size(image_size(image), size)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    canvas = np.full((size[1], size[0], image.shape[2]), 0.5, np.float32)
    canvas[top : top + height, left : left + width] = stretch(image, (width, height))
    return canvas


def centre_crop(image: Pixels, size: Size) -> Floats:
    """A classifier's input in 0..1: the short side is scaled to the width, and the centre kept."""
    sides = image_size(image)
    scaled = [side * size[0] // min(sides) for side in sides]
    # Where the network is taller than the scaled image, Darknet repeats the edge rows.
    x, y = (
        (np.arange(wanted) + int((have - wanted) / 2)).clip(0, have - 1)
        for have, wanted in zip(scaled, size, strict=True)
    )
    return _sampled(
        image,
        x * (sides[0] - 1) / max(1, scaled[0] - 1),
        y * (sides[1] - 1) / max(1, scaled[1] - 1),
    )


def undo_letterbox(boxes: Floats, source_size: Size, size: Size) -> Floats:
    """(N, 4) boxes relative to the letterboxed input, made relative to the image."""
    share = np.array(letterboxed_size(source_size, size), np.float32) / np.array(size, np.float32)
    # Darknet does not round this margin as it does when pasting, so an odd one is half a pixel off.
    margin = (1 - share) / 2
    return np.hstack([(boxes[:, :2] - margin) / share, boxes[:, 2:] / share])


def stretch(image: Pixels | Floats, size: Size) -> Floats:
    """Resizes to (height, width, channels) in 0..1, bilinear with the corner pixels aligned.

    That is PyTorch's align_corners=True, which cv2.resize does not offer.
    """
    (old_width, old_height), (width, height) = image_size(image), size
    if _WARP_IS_EXACT and old_width * old_height <= _MAX_AREA_RATIO * width * height:
        steps = (old_width - 1) / max(1, width - 1), (old_height - 1) / max(1, height - 1)
        matrix = np.array([[steps[0], 0, 0], [0, steps[1], 0]])
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        warped = cv2.warpAffine(image.astype(np.float32), matrix, size, None, flags, border)
        resized = np.asarray(warped, np.float32).reshape(height, width, -1)
        resized *= np.float32(1 / 255)
        return resized
    x, y = (np.linspace(0, old - 1, new) for old, new in zip(image_size(image), size, strict=True))
    return _sampled(image, x, y)


def _sampled(image: Pixels | Floats, x: NDArray[np.float64], y: NDArray[np.float64]) -> Floats:
    """Bilinear samples on the grid of columns `x` and rows `y`: (len(y), len(x), channels)."""
    channels = image.shape[2]
    flat = image.reshape(len(image), -1)
    above, below, share = _neighbours(len(image), y)
    rows = _blend(flat[above], flat[below], share[:, None])

    left, right, share = _neighbours(image.shape[1], x)
    left, right = ((i[:, None] * channels + np.arange(channels)).ravel() for i in (left, right))
    resized = _blend(rows.take(left, axis=1), rows.take(right, axis=1), share.repeat(channels))
    resized /= 255
    return resized.reshape(len(y), len(x), channels)


def _neighbours(
    source: int, position: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """For each position on an axis of `source` pixels: its two pixels, and the second's weight."""
    before = position.astype(np.intp)
    return before, np.minimum(before + 1, source - 1), (position - before).astype(np.float32)


def _blend(first: Pixels | Floats, second: Pixels | Floats, share: Floats) -> Floats:
    blended: Floats = np.subtract(second, first, dtype=np.float32)
    blended *= share
    blended += first
    return blended


def letterboxed_size(source_size: Size, size: Size) -> Size:
    """The largest size with the source's aspect ratio that fits in `size`."""
    (image_width, image_height), (width, height) = source_size, size
    if width * image_height < height * image_width:
        return width, max(1, image_height * width // image_width)
    return max(1, image_width * height // image_height), height
