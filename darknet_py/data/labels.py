"""Label files: a line `class x y width height` per box, in fractions of the image."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.data.label_rows import ExtraColumns, Row, parse_line
from darknet_py.errors import DarknetError, Place
from darknet_py.files.io import read_lines

CLASS = 4  # in memory a truth is (x, y, width, height, class)

MAX_BOXES = 50_000
DECIMALS = 6  # enough to tell the pixels of the widest image apart
_SKIPPED = "so training skips or clips it; correct the line"


class Labels(NamedTuple):
    """The boxes of one label file, and what is wrong with its lines."""

    truths: Floats  # (N, 5), the doubtful ones included: Darknet scores against them as they are
    errors: list[DarknetError]  # lines that were left out
    doubtful: list[DarknetError]  # boxes that training skips or clips
    lines: Sequence[int] = ()  # (N,) the number of the line that each truth stands on


def read_labels(path: Path, classes: int, columns: ExtraColumns | None = None) -> Labels:
    """Never raises. A caller that reads many files gives them all the same `columns`."""
    rows: list[Row] = []
    errors, doubtful, numbers = [], [], []
    try:
        lines = read_lines(path)
    except DarknetError as error:
        lines, errors = [], [error]
    columns = columns or ExtraColumns()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            own = parse_line(line, classes, columns, path)
        except ValueError as error:
            errors.append(DarknetError(str(error), Place(path, number)))
        else:
            rows += own
            numbers += [number] * len(own)
            doubts = filter(None, (_doubt(*row[:CLASS]) for row in own))
            doubtful += [DarknetError(doubt, Place(path, number)) for doubt in doubts]
        if len(rows) + len(errors) > MAX_BOXES:
            too_many = DarknetError(f"past the limit of {MAX_BOXES:,} boxes in an image", path)
            rows, errors, doubtful, numbers = [], [too_many], [], []
            break
    return Labels(np.array(rows, np.float32).reshape(-1, 5), errors, doubtful, numbers)


def label_lines(boxes: Iterable[tuple[int, Sequence[float]]]) -> list[str]:
    """Each box is a class and its centre and size, in fractions of the image."""
    return [f"{number} " + " ".join(f"{x:.{DECIMALS}f}" for x in box) for number, box in boxes]


def _doubt(x: float, y: float, width: float, height: float) -> str | None:
    if width <= 0 or height <= 0:
        return f"the box has no area, {_SKIPPED}"
    if not (0 < x <= 1 and 0 < y <= 1) or width > 1 or height > 1:
        return f"the box's centre or size is outside the image, {_SKIPPED}"
    return None
