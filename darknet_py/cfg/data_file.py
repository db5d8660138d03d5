"""A project's .data file, and the lists of classes that go with it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, TypeGuard

from darknet_py.cfg.layers import Head
from darknet_py.cfg.plan import Plan
from darknet_py.cfg.sections import Entry, add_entry
from darknet_py.cfg.tree import Tree
from darknet_py.errors import (
    DarknetError,
    Place,
    collecting,
    excerpt,
    recoverable,
    suggestion,
    warn,
    without_warnings,
)
from darknet_py.files.io import StrPath, read_lines
from darknet_py.files.paths import init_stem, is_also_in, locate, or_bundled

# A .names or .data file, the names in order, or the names by class number.
Names = StrPath | Sequence[str] | Mapping[Any, str]

MAX_CLASSES = 100_000

_KEYS = (
    "train", "valid", "names", "labels", "top", "backup", "results", "eval", "difficult",
    "saveweights", "savelast",
    "map", "leaves",
    # The cfg has the class count, and `test` serves a command that we refuse.
    "classes", "test",
)  # fmt: skip

_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 4000  # what the usual file systems allow
_COCO_FOLDER = "data/coco/"
_HOW_TO_GET_COCO = "\n  To get COCO from cocodataset.org (20 GB), run: darknet-py download coco"


@dataclass(frozen=True)
class DataFile:
    """The `key = value` lines of a .data file, which name a project's lists, names and folders."""

    path: Path
    entries: dict[str, Entry]
    _warned_keys: set[str] = field(default_factory=set, compare=False, repr=False)

    def existing(self, key: str) -> Path:
        """The file or folder that `key` names."""
        if key not in self.entries:
            raise DarknetError(f"a line {key}= is needed here", self.path)
        value, place, *_ = self.entries[key]
        path = or_bundled(self._chosen_path(key))
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises if it is too long)
            remedy = _HOW_TO_GET_COCO if value.startswith(_COCO_FOLDER) else ""
            where = "" if path.is_absolute() else " from the working directory or beside this file"
            shown = value if len(value) <= _MAX_NAME_BYTES else excerpt(value)
            raise DarknetError(f"{key}={shown} is not found{where}{remedy}", place)
        return path

    @property
    def valid(self) -> Path:
        return self.existing("valid" if "valid" in self.entries else "train")

    @property
    def own_images(self) -> Path | None:
        """The train list, or else the valid one, if either is there."""
        for key in ("train", "valid"):
            with suppress(DarknetError):
                return self.existing(key)
        return None

    def folder(self, key: str) -> Path:
        """The folder to write in that `key` names. Without the key, it has the key's name."""
        entry = self.entries.get(key)
        if entry is None:
            return Path(key)
        path = self._chosen_path(key)
        longest_name = max((len(os.fsencode(part)) for part in path.parts), default=0)
        if longest_name > _MAX_NAME_BYTES or len(os.fsencode(path)) > _MAX_PATH_BYTES:
            raise DarknetError(f"{key}={excerpt(entry.value)} is too long for a path", entry.place)
        # Making /content/drive/x on a machine where it is not mounted would hide the files.
        # That path is not absolute on Windows, nor is C:\x elsewhere, but both have a root.
        if PureWindowsPath(str(path)).root and not Path(*path.parent.parts[:3]).exists():
            cause = f"{key}={entry.value} seems to be on another machine; make it or change it"
            raise DarknetError(cause, entry.place)
        return path

    def count(self, key: str, default: int) -> int:
        entry = self.entries.get(key)
        if entry is None:
            return default
        if not re.fullmatch(r"0*[1-9][0-9]{0,9}", entry.value):
            cause = f"{key} must be a whole number above 0, not {excerpt(entry.value)}"
            raise DarknetError(cause, entry.place)
        return int(entry.value)

    def names(self) -> list[str]:
        """The class names that it lists, for a caller with no cfg to compare them with."""
        has_only_labels = "labels" in self.entries and "names" not in self.entries
        return read_names(self.existing("labels" if has_only_labels else "names"))

    def class_names(self, plan: Plan) -> list[str]:
        """The names of `plan`'s classes, or their numbers if no names file is given."""
        key = "names" if "names" in self.entries or plan.heads else "labels"
        return self.one_per_class(key, plan) if key in self.entries else class_numbers(plan)

    def class_labels(self, plan: Plan) -> list[str]:
        """The words by which a classifier's images are told apart."""
        has_only_names = "names" in self.entries and "labels" not in self.entries
        return self.one_per_class("names" if has_only_names else "labels", plan)

    def one_per_class(self, key: str, plan: Plan) -> list[str]:
        """The lines of the file that `key` names, which must be as many as `plan`'s classes."""
        path = self.existing(key)
        return _require_one_per_class(read_names(path), plan, path, key)

    def choosing_classes(self, plan: Plan) -> Plan:
        """`plan` as `valid` runs it: `map` or `leaves` chooses the classes of a tree to score."""
        layer, key = plan.tree_layer, "map" if plan.heads else "leaves"
        if layer is None or key not in self.entries:
            return plan
        path = self.existing(key)
        if plan.heads:
            chosen = _read_class_numbers(path, plan.classes)
        else:
            chosen = _read_leaves(path, layer.hierarchy)
        if not 0 < len(chosen) <= plan.classes:
            raise DarknetError(f"must name 1 to {plan.classes} classes of the tree", path)
        choosing = replace(layer, chosen_classes=tuple(chosen))
        return replace(plan, layers=tuple(choosing if x is layer else x for x in plan.layers))

    @property
    def files(self) -> list[Path]:
        """This file, and whatever its lines may name."""
        return [self.path, *map(self._path, self.entries)]

    def _path(self, key: str) -> Path:
        """A project that `init` made looks in its own folder first; others do as Darknet does."""
        value, folder = self.entries[key].value, self.path.parent
        train = self.entries.get("train")
        is_inits = train and "/" not in train.value and init_stem(folder / train.value)
        # `backup = backup` is the project's own even if an archive dropped the empty folder.
        if is_inits and (value == key or os.path.exists(folder / value)):  # noqa: PTH110
            return folder / value
        return locate(value, folder)

    def _chosen_path(self, key: str) -> Path:
        """`_path`, with one warning if it passes over another file of that name beside this one."""
        path, (value, place, *_) = self._path(key), self.entries[key]
        if key not in self._warned_keys and is_also_in(self.path.parent, value, path):
            self._warned_keys.add(key)
            cause = f"{key}={value} is taken from the working directory, as in Darknet"
            warn(f"{cause}; for the one in {self.path.parent}, run from there", place)
        return path


