"""Decides, before any work, whether a path may be written.

An input is never replaced, nor is a file of another kind than the output. An earlier output of the
same kind is replaced. Any other file of that kind, such as a photograph where an annotated picture
would go, needs -overwrite.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknet_py.errors import DarknetError, option
from darknet_py.files.io import StrPath, file_errors, make_folder, require_writable

MARK = "darknet-py"  # in a picture's or a video's comment, it tells our outputs from originals
_START_BYTES = 4096


class Kind(NamedTuple):
    """A kind of output, and how to recognise one by its content."""

    name: str  # as it reads after "this is not"
    start: bytes  # a regular expression for the first bytes of every file of this kind
    # Tells our own files among those. With None, even an empty file needs -overwrite.
    is_earlier_output: Callable[[Path], bool] | None = lambda _: True


def _starts_with(pattern: bytes, path: Path) -> bool:
    with file_errors("read it", path), path.open("rb") as file:
        return bool(re.match(pattern, file.read(_START_BYTES), re.DOTALL))


def starting_with(pattern: bytes) -> Callable[[Path], bool]:
    """An `is_earlier_output` that matches a regular expression against a file's first bytes."""
    return lambda path: _starts_with(pattern, path)


_MARKED = starting_with(rb".*" + MARK.encode())
_JSON = rb"(\xef\xbb\xbf)?\s*(\[\s*([][{\"\d-]|$)|\{\s*[\"}])"
_TEXT = rb"[^\0-\x08\x0e-\x1f]*$"

# For names that the program chooses, such as chart.png. Darknet wrote those too, without our mark.
PICTURE = Kind("a picture", rb"\xff\xd8\xff|\x89PNG|BM|P[1-6]\s|II\*\0|MM\0\*|RIFF....WEBP")
# For names that a user's photograph may have. Write it through `mark_jpeg`.
MARKED_PICTURE = PICTURE._replace(is_earlier_output=_MARKED)
VIDEO = Kind("a video", rb"....(ftyp|moov|mdat|wide|free)|RIFF....AVI |\x1a\x45\xdf\xa3", _MARKED)
# No weights count as an earlier output: nothing tells a mean from a checkpoint that took days.
WEIGHTS = Kind("a weights file", rb"(.[\0-\x27]\0\0){2}", None)
ONNX = Kind("an ONNX model", rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]", _MARKED)
JSON = Kind("JSON", _JSON)
FRAMES_JSON = Kind("JSON", _JSON, starting_with(rb'\s*\[\s*(\{\s*"frame_id"|\]?\s*$)'))
COCO_RESULTS = Kind("JSON", _JSON, starting_with(rb'\s*\[\s*(\{\s*"image_id"|\]?\s*$)'))
VOC_RESULTS = Kind("a list of VOC results", rb"[^\0\n]+( -?\d+\.\d+){5}\s")
TEXT = Kind("text", _TEXT)


class _NameTaken(DarknetError):
    """Another file is in an output's way."""

    reason = ""  # the cause without its remedy


def without_remedy(error: DarknetError) -> str:
    """The error's cause, for an output whose name the user cannot choose."""
    return error.reason if isinstance(error, _NameTaken) else error.cause


class Outputs:
    """The files that one command writes, checked against its inputs and against each other."""

    def __init__(self, inputs: Iterable[StrPath | None] = (), overwrite: bool = False) -> None:
        self._overwrite = overwrite
        self._unexamined: list[Iterable[StrPath | None]] = [inputs]
        self._inputs: dict[tuple[int, int] | None, StrPath] = {}
        self._claimed: dict[Path, Kind] = {}
        self._writable: set[Path] = set()

    def add_inputs(self, paths: Iterable[StrPath | None]) -> None:
        """`paths` is read only once an output turns out to exist, so a long list costs nothing."""
        self._unexamined.append(paths)

    def is_input(self, path: StrPath) -> bool:
        """Whether `path` is an input under any name: through a link, or in another case."""
        if (identity := _identity(path)) is None:
            return False
        while self._unexamined:
            paths = filter(None, self._unexamined.pop())
            self._inputs.update((_identity(one), one) for one in paths)
        # The system reuses the number of an input that has been deleted since.
        return identity in self._inputs and _identity(self._inputs[identity]) == identity

    def claim(self, path: StrPath, kind: Kind) -> Path:
        """Raise unless a file of `kind` may be written at `path`. Makes its folder."""
        path = Path(path)
        with file_errors("write it", path):
            if path.is_dir():
                raise DarknetError("this is a folder; give the output a file's name", path)
            if path.exists() and not path.is_file():  # a device or a pipe loses nothing
                return path
            target = Path(os.path.realpath(path))
            if self._claimed.setdefault(target, kind) != kind:
                raise DarknetError("two outputs have this name; give each its own", path)
            if path.exists():
                self._require_replaceable(path, kind)
        make_folder(path.parent)
        if target.parent not in self._writable:
            with file_errors("write in its folder", path):
                require_writable(target.parent)
            self._writable.add(target.parent)
        return path

    def _require_replaceable(self, path: Path, kind: Kind) -> None:
        if self.is_input(path):
            raise _taken("this is an input of the command", path)
        is_empty = path.stat().st_size == 0
        if not (is_empty or _starts_with(kind.start, path)):
            raise _taken(f"this is not {kind.name}, so it is not replaced", path)
        if not os.access(path, os.W_OK):
            raise _taken("this file is read-only", path)
        if self._overwrite:
            return
        remedy = f", or {option('-overwrite', 'overwrite=True')}"
        if kind.is_earlier_output is None:
            raise _taken("this file exists", path, remedy)
        if not (is_empty or kind.is_earlier_output(path)):
            reason = f"this is {kind.name} that is no earlier output of this command"
            raise _taken(reason, path, remedy)


def _taken(reason: str, path: Path, other_remedy: str = "") -> _NameTaken:
    error = _NameTaken(f"{reason}; choose another output name{other_remedy}", path)
    error.reason = reason
    return error


def mark_jpeg(jpeg: bytes) -> bytes:
    """Add the comment by which `MARKED_PICTURE` knows our pictures."""
    comment = b"\xff\xfe" + (2 + len(MARK)).to_bytes(2, "big") + MARK.encode()
    # JFIF's own segment must stay first. Its length stands in bytes 4 and 5.
    end = 4 + int.from_bytes(jpeg[4:6], "big")
    return jpeg[:end] + comment + jpeg[end:]


def _identity(path: StrPath) -> tuple[int, int] | None:
    """The numbers of the disk and the file, or None if there is no such file."""
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None
