"""Chooses a project's classes. A class never changes its number from one run to the next."""

import re
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.class_names import are_numbers, matching_classes
from darknet_py.cfg.data_file import MAX_CLASSES, read_names
from darknet_py.data.labels import CLASS
from darknet_py.datasets.annotations import clean_name
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.reading import Inventory
from darknet_py.datasets.writers.class_list import CLASS_LIST
from darknet_py.datasets.writers.predictions import OLD_LABELS
from darknet_py.errors import DarknetError, excerpt, warn
from darknet_py.projects.init.previous import PreviousProject

_NO_OBJECT = re.compile(r"(?i)_*(background|bg|ignore)_*")


class Classes(NamedTuple):
    """The class names, in the order of their numbers."""

    in_dataset: list[str]
    in_project: list[str]  # the same, but for those that the user has renamed in the names file
    origin: str | Path  # where they come from, for the user: "the annotations", or a file


def choose_classes(
    dataset: Inventory, given: list[str] | None, project: PreviousProject
) -> Classes:
    """`given` are those of -names."""
    choose = _for_numbered_labels if dataset.source.has_numbered_classes else _for_named_labels
    names, origin = choose(dataset, given, project)
    if len(names) > MAX_CLASSES:
        raise DarknetError(f"it is past the limit of {MAX_CLASSES:,} classes", project.root)
    edited = list(names)
    for number, name in enumerate([] if given else project.names):
        if project.record.names[number : number + 1] != [name]:  # it is not as `init` wrote it
            edited[number : number + 1] = [name]
    if moved := moved_class(names[: len(project.record.names)], edited[: len(project.names)]):
        cause = f"it moves {excerpt(moved)} to another line, but the labels keep their numbers"
        remedy = "restore the order: here a class can be renamed, or added at the end"
        raise DarknetError(f"{cause}; {remedy}", project.names_file)
    return Classes(names, edited, origin)


def moved_class(names: list[str], edited: list[str]) -> str | None:
    """A class that an edit has put on another line. Any other edit renames or adds classes."""
    places = matching_classes(names, edited).items()
    moved = (old for old, new in places if old != new and edited[old : old + 1] != [names[old]])
    return next((names[number] for number in moved), None)


def _for_numbered_labels(
    dataset: Inventory, given: list[str] | None, project: PreviousProject
) -> tuple[list[str], str | Path]:
    by_file, earlier = dataset.source.names, project.record.names
    longest = max(by_file, key=lambda path: len(by_file[path]), default=None)
    names = by_file[longest] if longest else []
    # LabelImg's classes.txt grows as labelling goes on, so a shorter one need not disagree.
    rival = next((path for path, own in by_file.items() if own != names[: len(own)]), None)
    if given:
        if not rival and given != names and sorted(given) == sorted(names):
            cause = "its labels number the classes in another order than -names"
            raise DarknetError(cause, longest)
        return given, "-names"
    if earlier and "names" in project.record.choices:
        return earlier, "an earlier -names"
    if rival:
        raise DarknetError(
            f"it and {longest} number the classes differently; renumber the labels that follow "
            "one of them, or if all labels follow the same file, name it with -names",
            rival,
        )
    if longest:
        return names, longest
    if not are_numbers(earlier):
        return earlier, "the project"
    if not project.exists:
        cause = "there is no .names file or classes.txt, so the classes go by number"
        warn(f"{cause}; -names FILE names them", project.root)
    in_place = [x.labels.truths[:, CLASS].max(initial=0) for x in dataset.images if x.labels]
    highest = max(map(int, [*in_place, *_used_names(dataset)]))
    return [*map(str, range(max(len(earlier), highest + 1)))], "the labels' numbers"


def _for_named_labels(
    dataset: Inventory, given: list[str] | None, project: PreviousProject
) -> tuple[list[str], str | Path]:
    earlier, used = project.record.names, _used_names(dataset)
    # Tools for segmentation declare such a class. It has no boxes, so it would only lower the mAP.
    found = [x for x in dataset.source.all_names if x in used or not _NO_OBJECT.fullmatch(x)]
    if given:
        given = [clean_name(name, "-names") for name in given]
        if unnamed := sorted(used.keys() - given):
            raise DarknetError(f"{excerpt(unnamed[0])} is not among the -names", used[unnamed[0]])
        if given[: len(earlier)] != earlier:
            cause = "-names would renumber classes that the project's labels and weights rely on"
            raise DarknetError(f"{cause}; only add names at the end", project.root)
        return given, "-names"
    if not earlier:
        return found, "the annotations"
    known = [*earlier, *project.names[len(earlier) :]]  # the user may have added some
    for path, listed in _class_lists(dataset, project).items():
        for number, (name, ours) in enumerate(zip(listed, known, strict=False)):
            if name not in (ours, *project.names[number : number + 1]):
                cause = (
                    f"its class {number} is {excerpt(name)}, and the project's is {excerpt(ours)}"
                )
                remedy = f"renumber it and the labels beside it to follow {project.names_file}"
                raise DarknetError(f"{cause}; {remedy}", path)
        known += listed[len(known) :]
    # An earlier -names omitted the unused ones on purpose.
    wanted = (used.keys() if "names" in project.record.choices else set(found)) - set(known)
    new = [name for name in found if name in wanted]
    return known + new, f"the project, with {len(new)} new at the end" if new else "the project"


def _class_lists(dataset: Inventory, project: PreviousProject) -> dict[Path, list[str]]:
    """Those beside label files that `init` has not made from annotations alone."""
    records, folders, with_own = project.record.images, set(), set()
    for one in dataset.images:
        was_left_out = one.name in records and records[one.name].fate is Fate.OTHER_FORMAT
        if one.label_file and not was_left_out:
            folders.add(one.label_file.parent)
            if one.labels and len(one.labels.truths):
                with_own.add(one.label_file.parent)
    added_to = {folder for folder in folders if (folder / OLD_LABELS).is_dir()}  # by -save_labels
    paths = (folder / CLASS_LIST for folder in sorted(with_own | added_to))
    lists = {path: read_names(path) for path in paths if path.is_file()}
    return {path: names for path, names in lists.items() if not are_numbers(names)}


def _used_names(dataset: Inventory) -> dict[str, Path]:
    """The names that have a box, each with a file that uses it."""
    annotations = (one.annotation for one in dataset.images if one.annotation)
    return {shape.name: one.source for one in annotations for shape in one.boxes}