def load_data_file(path: StrPath) -> DataFile:
    path = or_bundled(path)
    entries: dict[str, Entry] = {}
    for number, line in enumerate(read_lines(path), 1):
        place = Place(path, number)
        text = line.strip()
        if not text or text[0] in "#;":
            continue
        key, equals, value = text.partition("=")
        if not equals:
            hint = "; is this the cfg? The .data file comes first" if text[0] == "[" else ""
            with nullcontext() if hint else recoverable():
                raise DarknetError(f"{excerpt(text)} should have the form key=value{hint}", place)
            continue
        key = key.strip().lower()
        if key not in _KEYS:
            warn(f"a .data file has no key {excerpt(key)}{suggestion(key, _KEYS)}", place)
        add_entry(entries, key, Entry(_without_comment(value.strip()), place))
    return DataFile(path, entries)


def values_if_any(path: Path) -> dict[str, str]:
    """What can be read of a file that may be no .data file of Darknet's. It never complains."""
    with suppress(DarknetError), collecting(), without_warnings():
        return {key: entry.value for key, entry in load_data_file(path).entries.items()}
    return {}


def _without_comment(value: str) -> str:
    """Paths may hold # and ;, so a comment must have a blank before it and stand outside quotes."""
    if quoted := re.match(r"""(["'])(.*)\1""", value):
        return quoted[2]
    return re.split(r"\s[#;](?!.*[/\\])", value, maxsplit=1)[0].strip()


