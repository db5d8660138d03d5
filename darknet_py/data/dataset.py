"""A list of images with all of their labels, read and checked before any long work starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.data.faults import BAD_FILES, BAD_LABELS, log_faults
from darknet_py.data.label_rows import ExtraColumns
from darknet_py.data.labels import read_labels
from darknet_py.data.lists import (
    find_label,
    is_among_negatives,
    read_image_list,
    require_a_readable_image,
)
from darknet_py.data.loading.shared_memory import SharedArray, SharedPaths
from darknet_py.errors import DarknetError, warn
from darknet_py.media.images import Pixels, Size, decode_image, upright_size
from darknet_py.progress import ProgressReporter, no_progress

# More files with errors than this means a wrong format, not a few slips.
TOLERATED_SHARE = 0.02


class Dataset:
    """Image paths and their boxes, in memory that the loader's workers share."""

    def __init__(self, source: Path, images: Sequence[Path], truths: Sequence[Floats]) -> None:
        self.source = source
        self.images = SharedPaths(images)
        self._truths = SharedArray.of(np.concatenate(truths))
        self._ends = SharedArray.of(np.cumsum([0, *map(len, truths)]))

    def __len__(self) -> int:
        return len(self.images)

    @property
    def all_truths(self) -> Floats:
        """(N, 5) rows of x, y, width, height, class: those of every image, in order."""
        return self._truths.array

    def truths(self, index: int) -> Floats:
        """(N, 5) rows of x, y, width, height, class."""
        start, end = self._ends.array[index : index + 2]
        return self.all_truths[start:end]

    def image_size(self, index: int) -> Size:
        """The image's width and height, from its file's header."""
        return upright_size(self.images[index])

    def pixels(self, index: int) -> Pixels:
        """The image in RGB. Training reads through its `ImageCache` instead."""
        return decode_image(self.images[index]).pixels


@dataclass(frozen=True)
class LabelScan:
    """A dataset, and everything that is wrong with its labels."""

    dataset: Dataset
    absent: list[Path]  # images
    unlabelled: list[Path]  # where their label files should be; negatives need none
    label_files: int
    errors: list[DarknetError]  # lines that were left out
    doubtful: list[DarknetError]  # boxes that training skips or clips
    faulty_files: int

    @property
    def has_wrong_format(self) -> bool:
        return self.faulty_files > TOLERATED_SHARE * self.label_files

    def require_labels(self) -> None:
        if not self.label_files:
            first = Path(self.dataset.images[0])
            raise DarknetError(
                f"no image has a label file, such as {first.parent / first.stem}.txt; "
                "put them beside the images, or in labels/ beside images/",
                self.dataset.source,
            )


def scan_labels(
    source: Path, images: list[Path], classes: int, progress: ProgressReporter = no_progress
) -> LabelScan:
    """Reads every label file of `images`, which `source` lists. Nothing is raised or logged."""
    absent, unlabelled, errors, doubtful, truths = [], [], [], [], []
    label_files, faulty_files, labelled_folders = 0, 0, set()
    none, extra = np.zeros((0, 5), np.float32), ExtraColumns()
    with progress("Reading labels", len(images)) as advance:
        for image in images:
            path = find_label(image)
            if not os.path.isfile(image):  # noqa: PTH113
                absent.append(image)
            elif path is None:
                unlabelled.append(image.with_suffix(".txt"))
            labels = read_labels(path, classes, extra) if path else None
            truths.append(labels.truths if labels else none)
            if labels:
                label_files, faulty_files = label_files + 1, faulty_files + bool(labels.errors)
                labelled_folders.update([image.parent] if len(labels.truths) else [])
                errors += labels.errors
                doubtful += labels.doubtful
            advance()
    root = source.parent.as_posix()
    unlabelled = [
        path
        for path in unlabelled
        if path.parent in labelled_folders
        or not is_among_negatives(path.as_posix().removeprefix(root))
    ]
    dataset = Dataset(source, images, truths)
    return LabelScan(dataset, absent, unlabelled, label_files, errors, doubtful, faulty_files)


def load_dataset(source: Path, classes: int, progress: ProgressReporter = no_progress) -> Dataset:
    """Raises if the whole list is unusable; rarer faults make one warning and are logged."""
    images = read_image_list(source)
    require_a_readable_image(images, source)
    found = scan_labels(source, images, classes, progress)
    found.require_labels()
    if found.has_wrong_format:
        log_faults(BAD_LABELS, found.errors)
        raise DarknetError(
            f"{found.errors[0].cause}\n  {found.faulty_files} of {found.label_files} label files "
            f"have errors; {BAD_LABELS} lists them",
            found.errors[0].where,
        )
    _summarise(source, found.absent, found.unlabelled, [*found.errors, *found.doubtful])
    return found.dataset


def _summarise(
    source: Path, absent: list[Path], unlabelled: list[Path], faults: list[DarknetError]
) -> None:
    parts = []
    for items, what, log in (
        (absent, "missing images", BAD_FILES),
        (unlabelled, "images without a label file, taken as empty", BAD_FILES),
        (faults, "faulty labels", BAD_LABELS),
    ):
        if items:
            log_faults(log, items)
            parts.append(f"{what}: {len(items)} (see {log})")
    if parts:
        warn("; ".join(parts), source)
