"""Words each suspect as the change to a label file that would settle it. No file is changed."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.data.label_rows import ExtraColumns
from darknet_py.data.labels import CLASS, Labels, read_labels
from darknet_py.data.lists import label_to_write
from darknet_py.evaluate.report.outcomes import ImageResult
from darknet_py.evaluate.report.suspects import Suspect
from darknet_py.files.io import read_lines


class Edit(NamedTuple):
    """A change of one line."""

    action: str  # "add", "remove" or "replace"
    file: str  # to add a line, it may have to be made
    line: int | None  # from 1. None to add one, or if the file has changed since it was scored
    old: str | None  # as it stands in the file
    new: str | None


def edits_for(
    suspects: Sequence[Suspect], images: Sequence[ImageResult], classes: int
) -> Iterator[Edit]:
    columns = ExtraColumns()

    @cache
    def read(number: int) -> tuple[Path, Labels | None, list[str]]:
        path = label_to_write(Path(images[number].file))
        labels = read_labels(path, classes, columns)
        if len(labels.truths) and np.array_equal(labels.truths, images[number].truths):
            return path, labels, read_lines(path)
        return path, None, []

    for suspect in suspects:
        path, labels, lines = read(suspect.image)
        line, old, new = None, None, _proposed(suspect)
        if suspect.label is None:
            yield Edit("add", str(path), line, old, new)
            continue
        if labels is None or suspect.row is None:
            old = _as_line(suspect.label[CLASS], suspect.box)
        else:
            line = labels.lines[suspect.row]
            old, rows = lines[line - 1].strip(), np.flatnonzero(np.equal(labels.lines, line))
            if len(rows) > 1:  # the line's other boxes must stay
                others = [labels.truths[row] for row in rows if row != suspect.row]
                new = " ".join(
                    filter(None, [*(_as_line(x[CLASS], x[:CLASS]) for x in others), new])
                )
            elif suspect.kind == "wrong_class" and suspect.detection:
                # Only the class changes, so a polygon or keypoints stay as they are.
                new = re.sub(r"[^\s,]+", str(suspect.detection.class_id), old, count=1)
        yield Edit("replace" if new else "remove", str(path), line, old, new)


def _proposed(suspect: Suspect) -> str | None:
    if not (found := suspect.detection):
        return None
    return _as_line(found.class_id, suspect.box if suspect.kind == "wrong_class" else found.box)


def _as_line(class_id: float, box: Floats) -> str:
    return " ".join([str(int(class_id)), *(f"{value:.6f}" for value in box.tolist())])
