"""The notes that tell a model's predictions from labels that a person has seen.

Each run of -save_labels leaves `DATE.unreviewed` beside its label files, with a digest and a
name for each. A file is reviewed once it is changed, or once its line or the note is deleted.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files.io import LATER_VERSION, NOT_UTF8, file_errors, read_lines

NOTE_SUFFIX = ".unreviewed"
HOW_TO_ACCEPT = f"correct them, or accept them by deleting the {NOTE_SUFFIX} file beside them"
_VERSION = 1
_HEADER = f"""\
# Unreviewed labels, version {_VERSION}. A model wrote these files, so init never validates on them.
# Edit a file, or delete its line here, to accept it. Delete this note to accept them all.
"""


def unreviewed(label_files: Iterable[Path]) -> set[Path]:
    """Those of the files that still hold what -save_labels wrote, and that nobody has accepted."""
    notes = cache(_read_notes)
    return {
        path
        for path in label_files
        if (digests := notes(path.parent).get(os.fsencode(path.name).strip()))
        and path.is_file()
        and _digest(read_lines(path)) in digests
    }


def note_unreviewed(label_file: Path, lines: Iterable[str], date: str) -> None:
    """Call this before writing the lines, so that no interruption leaves them without a note."""
    path = label_file.with_name(f"{date}{NOTE_SUFFIX}")
    with file_errors("write it", path), path.open("ab") as file:
        header = b"" if file.tell() else _HEADER.encode()
        file.write(b"%s%s %s\n" % (header, _digest(lines), os.fsencode(label_file.name)))
        file.flush()
        os.fsync(file.fileno())


def _read_notes(folder: Path) -> dict[bytes, set[bytes]]:
    """The digests that are noted for each file's name. Names need not be UTF-8."""
    noted: dict[bytes, set[bytes]] = {}
    for path in folder.glob(f"*{NOTE_SUFFIX}"):
        with file_errors("read it", path):
            content = path.read_bytes()
        if b"\0" in content:  # it would seem to have no lines, and so to accept every file
            raise DarknetError(NOT_UTF8, path)
        version = re.search(rb"^\W*Unreviewed labels, version (\d{1,9})", content)
        if version and int(version[1]) > _VERSION:
            raise DarknetError(LATER_VERSION, path)
        for digest, name in re.findall(rb"([0-9a-f]{16}) ([^\r\n]+)", content):
            noted.setdefault(name.strip(), set()).add(digest)
    return noted


def _digest(lines: Iterable[str]) -> bytes:
    """Other line ends, as git or an archive may leave them, are no edit."""
    return hashlib.sha256(" ".join(" ".join(lines).split()).encode()).hexdigest()[:16].encode()
