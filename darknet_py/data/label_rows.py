"""What a line of a label file means: a box, several boxes, a box with keypoints, or a polygon."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknet_py.errors import DarknetError, excerpt, warn
from darknet_py.files.documents import load_yaml
from darknet_py.files.io import read_lines

Row = tuple[float, float, float, float, float]  # x, y, width, height, class

EXTRA_COLUMNS = "extra-columns"  # the code of a warning on how a folder's long lines are read

_PIXELS_FROM = 2.0  # no fraction of an image comes near this
_SLACK = 0.02  # by which a box or a keypoint may stick out, in fractions of the image
_YAML_LEVELS = 4  # from labels/train/clip/ up to the dataset's folder
_FILES_SAMPLED = 50
_FEWEST_ROWS_TO_JUDGE = 5


class ExtraColumns:
    """Finds what the numbers beyond the fifth of a line mean. Each folder is examined once.

    One line does not tell keypoints from a polygon, or where in it a confidence stands. `kpt_shape`
    in the dataset's YAML file does, or else the folder's label files together.
    """

    def __init__(self) -> None:
        self._declared: dict[Path, int] = {}
        self._inferred: dict[Path, int] = {}
        self._is_box_last: dict[Path, bool] = {}
        self._has_ids: dict[Path, bool] = {}

    def keypoints(self, label_file: Path) -> int:
        """How many numbers of keypoints follow each box. 0 if there is no sign of any."""
        for folder in label_file.absolute().parents[:_YAML_LEVELS]:
            if folder not in self._declared:
                self._declared[folder] = self._declared_in(folder)
            if self._declared[folder]:
                return self._declared[folder]
        if (folder := label_file.parent) not in self._inferred:
            rows = [row for row in _sample_of_rows(label_file) if len(row) > 6]
            self._inferred[folder] = columns = _unflagged_keypoint_columns(rows)
            if columns:
                cause = f"its labels are read as boxes with {columns // 2} keypoints, not polygons"
                remedy = f"kpt_shape: [{columns // 2}, 2] in a data.yaml ends this warning"
                warn(f"{cause}; {remedy}", folder, EXTRA_COLUMNS)
        return self._inferred[folder]

    def require_box_first(self, label_file: Path) -> None:
        """For a line of six numbers. Raises a ValueError if the folder has its boxes last."""
        if (folder := label_file.parent) not in self._is_box_last:
            rows = [row for row in _sample_of_rows(label_file) if len(row) == 6]
            first, last = (sum(_is_within_image(*x[at : at + 4]) for x in rows) for at in (1, 2))
            self._is_box_last[folder] = last > first
            if last <= first:
                cause = "the sixth number of a label is taken for a confidence or an id and ignored"
                remedy = "if it is an angle, export the rotated boxes as their four corners"
                warn(f"{cause}; {remedy}", folder, EXTRA_COLUMNS)
        if self._is_box_last[folder]:
            raise ValueError(
                "in this folder the last four numbers make better boxes, so the second seems to be "
                "a confidence or an id; remove it, and write: class x y w h"
            )

    def ends_in_ids(self, label_file: Path) -> bool:
        """Whether a folder's long lines all end in a track's id, and so are no triangles."""
        if (folder := label_file.parent) not in self._has_ids:
            rows = [row for row in _sample_of_rows(label_file) if len(row) > 6]
            self._has_ids[folder] = len(rows) >= _FEWEST_ROWS_TO_JUDGE and all(
                len(row) == 7 and max(row[1:6]) <= 1 <= row[6] and row[6].is_integer()
                for row in rows
            )
        return self._has_ids[folder]

    @staticmethod
    def _declared_in(folder: Path) -> int:
        names: list[str] = []
        with suppress(OSError):
            names = sorted(os.listdir(folder))  # noqa: PTH208
        files = (folder / name for name in names if name.lower().endswith((".yaml", ".yml")))
        for path in filter(Path.is_file, files):
            with suppress(DarknetError, LookupError, TypeError, ValueError):
                points, numbers_each = load_yaml(path)["kpt_shape"]
                return int(points) * int(numbers_each)
        return 0


def _sample_of_rows(label_file: Path) -> list[list[float]]:
    """The numbers of each line, in a label file and in some of those beside it."""
    rows = []
    others = sorted(label_file.parent.glob("*.txt"))[:_FILES_SAMPLED]
    for path in filter(Path.is_file, {label_file, *others}):
        with suppress(DarknetError, ValueError):  # reading it as labels reports that
            rows += [_numbers(line) for line in read_lines(path)]
    return rows


def _unflagged_keypoint_columns(rows: list[list[float]]) -> int:
    """The numbers after each box if `rows` are boxes with pairs of `x y`, and 0 otherwise.

    Such rows are equally long and have their points inside the box. A small polygon may pass that
    test too, but then its second point, which stands where a box's size does, is inside as well.
    """
    lengths = {len(row) for row in rows}
    if len(rows) < _FEWEST_ROWS_TO_JUDGE or len(lengths) > 1 or len(rows[0]) % 2 == 0:
        return 0
    fitting = [row for row in rows if _holds(row[1:5], row[5::2], row[6::2])]
    telling = [row for row in fitting if not _holds(row[1:5], row[3:4], row[4:5])]
    are_keypoints = len(fitting) >= 0.9 * len(rows) and len(telling) >= 0.25 * len(rows)
    return len(rows[0]) - 5 if are_keypoints else 0


def parse_line(line: str, classes: int, columns: ExtraColumns, path: Path) -> list[Row]:
    """The boxes of one line of `path`. Raises a ValueError that is worded for the user."""
    if "." not in line and re.search(r"\d[\s;]+-?\d+,\d", line):
        raise ValueError("the numbers have decimal commas; write 0.5, not 0,5")
    numbers = _numbers(line)
    count = len(numbers)
    if count < 5:
        raise ValueError(f"{count} numbers are too few; write: class x y w h")
    # A sixth number is a detector's confidence or a tracker's id, which is -1 where it has none.
    if count == 6 and not (0 <= numbers[5] <= 1 or (numbers[5].is_integer() and numbers[5] >= -1)):
        raise ValueError(
            f"the sixth number, {numbers[5]:g}, is no confidence from 0 to 1; if it is an angle, "
            "export the rotated boxes as their four corners, and otherwise remove it"
        )
    if count == 6:
        columns.require_box_first(path)
    if count <= 6 or count - 5 == columns.keypoints(path) or _has_flagged_keypoints(numbers):
        return [_row(numbers[0], numbers[1:5], classes)]
    if count == 7 and columns.ends_in_ids(path):
        raise ValueError(
            "in this folder the last two numbers seem to be a tracker's confidence and id; "
            "remove them, and write: class x y w h"
        )
    if _is_several_boxes(numbers):
        return [_row(numbers[i], numbers[i + 1 : i + 5], classes) for i in range(0, count, 5)]
    if count % 2 == 0:
        raise ValueError(f"{count} numbers are neither boxes, a box with keypoints nor a polygon")
    return [_row(numbers[0], _bounding_box(numbers[1:]), classes)]


def _row(class_id: float, box: Sequence[float], classes: int) -> Row:
    if not class_id.is_integer():
        raise ValueError(f"the class comes first and is a whole number, not {class_id:g}")
    if not 0 <= class_id < classes:
        raise ValueError(f"class {class_id:g} is outside 0 to {classes - 1} (classes={classes})")
    _require_fractions(box)
    x, y, width, height = box
    # Some tools give a box that was dragged upwards or leftwards a negative size.
    return x, y, abs(width), abs(height), class_id


def _require_fractions(numbers: Sequence[float]) -> None:
    if max(map(abs, numbers)) >= _PIXELS_FROM:
        raise ValueError("the box is in pixels; divide by the image's width and height")


def _bounding_box(points: Sequence[float]) -> list[float]:
    """The centre and size of a polygon or a rotated box, x1 y1 x2 y2 ..., within the image."""
    _require_fractions(points)
    clipped = [min(max(value, 0), 1) for value in points]
    xs, ys = clipped[::2], clipped[1::2]
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _has_flagged_keypoints(numbers: Sequence[float]) -> bool:
    """Whether a box is followed by `x y visibility` triples, the visibility being 0, 1 or 2."""
    flags = set(numbers[7::3])
    if (len(numbers) - 5) % 3 or not flags <= {0, 1, 2}:
        return False
    if 2 in flags or len(numbers) % 2 == 0:
        return True
    # A polygon that touches the image's edge has zeros and ones too.
    return _holds(numbers[1:5], numbers[5::3], numbers[6::3])


def _holds(box: Sequence[float], xs: Sequence[float], ys: Sequence[float]) -> bool:
    """Whether a box lies in the image and holds the keypoints. One that is not shown is at 0, 0."""
    x, y, width, height = box
    return _is_within_image(x, y, width, height) and all(
        (px, py) == (0, 0) or max(abs(px - x) - width / 2, abs(py - y) - height / 2) <= _SLACK
        for px, py in zip(xs, ys, strict=True)
    )


def _is_several_boxes(numbers: Sequence[float]) -> bool:
    """Darknet reads numbers five at a time, whatever the line ends."""
    if len(numbers) % 5 or not all(class_id.is_integer() for class_id in numbers[::5]):
        return False
    could_be_polygon = len(numbers) % 2 and max(numbers[5::5]) <= 1
    boxes = (numbers[i + 1 : i + 5] for i in range(0, len(numbers), 5))
    return not could_be_polygon or all(_is_within_image(*box) for box in boxes)


def _is_within_image(x: float, y: float, width: float, height: float) -> bool:
    reach = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2)
    return min(width, height) > 0 and reach <= 0.5 + _SLACK


def _numbers(line: str) -> list[float]:
    return [_number(word) for word in line.replace(",", " ").split()]


def _number(word: str) -> float:
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{excerpt(word)} is not a number; write: class x y w h, the class from 0")
