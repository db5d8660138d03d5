"""Draws boxes and their captions."""

import colorsys
import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from darknet_py.boxes.geometry import Floats
from darknet_py.errors import warn
from darknet_py.media.captions import CaptionLayout
from darknet_py.media.fonts import Font, font_for
from darknet_py.media.images import Pixels

_GOLDEN_RATIO = 0.618034  # steps of it keep the hues of neighbouring classes far apart
_SMALLEST_TEXT = 10  # pixels; below this, letters run together
_TEXT_PER_BOX = 0.13  # a caption's letters, as a share of the box's mean side
_TEXT_PER_PICTURE = 1 / 45  # the largest letters, as a share of the picture's longer side
_LINE_PER_PICTURE = 1 / 2000  # a thinner line vanishes when a screen shows the whole picture
_SIZE_STEP = 1.2  # text comes in a few sizes, so that it does not pulse in a video
_MOST_CAPTIONS = 3000  # placing them takes a time that grows with the square of their number


class Boxes(Protocol):
    """What drawing needs of `Detections`: (N, 4) corners in pixels, and (N,) columns."""

    @property
    def xyxy(self) -> Floats: ...
    @property
    def confidence(self) -> Floats: ...
    @property
    def class_id(self) -> NDArray[np.intp]: ...
    @property
    def class_name(self) -> NDArray[np.str_]: ...
    @property
    def track_id(self) -> NDArray[np.intp] | None: ...


def draw_detections(
    image: Pixels, found: Boxes, with_scores: bool = True, captions: bool = True
) -> Pixels:
    """An RGB copy of `image` with the boxes on it, the most confident on top.

    Lines and captions scale with their box. Where there is no room for a caption it gets smaller,
    then shorter, and at last is left out; the box's colour still tells its class or its track.
    """
    picture = Image.fromarray(image if image.shape[2] == 3 else image.repeat(3, axis=2))
    canvas = ImageDraw.Draw(picture)
    sizes = _text_sizes(found.xyxy, max(picture.size))
    colours = [*map(_colour, found.class_id if found.track_id is None else found.track_id)]
    thinnest = max(1, _LINE_PER_PICTURE * max(picture.size))
    for row in reversed(range(len(sizes))):
        thickness = round(max(thinnest, sizes[row] / 7))
        canvas.rectangle(found.xyxy[row].tolist(), outline=colours[row], width=thickness)
    # Captions come after all outlines, so that no line strikes through one.
    layout = CaptionLayout(found.xyxy[:_MOST_CAPTIONS], *picture.size)
    for row, size in enumerate(sizes[:_MOST_CAPTIONS] if captions else []):
        for text, font, height in _captions(found, row, size, with_scores):
            margin = max(1, height // 6)
            width = math.ceil(font.getlength(text)) + 2 * margin
            if corner := layout.place(row, width, height):
                x, y = corner
                canvas.rectangle((x, y, x + width - 1, y + height - 1), fill=colours[row])
                canvas.text((x + margin, y + height / 2), text, "black", font, anchor="lm")
                break
    return np.asarray(picture)


def _text_sizes(boxes: Floats, longer_side: int) -> list[int]:
    """The height in pixels of the letters for each of (N, 4) corners."""
    largest = max(_SMALLEST_TEXT, longer_side * _TEXT_PER_PICTURE)
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    wanted = (_TEXT_PER_BOX * sides).clip(_SMALLEST_TEXT, largest)
    steps = np.round(np.log(wanted / _SMALLEST_TEXT) / np.log(_SIZE_STEP))
    return [round(_SMALLEST_TEXT * _SIZE_STEP**step) for step in steps.tolist()]


def _captions(
    found: Boxes, row: int, size: int, with_scores: bool
) -> Iterator[tuple[str, Font, int]]:
    """The text, font and height of a row's caption, from the best form to the most compact."""
    name = _writable_name(found.class_name[row], found.class_id[row])
    track = "" if found.track_id is None else f"#{found.track_id[row]} "
    full = track + name + (f" {found.confidence[row]:.2f}" if with_scores else "")
    smaller = max(_SMALLEST_TEXT, round(size / _SIZE_STEP**3))
    forms = (full, size), (full, smaller), (track.strip() or name, smaller)
    for text, letters in dict.fromkeys(forms):
        if font := font_for(text, letters):
            yield text, font, round(1.3 * letters)


def _writable_name(name: str, class_id: int) -> str:
    """The class's name, or its number if no font can write the name."""
    if font_for(name, _SMALLEST_TEXT):
        return name
    warn(
        "no installed font can write some class names, so the picture shows their numbers; "
        "install one for that script, such as Noto Sans CJK"
    )
    return f"class {class_id}"


def _colour(number: int) -> tuple[int, ...]:
    hue = (0.3 + number * _GOLDEN_RATIO) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
