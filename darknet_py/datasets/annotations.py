"""What the reader of a format hands over."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.shapes import Shape, number
from darknet_py.errors import DarknetError, Where, excerpt

MAX_NAME_LENGTH = 1000


class Annotation(NamedTuple):
    """What one annotation file says of one image."""

    source: Path  # the annotation file
    file_name: str  # the image, as that file calls it
    size: tuple[float, float]  # the image's width and height, or 0 where they are not stated
    shapes: Sequence[Shape]
    split: str | None = None  # "train", "valid" or "test"
    is_in_fractions: bool = False  # of the image, where most formats have pixels
    is_named_after_image: bool = False  # in formats that have one file for each image
    is_drawn_upright: bool = False  # its tool is known to turn photographs by their EXIF tag
    frame: int | None = None  # its number in a video, from 0, if the file gives only that
    image: Path | None = None  # `match_images` adds it, if it is found

    @property
    def boxes(self) -> list[Shape]:
        """The shapes that become labels."""
        return [shape for shape in self.shapes if not shape.left_out]


class AnnotationFile(NamedTuple):
    """The contents of one file."""

    annotations: list[Annotation]
    names: list[str] | None = None  # its classes in order, if its format lists them


def stated_size(width: object, height: object) -> tuple[float, float]:
    """Zeros unless both are numbers. Then the image's own size serves."""
    with suppress(ValueError):
        return number(width), number(height)
    return 0, 0


def clean_name(name: object, where: Where) -> str:
    """A class name on one line, as a .names file needs. It is empty if there is none."""
    if name is not None and not isinstance(name, str | int | float):
        raise DarknetError("a class name is a list or a table, where text is needed", where)
    text = "" if name is None else str(name)
    if len(text) > MAX_NAME_LENGTH:
        cause = f"the class name {excerpt(text)} is past the limit of {MAX_NAME_LENGTH:,} letters"
        raise DarknetError(cause, where)
    # JSON can hold half of a surrogate pair, which no file can.
    text = " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())
    # macOS may store an accent apart from its letter, which must not make a second class.
    return unicodedata.normalize("NFC", text)


def clean_names(names: Iterable[object], where: Where) -> list[str]:
    """For a list of classes, in which each needs a name."""
    if not all(cleaned := [clean_name(name, where) for name in names]):
        raise DarknetError("a class has no name", where)
    return cleaned
