"""What lies in a backup folder: a run's checkpoints, and dated folders with those of older runs."""

import glob
from contextlib import suppress
from datetime import datetime
from pathlib import Path

DATED_FOLDER = "%Y-%m-%d_%H-%M-%S.%f"


def checkpoints_in(folder: Path, name: str) -> dict[str, Path]:
    """The files NAME_TAG.weights, by their tags."""
    paths = sorted(folder.glob(f"{glob.escape(name)}_*.weights"))
    return {tag: x for x in paths if "_" not in (tag := x.stem.removeprefix(f"{name}_"))}


def dated_folders(backup: Path) -> dict[Path, datetime]:
    """Each with the time at which its files were moved there, the latest first."""
    found = {}
    for folder in sorted(backup.glob("[0-9]*"), reverse=True):
        with suppress(ValueError):
            found[folder] = datetime.strptime(folder.name, DATED_FOLDER)
    return found
