"""Makes a record for a project that has none, as in version 0.2.0. Time stamps stand in for it."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darknet_py.cfg.data_file import values_if_any
from darknet_py.datasets.annotations import clean_name
from darknet_py.datasets.fates import SPLITS, Fate
from darknet_py.datasets.reading import DatasetImage, Inventory
from darknet_py.errors import (
    DarknetError,
    counted,
    warn,
)
from darknet_py.files.io import read_lines
from darknet_py.projects.init.architectures import load_architecture
from darknet_py.projects.init.previous import PreviousProject, list_path
from darknet_py.projects.init.record import STEM, CfgRecord, ImageRecord, InitRecord
from darknet_py.projects.layout import digest_of
from darknet_py.projects.recipes import guide


def find_unrecorded(root: Path) -> InitRecord | None:
    """Recognises such a project by the file names in its .data file, and gives only those."""
    for path in sorted(filter(Path.is_file, root.glob("*.data"))):
        values = values_if_any(path)
        stem = values.get("train", "").removesuffix("_train.txt")
        has_our_names = values.get("names") == f"{stem}.names" and re.fullmatch(STEM, stem)
        is_ours = has_our_names and ("results" in values or any(root.glob(f"*-{stem}.cfg")))
        if is_ours and values.get("train") != stem:
            return InitRecord(stem, path.name)
    return None


def migrated(project: PreviousProject, dataset: Inventory, adds_unlisted: bool) -> PreviousProject:
    """`project` with the record that its last run would have written."""
    root, stem = project.root, project.record.stem
    files = root / project.record.data, root / f"{stem}.names", list_path(root, stem, "valid")
    made_at = min(map(_changed_at, files)) if project.lists.keys() >= {"train", "valid"} else 0
    split_of = {path: x for x in ("valid", "train") for path, _ in project.lists.get(x, ())}
    has_train_list = any(one.split == "train" and one.images for one in dataset.lists)
    images = {}
    for one in dataset.images:
        is_older = one.label_file and max(map(_changed_at, (one.path, one.label_file))) < made_at
        if split := split_of.get(one.path, ""):
            fate = SPLITS[split]
        elif is_older and not one.is_marked_as_test:
            fate = Fate.UNLISTED if has_train_list and not one.listed_in else Fate.REMOVED
        else:
            fate = Fate.MISSING
        images[one.name] = ImageRecord(fate, split, label=_outdated_label(one, made_at))
    if not adds_unlisted and (removed := [x for x in images if images[x].fate is Fate.REMOVED]):
        cause = f"its lists lack {counted(len(removed), 'older image')}, such as {removed[0]}"
        warn(f"{cause}, so init takes it that you removed them; -unlisted add takes them", root)
    record = replace(project.record, names=_names(project, dataset), cfgs=_cfgs(project))
    return project._replace(record=replace(record, images=images))


def _outdated_label(image: DatasetImage, made_at: float) -> str:
    """The digest of a label file that is older than its annotation, or else empty text.

    Version 0.2.0 also wrote empty files for COCO JSON whose numbers are text.
    """
    if image.annotation and image.label_file and _changed_at(image.label_file) < made_at:
        with suppress(DarknetError):
            digest = digest_of(read_lines(image.label_file))
            if digest == digest_of([]) or _changed_at(image.annotation.source) >= made_at:
                return digest
    return ""


def _names(project: PreviousProject, dataset: Inventory) -> list[str]:
    """The dataset's name for each of the project's classes."""
    found = dataset.source.all_names
    if dataset.source.has_numbered_classes:
        return [] if found else project.names
    moved = set(project.names) & {b for a, b in zip(project.names, found, strict=False) if a != b}
    if len(project.names) == len(found) and not moved:  # any that differs has been renamed
        return found
    # Version 0.2.0 made "ball 0" and "ball 1" of Roboflow's one class, and used the second.
    names = [clean_name(name, project.root) for name in project.names]
    absent = set(found) - set(names)
    for number in reversed(range(len(names))):
        if (plain := re.sub(r" \d+$", "", names[number])) in absent:
            names[number] = plain
            absent.remove(plain)
    return names


def _cfgs(project: PreviousProject) -> dict[str, CfgRecord]:
    """Each with the digest that it has if it is unedited."""
    cfgs, ending, images = {}, f"-{project.record.stem}", len(project.lists.get("train", ()))
    for path in project.root.glob(f"*{ending}.cfg"):
        with suppress(DarknetError):  # it is not named after a model
            template = load_architecture(path.stem.removesuffix(ending)).template
            lines = guide.for_dataset(template, len(project.names), images, ()).text().splitlines()
            cfgs[path.name] = CfgRecord(digest_of(lines), [])
    return cfgs


def _changed_at(path: Path) -> float:
    """A copied file may keep an old modification time, but its ctime is then new."""
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        return max(status.st_mtime, status.st_ctime)
    return float("inf")
