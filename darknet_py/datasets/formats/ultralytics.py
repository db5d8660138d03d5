"""Reads Ultralytics' data.yaml, which gives the class names and the split of Darknet labels."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from darknet_py.cfg.data_file import MAX_CLASSES
from darknet_py.data.lists import files_under
from darknet_py.datasets.annotations import clean_names
from darknet_py.datasets.finder import is_picture
from darknet_py.datasets.folder import Folder, path_from
from darknet_py.datasets.split_lists import SplitList, read_list
from darknet_py.datasets.split_names import plain_split
from darknet_py.errors import DarknetError, excerpt, warn
from darknet_py.files.documents import expecting, load_yaml

_SUFFIXES = (".yaml", ".yml")
_USUAL_STEMS = ("data", "dataset")
_SPLIT_KEY = rb"\b(?i:train|val|test)\w{0,9}[\"']? *:"
_MAX_PATH_LENGTH = 4096
_KIND = "a dataset's YAML file, with train, and names from 0"


def find(folder: Folder) -> list[Path]:
    """The dataset files nearest the root. A run's args.yaml or a model's .yaml is none."""
    files = set(folder.matching(_SUFFIXES, rb"\b(?:names|nc)[\"']? *:", _SPLIT_KEY))
    described = folder.matching(_SUFFIXES, rb"\bnames[\"']? *:|" + _SPLIT_KEY)
    files.update(path for path in described if path.stem in _USUAL_STEMS)
    by_folder = defaultdict(list)
    for path in sorted(files):
        by_folder[path.parent].append(path)
    outermost = [own for at, own in by_folder.items() if by_folder.keys().isdisjoint(at.parents)]
    return [path for own in outermost for path in [x for x in own if x.stem == "data"] or own]


def read(folder: Folder, files: list[Path]) -> tuple[dict[Path, list[str]], list[SplitList]]:
    """The class names of each file that has some, and the images of each split."""
    names, lists = {}, []
    lists_by_folder: dict[Path, tuple[Path, list[SplitList]]] = {}
    for path in files:
        content = load_yaml(path)
        with expecting(_KIND, path):
            if own_names := _names(content, path):
                names[path] = own_names
            own = list(_lists(folder, content, path))
        rival, its_lists = lists_by_folder.setdefault(path.parent, (path, own))
        if its_lists != own:
            cause = f"{rival.name} splits the dataset in another way"
            raise DarknetError(f"{cause}; give init the right file, not the folder", path)
        lists += own if rival == path else []
    return names, lists


def names_in(path: Path) -> list[str]:
    """The class names of a YAML file, if it has any."""
    content = load_yaml(path)
    with expecting(_KIND, path):
        return _names(content, path) if isinstance(content, dict) else []


def _names(content: Any, path: Path) -> list[str]:
    names, stated = content.get("names"), content.get("nc")
    if stated and not (isinstance(stated, str) and stated.isdecimal()):
        raise ValueError("nc is not a whole number")
    if max(int(stated or 0), len(names or ())) > MAX_CLASSES:
        raise DarknetError(f"it is past the limit of {MAX_CLASSES:,} classes", path)
    if not names:
        return [str(number) for number in range(int(stated or 0))]
    if isinstance(names, str):
        raise TypeError("names is no list")
    if isinstance(names, list) and all(isinstance(x, dict) and len(x) == 1 for x in names):
        names = {key: name for one in names for key, name in one.items()}  # written as "- 0: cat"
    if isinstance(names, dict):
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number[number] for number in range(len(names))]
    if stated and int(stated) != len(names):
        warn(f"nc is {stated}, but the {len(names)} names decide the number of classes", path)
    return clean_names(names, path)


def _lists(folder: Folder, content: Any, path: Path) -> Iterator[SplitList]:
    base = _text(content.get("path", ""))
    seen = set()
    for key, entries in content.items():
        if not (split := plain_split(key)):
            continue
        for entry in map(_text, entries if isinstance(entries, list) else [entries]):
            if entry in ("", "~", "null", "None") or (split, entry) in seen:
                continue
            seen.add((split, entry))
            if place := _locate(folder.root, path.parent, base, entry):
                yield _images_at(folder, place, split)
            elif split != "test":  # Roboflow names a test folder whether it has one or not
                cause = f"{entry} is not found, from this file's folder or from its path key"
                if split == "train":
                    raise DarknetError(f"{cause}; correct the line {key}", path)
                warn(f"{cause}; it is left out", path)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a list or a table stands where a path is needed")
    if len(value) > _MAX_PATH_LENGTH:
        raise ValueError(f"{excerpt(value)} is too long for a path")
    return value.replace("\\", "/")


def _locate(root: Path, here: Path, base: str, entry: str) -> Path | None:
    """The dataset's own folders come first, since it may be a copy of one that still exists."""
    # `path:` is often another machine's, and Roboflow writes ../train/images for train/images.
    starts = [base, "", *("/".join(base.split("/")[-count:]) for count in (3, 2, 1))]
    written = [here / start / x for start in starts for x in (entry.removeprefix("../"), entry)]
    existing = [path_from(root, x) for x in written if os.path.exists(x)]  # noqa: PTH110
    inside = [
        x for x in existing if x.is_relative_to(root) and ".." not in x.relative_to(root).parts
    ]

    # Try the last parts of another machine's path, but keep the split: valid/images/, not images/.
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")][-16:]
    last_start = max(
        (n for n, part in enumerate(parts) if plain_split(part)), default=len(parts) - 1
    )
    ends = [Path(*parts[start:]) for start in range(last_start + 1)]
    moved = [
        top / end
        for end in ends
        for top in (here, root)
        if not end.anchor and os.path.exists(top / end) and (len(end.parts) > 1 or not existing)  # noqa: PTH110
    ]
    return next(iter(inside + moved + existing), None)


def _images_at(folder: Folder, place: Path, split: str) -> SplitList:
    if is_picture(place.name) and place.is_file():
        return SplitList(place, split, [place], [])
    if not place.is_dir():
        return read_list(folder, place, split)
    images = [path for path in files_under(place) if is_picture(path.name)]
    return SplitList(place, split, images, [], is_folder=True)
