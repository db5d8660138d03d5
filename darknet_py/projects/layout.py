"""Writes the text files of a project."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files import explained, read_lines


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """A file that is already there with other contents may hold someone's edits, so it stays."""
    lines = list(lines)
    if path.exists() and read_lines(path) not in ([], lines):
        raise DarknetError("this exists with other contents; move it away to write it anew", path)
    with explained("write it", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_labels(image: Path, boxes: Iterable[tuple[int, Sequence[float]]]) -> None:
    """Each box is a class and its centre and size, in fractions of the image."""
    lines = (f"{class_id} " + " ".join(f"{value:.6f}" for value in box) for class_id, box in boxes)
    write_lines(image.with_suffix(".txt"), lines)
