"""From annotations to Darknet's label files, without losing an edit of one."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats, to_corners
from darknet_py.cfg.data_file import MAX_CLASSES
from darknet_py.data.label_rows import ExtraColumns
from darknet_py.data.labels import CLASS, Labels, label_lines, read_labels
from darknet_py.datasets.annotations import Annotation
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.reading import DatasetImage, Inventory
from darknet_py.errors import DarknetError, counted, warn
from darknet_py.files.io import read_lines
from darknet_py.projects.init.names import Classes
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.previous import PreviousProject
from darknet_py.projects.init.record import ImageRecord
from darknet_py.projects.layout import digest_of

_EMPTY = digest_of([])


class Action(Enum):
    """What happens to an image's label file."""

    LEAVE = auto()
    WRITE = auto()
    SAVE_AND_WRITE = auto()  # the old file may hold an edit
    KEEP_DIFFERENT = auto()  # it differs from its annotation, and nothing says which is right


class PlannedLabels(NamedTuple):
    """An image's boxes, as its label file will have them."""

    truths: Floats  # (N, 5) rows of x, y, width, height, class
    left_out: Counter[Fate]
    action: Action = Action.LEAVE
    lines: tuple[str, ...] = ()  # its converted annotation
    digests: tuple[str, str] = ("", "")  # for its record


@dataclass(frozen=True)
class _Planner:
    """Plans each image's label file. Nothing is written here."""

    class_of: Mapping[str, int] | None  # None if the shapes' names are class numbers
    classes: int
    overwrite: bool  # whether an annotation replaces any label file that differs from it
    written: Collection[str]  # the digests of the label files that earlier runs wrote
    _columns: ExtraColumns = field(default_factory=ExtraColumns)
    _lines_of: dict[Path, tuple[Path, tuple[str, ...]]] = field(default_factory=dict)

    def plan(
        self, image: DatasetImage, record: ImageRecord | None, at_its_name: ImageRecord | None
    ) -> PlannedLabels:
        """`at_its_name` is the record of the image that last had its name, which may be another."""
        annotation, path = image.annotation, image.label_file
        digests = (record.annotation, record.label) if record else ("", "")
        if not (annotation and path):
            planned = self._as_in_file(image.labels)._replace(digests=digests)
            planned.left_out[Fate.SUPERSEDED] += len(annotation.shapes) if annotation else 0
            return planned

        class_of = self.class_of.__getitem__ if self.class_of else int
        lines = tuple(label_lines((class_of(x.name), x.centre_and_size) for x in annotation.boxes))
        twin, its_lines = self._lines_of.setdefault(path, (image.path, lines))
        if its_lines != lines:
            cause = f"it and {twin} would both be labelled in {path}; rename one"
            raise DarknetError(cause, image.path)
        rows = np.array([line.split() for line in lines], np.float32).reshape(-1, 5)
        reasons = Counter(shape.left_out for shape in annotation.shapes if shape.left_out)
        truths, wanted, present = np.roll(rows, -1, axis=1), digest_of(lines), _digest_of_file(path)

        def as_annotated(action: Action) -> PlannedLabels:
            return PlannedLabels(truths, reasons, action, lines, (wanted, wanted))

        if present == wanted:
            return as_annotated(Action.LEAVE)
        if not present or self.overwrite or self._is_stale(wanted, present, record, at_its_name):
            return as_annotated(Action.WRITE)
        labels, action = read_labels(path, MAX_CLASSES, self._columns), Action.LEAVE
        if digests[0] == wanted:
            pass  # the annotation is as it was, so the difference is the user's edit of the file
        elif _says_the_same(labels, truths, annotation):
            digests = wanted, present
        elif digests[1] == present:  # the migration of an old project has found it out of date
            return as_annotated(Action.WRITE if present == _EMPTY else Action.SAVE_AND_WRITE)
        else:
            action = Action.KEEP_DIFFERENT
        kept = self._as_in_file(labels)
        if len(kept.truths) != len(truths):  # the unary plus drops a negative count
            reasons = +Counter({Fate.SUPERSEDED: len(annotation.shapes) - len(kept.truths)})
        return PlannedLabels(kept.truths, kept.left_out + reasons, action, lines, digests)

    def _is_stale(
        self, wanted: str, present: str, record: ImageRecord | None, at_its_name: ImageRecord | None
    ) -> bool:
        """Whether a file is as `init` left it, for an older annotation or for another image."""
        if record and record.label == present:
            return record.annotation not in ("", wanted)
        # Renaming images may have left another image's label file at this name.
        has_stayed = record and at_its_name and record.picture == at_its_name.picture
        is_namesakes = bool(at_its_name and at_its_name.label == present)
        return not has_stayed and (is_namesakes or present in self.written)

    def _as_in_file(self, labels: Labels | None) -> PlannedLabels:
        truths, errors, *_ = labels or Labels(np.zeros((0, 5), np.float32), [], [])
        known = truths[truths[:, CLASS] < self.classes]
        return PlannedLabels(known, Counter({Fate.FAULTY: len(errors) + len(truths) - len(known)}))


