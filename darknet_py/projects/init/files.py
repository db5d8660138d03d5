"""Plans a project's names, .data file and lists, which keep their edits, and writes it all."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.data_file import load_data_file
from darknet_py.datasets.fates import SPLITS, Fate
from darknet_py.datasets.folder import OUTPUT_FOLDERS
from darknet_py.datasets.reading import DatasetImage
from darknet_py.errors import counted, warn
from darknet_py.files.io import make_folder, numbered_names, read_lines
from darknet_py.projects.init.labels import Action, PlannedLabels
from darknet_py.projects.init.names import Classes
from darknet_py.projects.init.previous import PreviousProject, list_path
from darknet_py.projects.init.record import InitRecord, save_record
from darknet_py.projects.layout import Files, holds_lines, holds_other_lines, replace_lines


class Written(NamedTuple):
    """What is new or has changed."""

    files: list[Path]
    label_files: int


def new_record(root: Path, model: str, classes: Classes) -> InitRecord:
    """For a first run: names the files after the folder, avoiding the user's own files."""
    for stem in numbered_names(re.sub(r"[^\w-]+", "_", root.resolve().name)[:60] or "project"):
        data = next((x for x in (stem, f"{model}-{stem}") if not (root / f"{x}.data").exists()), "")
        others = [root / f"{model}-{stem}.cfg", *(list_path(root, stem, x) for x in SPLITS)]
        is_taken = holds_other_lines(root / f"{stem}.names", classes.in_project)
        if data and not (is_taken or any(path.exists() for path in others)):
            break
    return InitRecord(stem, f"{data}.data")


def plan_files(
    project: PreviousProject,
    record: InitRecord,
    classes: Classes,
    images: Sequence[DatasetImage],
    fates: Mapping[Path, Fate],
) -> Files:
    """The names, the .data file and the lists. Earlier lines keep their order and spelling."""
    root, names = project.root, classes.in_project
    files = {root / f"{record.stem}.names": names} | _data_file(root, record, len(names))
    # The lists come last: if this run stops early, the next finds the project and finishes it.
    for split, fate in SPLITS.items():
        earlier, path = project.lists.get(split, []), list_path(root, record.stem, split)
        # A line for a drive that is not connected now stays, and one for a deleted image goes.
        kept = {
            image
            for image, line in earlier
            if fates.get(image) is fate or (image not in fates and Path(line).is_absolute())
        }
        lines = [line for image, line in earlier if image in kept]
        lines += [one.name for one in images if fates[one.path] is fate and one.path not in kept]
        files |= {path: lines} if lines or path.exists() else {}
    return files


def _data_file(root: Path, record: InitRecord, classes: int) -> Files:
    path, stem = root / record.data, record.stem
    keys = {"classes": str(classes), "train": f"{stem}_train.txt", "valid": f"{stem}_valid.txt"}
    keys |= {"names": f"{stem}.names", **{folder: folder for folder in OUTPUT_FOLDERS}}
    if not path.exists():
        return {path: [f"{key} = {value}" for key, value in keys.items()]}
    lines, entries = read_lines(path), load_data_file(path).entries
    if (entry := entries.get("classes")) and entry.place.line:
        number = entry.place.line - 1
        lines[number] = lines[number].replace(entry.value, keys["classes"], 1)
    for key in ("train", "valid", "names"):
        if (entry := entries.get(key)) and Path(entry.value).name != keys[key]:
            warn(f"this line is kept, but the file that init updates is {keys[key]}", entry.place)
    return {path: lines}


def write_project(
    root: Path, record: InitRecord, files: Files, labels: list[tuple[DatasetImage, PlannedLabels]]
) -> Written:
    changed = [path for path, lines in files.items() if not holds_lines(path, lines)]
    writes = (Action.WRITE, Action.SAVE_AND_WRITE)
    new = {one.label_file: own for one, own in labels if one.label_file and own.action in writes}
    for name in OUTPUT_FOLDERS:
        make_folder(root / name)
    if old := [path for path, own in new.items() if own.action is Action.SAVE_AND_WRITE]:
        for path in old:
            shutil.copyfile(path, f"{path}.old")
        cause = "it is older than its annotation, so it is written anew"
        warn(f"{cause}; init saves {counted(len(old), 'such file')} as .txt.old", old[0])
    for path, own in new.items():
        replace_lines(path, own.lines)
    for path in changed:
        replace_lines(path, files[path])
    save_record(root, record)
    return Written(changed, len(new))
