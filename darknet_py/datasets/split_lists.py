"""A dataset's own lists of its train, valid and test images."""

import csv
import os
import re
from collections import defaultdict
from itertools import combinations
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from darknet_py.cfg.data_file import values_if_any
from darknet_py.data.lists import LIST_SUFFIXES, list_lines
from darknet_py.datasets.finder import PICTURE_SUFFIXES, is_picture
from darknet_py.datasets.folder import Folder, path_from
from darknet_py.datasets.split_names import plain_split
from darknet_py.errors import DarknetError

_LINES_TRIED = 20
_NAME_AND_MORE = re.compile(f"(?i).*?({'|'.join(map(re.escape, PICTURE_SUFFIXES))})(?=[\"' \t,;])")
_FLAGGED_NAME = re.compile(r"\S+\s+-?[01]")
_TABLE_SUFFIXES = (".csv", ".tsv")
_OR = "or ignore all lists with -split folders or -split random"


class SplitList(NamedTuple):
    """The images that a list file names, or that a folder named by a YAML file holds."""

    path: Path
    split: str  # "train", "valid" or "test"
    images: list[Path]
    missing: list[str]  # lines that name no image
    is_folder: bool = False
    is_unlabelled: bool = False  # its labels are withheld, so its images are not empty ones


def read_list(folder: Folder, path: Path, split: str) -> SplitList:
    lines = _image_names(path)
    images, missing = [], []
    found = folder.finder.find(lines, [path] * len(lines), folder.split_of_file(path))
    for line, image in zip(lines, found, strict=True):
        literal = path.parent / line.strip("\"'").replace("\\", "/")
        # A line may name an image outside the dataset. But a copied dataset's list still has the
        # original's paths, so an image inside, in a folder of the same name, comes first.
        is_elsewhere = not image or image.parent.name != literal.parent.name
        if is_elsewhere and is_picture(line) and os.path.isfile(literal):  # noqa: PTH113
            image = path_from(folder.root, literal)
        if image:
            images.append(image)
        else:
            missing.append(line)
    return SplitList(path, split, images, missing)


def _image_names(path: Path) -> list[str]:
    """The image that each line names, without the boxes or label file that may follow it."""
    lines = [line.strip() for line in list_lines(path) if not line.startswith("#")]
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        # VOC's 1, 0 or -1 says whether the image shows a class. It is in the split either way.
        if all(_FLAGGED_NAME.fullmatch(line) for line in lines):
            return [line.split()[0] for line in lines]
        return [re.sub(r"(?i)\.(xml|json)$", "", _without_more_columns(line)) for line in lines]
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    try:
        cells = (map(str.strip, row) for row in csv.reader(lines, delimiter=delimiter))
        names = [next(filter(is_picture, row), "") for row in cells]
    except csv.Error as error:
        raise DarknetError(f"this is not CSV: {error}", path) from None
    # A table has a header, and often a row for each box.
    return [name for name in dict.fromkeys(names) if name]


def _without_more_columns(line: str) -> str:
    name = None if is_picture(line.strip("\"'")) else _NAME_AND_MORE.match(line)
    return name[0] if name else line


def find_lists(folder: Folder) -> list[SplitList]:
    """The text files that are named after a split, or by a .data file, and that list images.

    Tables such as train_labels.csv count only where there is no such file.
    """
    return _lists_ending_in(folder, LIST_SUFFIXES) or _lists_ending_in(folder, _TABLE_SUFFIXES)


def _lists_ending_in(folder: Folder, suffixes: tuple[str, ...]) -> list[SplitList]:
    labels, in_data_files = folder.label_files, _named_by_data_files(folder)
    candidates = defaultdict(list)
    for path in folder.ending_in(*suffixes):
        split = in_data_files.get(path.name) or folder.split_in_name(path)
        if split and path not in labels and _lists_images(folder, path):
            candidates[path.parent, split].append(path)
    lists = []
    for (parent, split), paths in candidates.items():
        # VOC's other image sets, such as Segmentation, split the same images in another way.
        is_other_set = parent.parent.name == "ImageSets" and parent.name != "Main"
        if is_other_set and (parent.parent / "Main").is_dir():
            continue
        # VOC's lists for one class repeat the general ones, so they count only without those.
        general = [path for path in paths if not _is_for_one_class(path)]
        own = [read_list(folder, path, split) for path in general or paths]
        lists += _without_rivals(own, in_data_files) if general else own
    return lists


def _is_for_one_class(path: Path) -> bool:
    """Whether it is like VOC's cat_train.txt, whose lines have an image's stem and a flag."""
    lines = [line.strip() for line in list_lines(path)[:_LINES_TRIED]]
    return "_" in path.stem and all(
        _FLAGGED_NAME.fullmatch(line) and not is_picture(line.split()[0]) for line in lines
    )


def _without_rivals(lists: list[SplitList], in_data_files: dict[str, str]) -> list[SplitList]:
    """Chooses among one folder's lists for one split. Those that share no image all count."""
    if lists[0].split == "test":  # whichever of them is meant, none of its images may train
        return lists
    named = [one for one in lists if one.path.name in in_data_files]
    plain = [one for one in lists if re.fullmatch("[A-Za-z]+", one.path.stem)]
    plain = [one for one in plain if plain_split(one.path.stem)]
    chosen = named or plain
    taken = {image for one in chosen for image in one.images}
    others = [] if named else [x for x in lists if x not in chosen and taken.isdisjoint(x.images)]
    for first, second in combinations(others, 2):
        if not set(first.images).isdisjoint(second.images):
            cause = f"it and {second.path.name} are rival {first.split} lists"
            raise DarknetError(f"{cause}; call the right one {first.split}.txt, {_OR}", first.path)
    return chosen + others


def _lists_images(folder: Folder, path: Path) -> bool:
    try:
        lines = _image_names(path) if path.is_file() else []
    except DarknetError:
        # A table may be about anything, but train.txt can only be a list.
        if plain_split(path.stem) and path.suffix.lower() not in _TABLE_SUFFIXES:
            raise
        return False
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return any(map(folder.finder.knows, lines))
    return any(is_picture(x.strip("\"'")) or folder.finder.knows(x) for x in lines[:_LINES_TRIED])


def _named_by_data_files(folder: Folder) -> dict[str, str]:
    """The split for each file name. Darknet's guide validates on a list called test.txt."""
    splits: dict[str, str] = {}
    files = {path.name: path for path in folder.ending_in(*LIST_SUFFIXES, *_TABLE_SUFFIXES)}
    named: dict[tuple[Path, str], str] = {}
    for path in filter(Path.is_file, folder.ending_in(".data")):
        for split, value in values_if_any(path).items():
            name = PureWindowsPath(value).name
            if split not in ("train", "valid") or name not in files:
                continue
            splits.setdefault(name, split)
            # .data files in other folders, with lists of their own, describe other datasets.
            for place in (path.parent, files[name].parent):
                rival = named.setdefault((place, split), name)
                if rival != name and {*_image_names(files[rival])} != {*_image_names(files[name])}:
                    cause = f"the .data files name rival {split} lists, {rival} and {name}"
                    raise DarknetError(f"{cause}; keep only the right .data file, {_OR}", path)
    return splits
