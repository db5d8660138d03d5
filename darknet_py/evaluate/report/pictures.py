"""Chooses the pictures that fit into the page, and makes them small."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from darknet_py.boxes.geometry import Floats, to_corners
from darknet_py.media.images import Pixels, Size, image_size

WHOLE = np.array([0, 0, 1, 1], np.float32)  # a view: left, top, right and bottom, as fractions

# An entry's rank under each filter is multiplied by these, and the lowest products get pictures.
# So the 60th of all ties with the 15th of a kind, the 2nd of a class and the 1st of both.
_UNFILTERED, _BY_KIND, _BY_CLASS, _BY_BOTH = 1, 4, 30, 60
_CONTEXT = 1.6  # a close-up is this many times as wide and as tall as its boxes
_LEAST_VIEW_PIXELS = 120
_VIEW_ASPECT = 4 / 3
_QUALITY = 55


def most_wanted(entries: Sequence[Sequence[tuple[str, int, int, int]]], most: int) -> list[int]:
    """The positions of up to `most` entries, such that every filter's first results are among them.

    An entry is rows of a kind, a labelled class, a detected class and a count. A filter ranks the
    entries by the counts that it keeps, and then by their position.
    """
    filters: dict[tuple[Any, ...], dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for position, counts in enumerate(entries):
        for kind, *classes, count in counts:
            keys: list[tuple[Any, ...]] = [(_UNFILTERED,), (_BY_KIND, kind)]
            for class_id in set(classes):
                keys += [(_BY_CLASS, class_id), (_BY_BOTH, kind, class_id)]
            for key in keys:
                filters[key][position] += count

    priorities = np.full(len(entries), np.inf)
    for (weight, *_), kept in filters.items():
        ranked = sorted(kept, key=lambda position: -kept[position])
        priorities[ranked] = np.minimum(priorities[ranked], np.arange(1, len(ranked) + 1) * weight)
    return np.argsort(priorities, kind="stable")[:most].tolist()


def close_up(boxes: Floats, size: Size) -> Floats:
    """The (4,) view that shows (N, 4) boxes with their surroundings, in whole pixels of `size`."""
    pixels = np.array(size)
    corners = to_corners(boxes).clip(0, 1).reshape(-1, 2) * pixels
    low, high = corners.min(axis=0), corners.max(axis=0)
    width, height = (high - low) * _CONTEXT
    width = max(width, height * _VIEW_ASPECT, _LEAST_VIEW_PIXELS)
    extent = np.minimum(np.ceil([width, width / _VIEW_ASPECT]), pixels)
    start = np.round((low + high - extent) / 2).clip(0, pixels - extent)
    return (np.append(start, start + extent) / np.tile(pixels, 2)).astype(np.float32)


def boxes_in_view(boxes: Floats, view: Floats) -> Floats:
    """(N, 4) boxes as their corners in fractions of a view, clipped to it."""
    start, extent = np.tile(view[:2], 2), np.tile(view[2:] - view[:2], 2)
    return ((to_corners(boxes) - start) / extent).clip(0, 1)


def embedded_picture(image: Pixels, view: Floats, longest_side: int) -> tuple[str, Size]:
    """A view of an RGB image as a data: address, and its size. It is never enlarged."""
    left, top, right, bottom = np.round(view * np.tile(image_size(image), 2)).astype(int)
    part, encoded = Image.fromarray(image[top:bottom, left:right]), io.BytesIO()
    part.thumbnail((longest_side, longest_side), Image.Resampling.BOX)
    part.save(encoded, "WEBP", quality=_QUALITY, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}", part.size