def class_names(source: Names | None, plan: Plan, or_numbers: bool = False) -> list[str]:
    """One name for each of `plan`'s classes. Without a source, the classes go by number.

    Too many or too few names are an error. With `or_numbers` they are a warning, and the classes
    go by number.
    """
    if source is None:
        return class_numbers(plan)
    if is_data_file(source) and not or_numbers:
        return load_data_file(source).class_names(plan)
    names = load_names(source)
    if or_numbers and len(names) != plan.classes:
        cause = f"classes={plan.classes}, but there are {len(names)} names; using class numbers"
        warn(cause, plan.heads[-1].place_of("classes") if plan.heads else plan.path)
        return class_numbers(plan)
    where = source if isinstance(source, str | os.PathLike) else "names"
    return _require_one_per_class(names, plan, where)


def load_names(source: Names) -> list[str]:
    """The names in the order of their classes, however many there are."""
    if isinstance(source, str | os.PathLike):
        return load_data_file(source).names() if is_data_file(source) else read_names(source)
    if not isinstance(source, Mapping):
        return [str(name) for name in source]
    # JSON turns a dict's keys into text, which would sort "10" before "2".
    for key in source:
        if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(key)):
            raise DarknetError(f"the keys of names are class numbers, not {excerpt(str(key))}")
    if len({int(key) for key in source}) < len(source):
        raise DarknetError("two keys of names are the same class number")
    return [str(source[key]) for key in sorted(source, key=int)]


def is_data_file(source: Names | None) -> TypeGuard[StrPath]:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".data"


def _require_one_per_class(
    names: list[str], plan: Plan, source: StrPath, noun: str = "names"
) -> list[str]:
    if len(names) != plan.classes:
        has = f"{plan.path} has {plan.classes} outputs"
        if plan.heads:
            has = f"{plan.heads[-1].place_of('classes')} has classes={plan.classes}"
        raise DarknetError(f"holds {len(names)} {noun}, but {has}; make them agree", source)
    return names


def read_names(path: StrPath) -> list[str]:
    """The lines of a .names file."""
    names = [line.strip() for line in read_lines(or_bundled(path))]
    # A blank line in the middle is a class, as in Darknet; those at the end are not.
    while names and not names[-1]:
        names.pop()
    return names


def class_numbers(plan: Plan) -> list[str]:
    return [str(number) for number in range(plan.classes)]


def read_class_map(head: Head) -> list[int]:
    """The class that a head trains for each class of the labels."""
    if not head.map:
        return list(range(head.classes))
    path = locate(head.map, Path(head.section.place.source).parent)
    numbers = _read_class_numbers(path, head.classes)
    return [*numbers, *range(len(numbers), head.classes)]


def _read_leaves(path: Path, tree: Tree) -> list[int]:
    """The numbers of the tree's classes whose labels the file lists."""
    labels = set(read_names(path)) - {""}
    if unknown := labels - {node.label for node in tree.nodes}:
        cause = f"{len(unknown)} of its labels, such as {excerpt(min(unknown))}, are not in"
        warn(f"{cause} {tree.path}, so they are never guessed", path)
    return [number for number, node in enumerate(tree.nodes) if node.label in labels]


def _read_class_numbers(path: Path, classes: int) -> list[int]:
    words = read_names(path)
    known = set(map(str, range(classes)))
    for number, word in enumerate(words, 1):
        if word not in known:
            cause = f"{excerpt(word)} is not a class from 0 to {classes - 1}"
            raise DarknetError(cause, Place(path, number))
    return list(map(int, words))
