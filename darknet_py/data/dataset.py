"""A list of images with all of their labels, read and checked before any long work starts."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes import Floats
from darknet_py.data.faults import BAD_FILES, BAD_LABELS, log_faults
from darknet_py.data.labels import Labels, read_labels
from darknet_py.data.lists import find_label, read_image_list, require_a_readable_image
from darknet_py.errors import DarknetError, warn

# More label files with errors than this means a wrong format, not a few slips.
_TOLERATED_SHARE = 0.02


@dataclass(frozen=True)
class Dataset:
    source: Path
    images: list[str]
    # Two flat arrays, so that forked workers share the labels instead of copying them.
    all_truths: Floats
    offsets: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.images)

    def truths(self, index: int) -> Floats:
        """(N, 5) rows of x, y, width, height, class."""
        return self.all_truths[self.offsets[index] : self.offsets[index + 1]]


def load_dataset(source: Path, classes: int) -> Dataset:
    """Raises if the whole list is unusable; rarer faults make one warning and are logged."""
    images = read_image_list(source)
    require_a_readable_image(images, source)
    label_paths = [find_label(image) for image in images]
    labels = {path: read_labels(path, classes) for path in label_paths if path}
    if not labels:
        raise DarknetError(
            f"no image has a label file, such as {images[0].with_suffix('.txt')}; "
            "put them beside the images, or in labels/ beside images/",
            source,
        )
    _require_mostly_valid(list(labels.values()))

    absent = {image: None for image in images if not os.path.isfile(image)}  # noqa: PTH113
    unlabelled = [
        image.with_suffix(".txt")
        for image, path in zip(images, label_paths, strict=True)
        if path is None and image not in absent
    ]
    faults = [fault for file in labels.values() for fault in (*file.errors, *file.blemishes)]
    _summarise(source, list(absent), unlabelled, faults)

    none = np.zeros((0, 5), np.float32)
    truths = [labels[path].truths if path else none for path in label_paths]
    offsets = np.cumsum([0, *map(len, truths)])
    return Dataset(source, [str(image) for image in images], np.concatenate(truths), offsets)


def _require_mostly_valid(labels: list[Labels]) -> None:
    faulty = [file.errors[0] for file in labels if file.errors]
    if len(faulty) > _TOLERATED_SHARE * len(labels):
        log_faults(BAD_LABELS, (error for file in labels for error in file.errors))
        raise DarknetError(
            f"{faulty[0].cause}\n  {len(faulty)} of {len(labels)} label files have errors; "
            f"{BAD_LABELS} lists them",
            faulty[0].where,
        )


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
