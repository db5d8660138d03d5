"""-save_labels: an image's detections as its label file, ready to be corrected by hand."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats, from_corners, to_corners
from darknet_py.boxes.nms import survivors
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.data.labels import CLASS, DECIMALS, Labels, label_lines, read_labels
from darknet_py.data.lists import label_to_write
from darknet_py.datasets.writers.class_list import CLASS_LIST, ClassList
from darknet_py.datasets.writers.cvat_archive import CVAT_ARCHIVE, write_cvat_archive
from darknet_py.datasets.writers.unreviewed import note_unreviewed
from darknet_py.errors import DarknetError, counted, warn
from darknet_py.files.io import file_errors, make_folder, read_lines, write_lines
from darknet_py.files.outputs import TEXT, Outputs, without_remedy
from darknet_py.weights.backups import DATED_FOLDER

OLD_LABELS = ".old-labels"  # hidden, so that nothing reads the copies in it as labels
_SAME_OBJECT = 0.8  # the IoU above which boxes of two classes, joined from tiles, are one


class Labelling(NamedTuple):
    """What a detector finds, and what is to become of label files that exist."""

    names: Sequence[str]  # the detector's
    classes: frozenset[int] | None  # the only ones that it finds. Existing files get these too
    project_names: Sequence[str]  # for folders that have no list of classes, nor one near them
    overwrite: bool
    is_tiled: bool


class LabelSaver:
    """Writes label files, a classes.txt beside them, and at the end an archive for CVAT.

    `images` are those that are known beforehand, whose files are checked at once. Files that exist
    change only in `flush`, and a copy of each is kept. `own_pictures` get no labels.
    """

    def __init__(
        self,
        labelling: Labelling,
        outputs: Outputs,
        images: Iterable[Path],
        own_pictures: Iterable[Path],
    ) -> None:
        self._labelling, self._outputs = labelling, outputs
        self._own_pictures = {os.path.realpath(path) for path in own_pictures}
        self._date = datetime.now().strftime(DATED_FOLDER)
        self._labels: dict[Path, Path] = {}  # of the images so far, whether written or kept
        self._kept: list[Path] = []
        self._changes: dict[Path, list[str]] = {}  # the new lines of files that exist
        self._copies: dict[Path, None] = {}
        self._class_lists: dict[Path, ClassList] = {}  # by folder
        for path in dict.fromkeys(map(_label_of, filter(os.path.isfile, images))):
            self._class_list(path.parent)
            if labelling.classes and path.exists():
                self._known_classes(path)
            if labelling.overwrite or labelling.classes or not path.exists():
                outputs.claim(path, TEXT)

    def save(self, image: Path, found: ScoredBoxes) -> None:
        if os.path.realpath(image) in self._own_pictures:
            warn("it has the name of one of this program's pictures, so it gets no labels", image)
            return
        path = self._labels[image] = _label_of(image)
        numbers = self._class_list(path.parent).numbers
        boxes = [(numbers[x], box) for x, box in _objects(found, self._labelling.is_tiled)]
        if not path.exists():
            self._write(path, label_lines(boxes))
        elif classes := self._labelling.classes:
            self._add(path, boxes, {numbers[number] for number in classes})
        elif self._labelling.overwrite:
            self._changes[path] = label_lines(boxes)
        else:
            self._kept.append(path)

    def flush(self) -> None:
        """Change the files that exist. A batch that is interrupted before this changes none."""
        for path, lines in self._changes.items():
            copy = path.parent / OLD_LABELS / self._date / path.name
            if copy not in self._copies:
                with file_errors("keep a copy of it", path):
                    shutil.copy2(path, make_folder(copy.parent))
                self._copies[copy] = None
            self._write(path, lines)
        self._changes.clear()

    def close(self) -> Path | None:
        """Says what has become of the files that existed. Returns the archive, if it is saved."""
        if self._kept:
            cause = f"label files that exist are kept: {len(self._kept)}, such as {self._kept[0]}"
            warn(f"{cause}; -classes NAME adds a class to them, and -overwrite replaces them")
        if self._copies:
            cause = f"this keeps the earlier version of {counted(len(self._copies), 'label file')}"
            warn(cause, next(iter(self._copies)).parent)
        if not self._labels:
            return None
        try:
            write_cvat_archive(self._labels, self._shared_names(), self._outputs)
        except DarknetError as error:  # the labels themselves are saved, so this stops nothing
            warn(f"the archive for CVAT is not saved: {without_remedy(error)}", error.where)
            return None
        return CVAT_ARCHIVE

    def _add(self, path: Path, boxes: list[tuple[int, list[float]]], classes: set[int]) -> None:
        """Give a file those of the `classes` that it lacks. `overwrite` replaces the others too."""
        labels = read_labels(path, self._known_classes(path))
        if labels.errors:
            warn(f"{labels.errors[0].cause}; so nothing is added to it", labels.errors[0].where)
            return
        lines, drawn = read_lines(path), set(labels.truths[:, CLASS].astype(int).tolist())
        if self._labelling.overwrite:
            changed = [*_without_classes(lines, labels, classes), *label_lines(boxes)]
        else:
            changed = [*lines, *label_lines(box for box in boxes if box[0] not in drawn)]
        if changed != lines:
            self._changes[path] = changed

    def _known_classes(self, path: Path) -> int:
        """How many classes a file that exists may have. Without that, no number is known free."""
        if not (known := self._class_list(path.parent).known):
            cause = f"to add a class to it, list the classes it has in a {CLASS_LIST} beside it"
            raise DarknetError(cause, path)
        return known

    def _write(self, path: Path, lines: list[str]) -> None:
        self._outputs.claim(path, TEXT)
        self._class_list(path.parent).save()
        note_unreviewed(path, lines, self._date)
        write_lines(path, lines)

    def _class_list(self, folder: Path) -> ClassList:
        key, (names, classes, fallback, *_) = folder.resolve(), self._labelling
        if key not in self._class_lists:
            wanted = classes or range(len(names))
            self._class_lists[key] = ClassList(folder, names, wanted, fallback, self._outputs)
        return self._class_lists[key]

    def _shared_names(self) -> list[str]:
        """A folder's list may go on after the detector's classes, and its kept labels use that."""
        *others, longest = sorted((one.names for one in self._class_lists.values()), key=len)
        if any(names != longest[: len(names)] for names in others):
            raise DarknetError(f"the folders' {CLASS_LIST} files differ", CVAT_ARCHIVE)
        return longest


def _label_of(image: Path) -> Path:
    path = label_to_write(image)
    if path.name.lower() == CLASS_LIST:
        raise DarknetError(f"its label file would be the class list, {path}; rename it", image)
    return path


def _without_classes(lines: list[str], labels: Labels, classes: set[int]) -> Iterator[str]:
    """The lines stay as they are, except that one with several boxes may lose some of them."""
    on_line = defaultdict(list)
    for number, (*box, class_id) in zip(labels.lines, labels.truths.tolist(), strict=True):
        on_line[number].append((int(class_id), box))
    for number, boxes in on_line.items():
        kept = [box for box in boxes if box[0] not in classes]
        yield from [lines[number - 1]] if kept == boxes else label_lines(kept)


def _objects(found: ScoredBoxes, is_tiled: bool) -> list[tuple[int, list[float]]]:
    """The likeliest class and the box of each object that is at least partly in the image."""
    if is_tiled:  # tiles are joined class by class, so an object can have a box for each
        kept = np.sort(survivors(found.boxes, found.scores.max(1), _SAME_OBJECT))
        found = ScoredBoxes(found.boxes[kept], found.scores[kept])
    pairs = zip(found.scores.argmax(1).tolist(), _clipped(found.boxes).tolist(), strict=True)
    return [(number, box) for number, box in pairs if min(box[2:]) > 0]


def _clipped(boxes: Floats) -> Floats:
    """(N, 4) relative centres and sizes, rounded as they are written and still inside the image."""
    inside = from_corners(to_corners(boxes.astype(float)).clip(0, 1))
    centres, sizes = np.hsplit(inside.round(DECIMALS), 2)
    return np.hstack([centres, np.minimum(sizes, 2 * np.minimum(centres, 1 - centres))])
