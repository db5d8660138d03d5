"""The project that an earlier run of `init` has left in a folder, with the user's edits."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.data_file import read_names
from darknet_py.data.lists import list_lines
from darknet_py.datasets.fates import IN_USE, SPLITS, Fate
from darknet_py.datasets.folder import Folder, path_from
from darknet_py.datasets.reading import DatasetImage
from darknet_py.datasets.split import EarlierSplits, Placement
from darknet_py.files.paths import locate_own
from darknet_py.projects.init.record import RECORD_NAME, ImageRecord, InitRecord
from darknet_py.weights.record import RECORD_ENDING

Records = dict[str, ImageRecord]  # by the image's name


class PreviousProject(NamedTuple):
    """Its record, and its names and lists as they are now. Before the first run all are empty."""

    root: Path
    record: InitRecord
    names: list[str]
    # For each list that has any, the lines and their images. Users repeat a line on purpose.
    lists: dict[str, list[tuple[Path, str]]]

    @property
    def exists(self) -> bool:
        return bool(self.record.stem)

    @property
    def names_file(self) -> Path:
        return self.root / f"{self.record.stem}.names"

    @property
    def cfgs(self) -> list[Path]:
        """Those that `init` wrote and that are still there. That of its last run comes last."""
        return [x for name in self.record.cfgs if (x := self.root / Path(name).name).is_file()]

    @property
    def listed_images(self) -> set[Path]:
        return {image for lines in self.lists.values() for image, _ in lines}


def list_path(root: Path, stem: str, split: str) -> Path:
    return root / f"{stem}_{split}.txt"


def open_project(root: Path, record: InitRecord) -> PreviousProject:
    if not record.stem:
        return PreviousProject(root, record, [], {})
    lists, names = {}, root / f"{record.stem}.names"
    for split in SPLITS:
        if (path := list_path(root, record.stem, split)).is_file() and (lines := list_lines(path)):
            lists[split] = [(_image_of(line, root), line) for line in lines]
    return PreviousProject(root, record, read_names(names) if names.is_file() else [], lists)


def _image_of(line: str, root: Path) -> Path:
    image = locate_own(line, root)
    return path_from(root, image if os.path.exists(image) else root / line)  # noqa: PTH110


def dataset_folder(project: PreviousProject) -> Folder:
    """The project's folder, without the files that `init` has written, and models' names."""
    root, record = project.root, project.record
    own = {list_path(root, record.stem, split) for split in SPLITS}
    own |= {root / name for name in (f"{record.stem}.names", record.data, RECORD_NAME)}
    for path in root.rglob(f"*{RECORD_ENDING}"):
        stem = str(path).removesuffix(RECORD_ENDING)
        own.add(Path(f"{stem}.trained.names"))
        if Path(f"{stem}.weights").exists():  # as `merge` writes them
            own.add(Path(f"{stem}.names"))
    converted = {root / name for name, image in record.images.items() if image.annotation}
    return Folder(root, own, converted)


def edited_records(project: PreviousProject, folder: Folder, takes_back: bool) -> Records:
    """The record's images, as the user's edits of the lists have placed them since.

    With `takes_back`, images that the user has taken off the lists may be used again.
    """
    records, lists_of = dict(project.record.images), defaultdict(list)
    for split, lines in project.lists.items():
        for image, _ in lines:
            lists_of[folder.name_of(image)].append(split)
    for name, splits in lists_of.items():
        one = records.get(name, ImageRecord(Fate.UNLISTED))
        if "test" in splits and one.fate is not Fate.TEST:
            records[name] = one._replace(fate=Fate.TEST, is_by_hand=True)
        elif one.fate is not SPLITS[split := splits[0]]:
            is_by_hand = one.is_by_hand or (one.fate, one.split) != (Fate.MISSING, split)
            records[name] = one._replace(fate=SPLITS[split], split=split, is_by_hand=is_by_hand)
    for name, one in records.items():
        # A list that is deleted or empty says nothing, nor does the line of a file that is gone.
        is_deleted = name not in lists_of and one.fate.value in project.lists
        if is_deleted and os.path.isfile(project.root / name):  # noqa: PTH113
            one = records[name] = one._replace(fate=Fate.REMOVED, is_by_hand=False)
        is_freed = one.fate is Fate.TEST and name not in lists_of
        if is_freed or (takes_back and one.fate is Fate.REMOVED):
            records[name] = one._replace(fate=Fate.MISSING, is_by_hand=False)
    return records


def recognise(images: Sequence[DatasetImage], records: Records) -> dict[Path, ImageRecord]:
    """The record of each image that has been seen before, under whatever name.

    Its contents count before its name, as renumbering files gives old names to other images.
    """
    found = {x.path: records[x.name] for x in images if _is_same(x, records.get(x.name))}
    in_place = {one.name for one in images if one.path in found}
    names, moved, by_file_name = {one.name for one in images}, Records(), defaultdict(list)
    # Of several copies that have gone, one that has trained counts.
    for name, one in sorted(records.items(), key=lambda x: (x[1].split == "train", x[1].split)):
        if name not in in_place:
            moved |= {one.picture: one, one.file_digest: one}
        # Before version 3, -quick recorded nothing by which a renamed folder's image is known.
        if name not in names and not one.file_digest:
            by_file_name[Path(name).name].append(one)
    known = {digest for one in records.values() for digest in (one.picture, one.file_digest)}
    for image in (one for one in images if one.path not in found):
        if image.picture and (image.file_digest in known or image.picture in known):
            record = moved.get(image.file_digest) or moved.get(image.picture)
        else:  # it may have been edited, and then it keeps the place of its name
            namesakes = by_file_name[image.path.name]
            record = records.get(image.name) or (namesakes[0] if len(namesakes) == 1 else None)
        found |= {image.path: record} if record else {}
    return found


def _is_same(image: DatasetImage, record: ImageRecord | None) -> bool:
    """Where one of the two has no digest, nothing says that they differ."""
    if not record:
        return False
    is_unknown = not (image.picture and record.picture)
    return is_unknown or image.file_digest == record.file_digest or image.picture == record.picture


def known_pictures(records: Records) -> dict[str, str]:
    """Each image's picture by the digest of its file, or in older records by its name."""
    return {one.file_digest or name: one.picture for name, one in records.items() if one.picture}


def history_of(recognised: dict[Path, ImageRecord], records: Records) -> EarlierSplits:
    placements = {path: Placement(x.fate, x.split, x.is_by_hand) for path, x in recognised.items()}
    # Where copies of a picture have been in both splits, train counts.
    ranked = (x for split in ("valid", "train") for x in records.values() if x.split == split)
    return EarlierSplits(placements, {x.picture: x.split for x in ranked}, is_first=not records)


def with_departed(current: Records, earlier: Records) -> Records:
    """`current`, and the images that have gone, which keep their split in case they come back."""
    present, departed = {(one.file_digest, one.split) for one in current.values()}, {}
    for name, one in earlier.items():
        is_replaced = name in current and current[name].file_digest != one.file_digest
        if is_replaced and one.file_digest:
            name, one = f"{name} (replaced {one.file_digest})", one._replace(annotation="")
        is_moved = one.file_digest and (one.file_digest, one.split) in present
        if (one.split or one.annotation) and not is_moved:
            departed[name] = one._replace(fate=Fate.MISSING) if one.fate in IN_USE else one
    return departed | current
