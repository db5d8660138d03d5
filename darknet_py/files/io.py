"""Reads files within a size limit, and replaces them atomically."""

import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from darknet_py.errors import DarknetError, Place

StrPath = str | os.PathLike[str]

MAX_TEXT_BYTES = 4 * 2**20  # of a cfg, a .data file, a names file or a label file
NOT_UTF8 = "this is not UTF-8 text; save it as UTF-8 (PowerShell's > writes UTF-16)"
LATER_VERSION = "a later darknet-py wrote it; upgrade, or move it away"

# Windows refuses to replace a file while a virus scanner or a sync client has it open.
_RENAME_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8) if os.name == "nt" else ()  # seconds
_MAX_NAME_BYTES = 255
_WEIGHTS_STARTS = (b"\0\0\0\0\1\0\0\0", b"\0\0\0\0\2\0\0\0")  # of versions 0.1 and 0.2


@contextmanager
def file_errors(action: str, path: StrPath) -> Iterator[None]:
    """Turn the system's refusal to do `action` to a file into our own error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DarknetError(f"cannot {action}: {error.strerror or error}", path) from error


def read_bytes(path: StrPath, most_bytes: int) -> bytes:
    """The whole file. One of over `most_bytes` is refused without being read."""
    with file_errors("read it", path), open(path, "rb") as file:  # noqa: PTH123
        size = os.fstat(file.fileno()).st_size
        data = file.read(size) if size <= most_bytes else b""
        # A pipe or a device has no size, and may never end.
        if not size and file.peek(1):
            data = file.read(most_bytes + 1)
    if max(size, len(data)) > most_bytes:
        cause = (
            f"over the limit of {most_bytes >> 20:,} MB for this kind of file; is it the right one?"
        )
        raise DarknetError(cause, path)
    return data


def read_lines(
    path: StrPath, most_bytes: int = MAX_TEXT_BYTES, expected: str = "a text file"
) -> list[str]:
    """The lines of a UTF-8 file, without their ends. `expected` names the file in an error."""
    try:
        text = _read_text(path, most_bytes)
    except DarknetError:
        if _is_weights(path):
            cause = f"this is a weights file, where {expected} belongs; check the argument order"
            raise DarknetError(cause, path) from None
        raise
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _read_text(path: StrPath, most_bytes: int) -> str:
    try:
        text = read_bytes(path, most_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DarknetError(NOT_UTF8, Place(path, line)) from None
    if "\0" in text:
        raise DarknetError(NOT_UTF8, path)
    return text


def _is_weights(path: StrPath) -> bool:
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(8) in _WEIGHTS_STARTS
    return False


def make_folder(path: Path) -> Path:
    with file_errors("make this folder", path):
        path.mkdir(parents=True, exist_ok=True)
    return path


def numbered_names(stem: str) -> Iterator[str]:
    """The names to try in turn until one is free: x, x_2, x_3 and so on."""
    return (stem if number == 1 else f"{stem}_{number}" for number in count(1))


def require_writable(folder: Path) -> None:
    """Raise an OSError unless a file can be made in `folder`.

    Only trying tells. On Windows os.access ignores permissions, and tempfile retries for hours.
    """
    probe = draft_path(folder / "probe")
    probe.touch(exist_ok=False)
    probe.unlink()


def draft_path(target: Path) -> Path:
    """A hidden name beside `target`, `.NAME.<number>.part`, that no other writer will use."""
    ending = f".{secrets.randbelow(10**12)}.part"
    name = target.name
    while len(os.fsencode(f".{name}{ending}")) > _MAX_NAME_BYTES:
        name = name[:-1]
    return target.with_name(f".{name}{ending}")


class Draft:
    """Where a file is written until it is whole, so that a failure leaves the old file as it was.

    A link to the file and its mode stay. A pipe or a device, such as /dev/stdout, is its own draft.
    """

    def __init__(self, target: Path, named: Callable[[Path], Path] = draft_path) -> None:
        """Makes an empty draft. `named` gives its path from the target's."""
        self._is_direct = target.exists() and not target.is_file()
        self.path = self._target = target if self._is_direct else Path(os.path.realpath(target))
        if not self._is_direct:
            self.path = named(self._target)
            self.path.touch(exist_ok=False)
            self._copy_mode(stat.S_IRUSR | stat.S_IWUSR)

    def finish(self, durable: bool = True) -> None:
        """Give the closed draft the target's name. `durable` waits until the disk has both."""
        if self._is_direct:
            return
        if durable:
            with self.path.open("rb+") as file:
                os.fsync(file.fileno())
        self._copy_mode()
        (rename_durably if durable else _rename)(self.path, self._target)

    def discard(self) -> None:
        """Remove the draft, if it is still there."""
        if not self._is_direct:
            with suppress(OSError):
                self.path.unlink()

    def _copy_mode(self, added: int = 0) -> None:
        with suppress(OSError):  # there is no old file, or this disk keeps no modes
            self.path.chmod(stat.S_IMODE(self._target.stat().st_mode) | added)


@contextmanager
def atomic_write(path: StrPath, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a file so that a crash or a full disk leaves the old one whole.

    `durable` also guards against a power cut, which is too slow for thousands of small files.
    """
    with file_errors("write it", path):
        draft = Draft(Path(path))
        try:
            with draft.path.open("wb") as file:
                yield file
            draft.finish(durable)
        finally:
            draft.discard()


def write_file(path: StrPath, content: bytes | str, durable: bool = True) -> None:
    """`atomic_write` in one piece. A file name in text keeps its bytes, even if not UTF-8."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with atomic_write(path, durable) as file:
        file.write(data)


def write_lines(path: StrPath, lines: Iterable[str], durable: bool = True) -> None:
    write_file(path, "".join(f"{line}\n" for line in lines), durable)


def rename_durably(source: Path, target: Path) -> None:
    """Replace `target` in one step, and wait until the disk has recorded it."""
    _rename(source, target)
    # The new name survives a power cut only once its folder is on the disk. Windows has no way.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _rename(source: Path, target: Path) -> None:
    for pause in _RENAME_PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)
