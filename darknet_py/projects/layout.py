"""Writes the text files of a project."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py.data.labels import label_lines
from darknet_py.data.lists import MAX_LIST_BYTES
from darknet_py.errors import DarknetError
from darknet_py.files.io import make_folder, read_lines, write_lines

Files = dict[Path, list[str]]  # the lines of each


def digest_of(lines: Iterable[str]) -> str:
    """The same for a file that differs only in line ends and blanks, as an editor may save it."""
    text = "".join(f"{line}\n" for line in _stripped(lines))
    return hashlib.sha1(text.encode(errors="surrogateescape")).hexdigest()[:16]


def holds_lines(path: Path, lines: Iterable[str]) -> bool:
    return path.is_file() and _stripped(read_lines(path, MAX_LIST_BYTES)) == _stripped(lines)


def holds_other_lines(path: Path, lines: Iterable[str]) -> bool:
    return path.exists() and not holds_lines(path, lines)


def write_unless_edited(path: Path, lines: Iterable[str]) -> None:
    """A file that is already there with other contents may hold someone's edits, so it stays."""
    if holds_other_lines(path, lines := list(lines)):
        raise DarknetError("this exists with other contents; move it away to write it anew", path)
    if not path.exists():
        replace_lines(path, lines)


def replace_lines(path: Path, lines: Iterable[str]) -> None:
    """A new file is not flushed to the disk, which would take minutes for COCO's labels."""
    make_folder(path.parent)
    write_lines(path, lines, durable=path.exists())


def write_labels(image: Path, boxes: Iterable[tuple[int, Sequence[float]]]) -> None:
    write_unless_edited(image.with_suffix(".txt"), label_lines(boxes))


def _stripped(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]
