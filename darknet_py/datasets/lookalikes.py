"""Finds images that were made from one picture, though their pixels are not the same."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.datasets.fingerprints import THUMBNAIL_SIDE

_TOLERANCE = 10  # grey levels by which saving or resizing may change a thumbnail's pixel
_LEAST_DETAIL = 8  # the standard deviation of a thumbnail, in grey levels
_CELL, _GRIDS = 10, 5
_MOST_COMPARED = 16
# Larger groups of lookalikes are frames of a still scene, and their small differences matter.
_LARGEST_FAMILY = 10


def look_alike(first: bytes, second: bytes) -> bool:
    """Whether two thumbnails show the same picture."""
    if not (first and second):
        return False
    difference = np.frombuffer(first, np.uint8).astype(np.int16) - np.frombuffer(second, np.uint8)
    return bool(np.abs(difference).max() <= _TOLERANCE)


def has_detail(thumbnail: bytes) -> bool:
    """Nearly blank pictures all look alike."""
    return bool(thumbnail) and bool(np.frombuffer(thumbnail, np.uint8).std() >= _LEAST_DETAIL)


def families(images: Sequence[Path], thumbnails: Sequence[bytes]) -> list[int]:
    """For each image, the index of the first one that comes from the same picture.

    Those are copies that were resized or saved again, and Roboflow's augmented versions.
    """
    first = list(range(len(images)))
    by_name: dict[tuple[Path, str], int] = {}
    by_cell: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for index, (image, thumbnail) in enumerate(zip(images, thumbnails, strict=True)):
        if original := re.fullmatch(r"(.+)\.rf\.[0-9a-f]{32}", image.stem):
            first[index] = by_name.setdefault((image.parent, original[1]), index)
        if first[index] != index or not thumbnail:
            first[index] = first[first[index]]
            continue
        cells = _cells(thumbnail)
        near = dict.fromkeys(other for cell in cells for other in by_cell[cell][-_MOST_COMPARED:])
        first[index] = next((x for x in near if look_alike(thumbnail, thumbnails[x])), index)
        for cell in cells if first[index] == index else ():
            by_cell[cell].append(index)
    sizes = np.bincount(first)
    return [own if sizes[own] <= _LARGEST_FAMILY else index for index, own in enumerate(first)]


def _cells(thumbnail: bytes) -> list[tuple[int, ...]]:
    """The mean brightness of its four quarters, rounded on several shifted grids.

    Two lookalikes share a cell on at least one grid, so an image need not be compared with all.
    """
    half = THUMBNAIL_SIDE // 2
    means = np.frombuffer(thumbnail, np.uint8).reshape(2, half, 2, half).mean(axis=(1, 3)).ravel()
    cells = (means / _CELL + np.arange(_GRIDS)[:, None] / _GRIDS).astype(int)
    return [(grid, *cell) for grid, cell in enumerate(cells.tolist())]
