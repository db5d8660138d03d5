"""Darknet's two logs of files and labels that could not be used."""

from collections.abc import Iterable
from pathlib import Path

from darknet_py.errors import as_warning
from darknet_py.files.io import file_errors

BAD_FILES = Path("bad.list")
BAD_LABELS = Path("bad_label.list")


def log_faults(log: Path, lines: Iterable[object]) -> None:
    """Add the lines that `log` does not hold yet. A log that cannot be written stops nothing."""
    with (
        as_warning(),
        file_errors("write it", log),
        log.open("a+", encoding="utf-8", errors="replace") as file,
    ):
        file.seek(0)
        known = set(file.read().splitlines())
        file.writelines(f"{x}\n" for x in dict.fromkeys(map(str, lines)) if x not in known)
