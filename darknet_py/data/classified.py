"""A classifier's dataset. As in Darknet, an image's class is the label that its path holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_py.data.lists import images_in, read_image_list, require_a_readable_image
from darknet_py.data.loading.shared_memory import SharedPaths
from darknet_py.errors import DarknetError, excerpt
from darknet_py.files.io import file_errors


@dataclass(frozen=True)
class ClassifiedImages:
    """The images of a list or a folder, each with its class."""

    source: Path
    images: SharedPaths
    classes: NDArray[np.intp]  # (N,)

    def __len__(self) -> int:
        return len(self.images)


def load_classified(source: Path, labels: Sequence[str]) -> ClassifiedImages:
    """`source` is a list, a folder of images, or a folder with a subfolder for each class."""
    images = in_subfolders(source) or read_image_list(source)
    require_a_readable_image(images, source)
    numbers = {label: number for number, label in enumerate(labels) if label}
    folders = {image.parent.name for image in images}
    if len(folders) > 1 and folders <= numbers.keys():
        classes = [numbers[image.parent.name] for image in images]
    else:
        lengths = {len(label) for label in numbers}
        classes = [numbers[_label_in(image, numbers, lengths, source)] for image in images]
    return ClassifiedImages(source, SharedPaths(images), np.array(classes))


def in_subfolders(source: Path) -> list[Path]:
    """The images one level below a folder that holds none itself. Otherwise none."""
    if not source.is_dir() or images_in(source):
        return []
    with file_errors("list it", source):
        folders = sorted(folder for folder in source.iterdir() if folder.is_dir())
    return [image for folder in folders for image in images_in(folder)]


def _label_in(image: Path, known: dict[str, int], lengths: set[int], source: Path) -> str:
    """Darknet trains on every label found, so cats_and_dogs/bobcat_1.jpg would be three animals.

    Here the last part of the path that holds a label decides, and in it the longest label.
    """
    text = f"/{image.as_posix()}"
    spans = [
        (start, start + length)
        for length in lengths
        for start in range(len(text) - length + 1)
        if text[start : start + length] in known
    ]
    if not spans:
        cause = f"{image} holds none of the labels; put its class in its name or its folder's"
        raise DarknetError(cause, source)
    last_part = text.rfind("/", 0, max(end for _, end in spans) - 1)
    found = {
        text[start:end]
        for start, end in spans
        if end - 1 > last_part
        and not any(a <= start and end <= b and (a, b) != (start, end) for a, b in spans)
    }
    if len(found) > 1:
        first, second, *_ = map(excerpt, sorted(found))
        raise DarknetError(
            f"{image} holds both the labels {first} and {second}; rename it, or give each class "
            "a folder of its name",
            source,
        )
    return found.pop()