def _digest_of_file(path: Path) -> str | None:
    """None if there is no such file."""
    with suppress(DarknetError):
        return digest_of(read_lines(path)) if path.exists() else None
    return "unreadable"


def _says_the_same(labels: Labels, truths: Floats, annotation: Annotation) -> bool:
    """To within a pixel, by which converters differ on where VOC's boxes start."""
    tolerance = 1e-4 + (0 if annotation.is_in_fractions else 1.01 / max(3, min(annotation.size)))
    ours, theirs = _clipped_corners(truths), _clipped_corners(labels.truths)
    is_alike = ours.shape == theirs.shape and not labels.errors
    return is_alike and np.allclose(ours, theirs, rtol=0, atol=tolerance)


def _clipped_corners(truths: Floats) -> Floats:
    """(N, 5) rows of left, top, right, bottom and class, of the boxes that have an area."""
    corners = to_corners(truths[:, :CLASS]).clip(0, 1)
    has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return np.hstack([corners, truths[:, CLASS:]])[has_area]


def plan_labels(
    dataset: Inventory,
    classes: Classes,
    recognised: Mapping[Path, ImageRecord],
    project: PreviousProject,
    options: InitOptions,
) -> dict[Path, PlannedLabels]:
    is_numbered, planned = dataset.source.has_numbered_classes, {}
    class_of = None if is_numbered else {x: number for number, x in enumerate(classes.in_dataset)}
    records = project.record.images
    written = {record.label for record in records.values()} - {_EMPTY}
    planner = _Planner(class_of, len(classes.in_project), options.overwrite, written)
    for one in dataset.images:
        planned[one.path] = planner.plan(one, recognised.get(one.path), records.get(one.name))
    if kept := [x for x in dataset.images if planned[x.path].action is Action.KEEP_DIFFERENT]:
        path, annotation = kept[0].label_file, kept[0].annotation
        # Otherwise nothing says which classes the numbers in these files stand for.
        if annotation and not (is_numbered or options.names or project.exists):
            remedy = "keep such files with -format darknet, or replace them with -overwrite"
            raise DarknetError(f"it differs from {annotation.source}; {remedy}", path)
        remedy = f"-overwrite replaces {counted(len(kept), 'such label file')}"
        warn(f"it differs from its annotation and is kept; {remedy}", path)
    return planned


def without_nameless_labels(
    dataset: Inventory, recognised: Mapping[Path, ImageRecord], is_first: bool, is_chosen: bool
) -> Inventory:
    """Leaves out images that have only a Darknet label file, in a dataset of another format.

    Nothing says which classes its numbers mean, unless it was made for the project that exists.
    `is_chosen` if the user has named the dataset's format or file.
    """
    kind, images = dataset.source.format, []
    for one in dataset.images:
        was_left_out = one.path in recognised and recognised[one.path].fate is Fate.OTHER_FORMAT
        is_nameless = one.labels and not one.left_out and (is_first or was_left_out)
        if is_nameless and is_first and not is_chosen:
            raise DarknetError(
                f"other images have {kind.title}, and no file names this one's classes; take both "
                f"with -names FILE, or one with -format darknet or -format {kind.key}",
                one.label_file,
            )
        images.append(one._replace(left_out=Fate.OTHER_FORMAT) if is_nameless else one)
    return dataset._replace(images=tuple(images))
