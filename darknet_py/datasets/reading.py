"""The first stage of `init`: reads a folder as a dataset. It writes nothing."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.data_file import MAX_CLASSES
from darknet_py.data.dataset import TOLERATED_SHARE
from darknet_py.data.label_rows import ExtraColumns
from darknet_py.data.labels import Labels, read_labels
from darknet_py.data.lists import find_label, is_among_negatives, label_to_write
from darknet_py.datasets.annotations import Annotation
from darknet_py.datasets.boxes import place_boxes
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.finder import stem_of
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.formats.coco import images_without_annotations
from darknet_py.datasets.matching import one_for_each_image
from darknet_py.datasets.source import Source
from darknet_py.datasets.split_lists import SplitList, find_lists
from darknet_py.errors import DarknetError, counted, warn

_MOST_CROWDS = 0.05  # in COCO itself, one box in a hundred is a crowd


class Choices(NamedTuple):
    """The flags that settle what a dataset leaves open. With None, what is ambiguous is refused."""

    format: str | None = None  # a key of FORMATS
    split: str | None = None  # "lists", "folders" or "random"
    crowd: str | None = None  # "keep" or "skip"
    unlabelled: str | None = None  # "empty" or "skip"
    unlisted: str | None = None  # "add" or "skip"
    exif: str | None = None  # "upright" or "stored"


class DatasetImage(NamedTuple):
    """One image, with all that the dataset says of it."""

    path: Path
    name: str  # as a project's lists have it
    annotation: Annotation | None  # in fractions of the upright image
    label_file: Path | None  # where its labels lie, or belong; None if it has none
    labels: Labels | None  # the contents of that file, if there is no annotation
    left_out: Fate | None  # why it cannot be used
    # Its splits: by the dataset's lists, by its annotation files, and by its folder.
    listed_in: frozenset[str]
    annotated_in: frozenset[str]
    folder_split: str | None
    # `identify_images` adds these.
    file_digest: str = ""  # of its bytes, by which it is known under any name
    picture: str = ""  # a digest that it shares with its copies
    thumbnail: bytes = b""

    @property
    def is_marked_as_test(self) -> bool:
        return "test" in (self.folder_split, *self.listed_in, *self.annotated_in)


class MissingImage(NamedTuple):
    """An image that is labelled or listed, but is not there."""

    source: Path
    name: str
    boxes: int = 0


class Inventory(NamedTuple):
    """A dataset as it was read: every image of its folder, and those that are missing."""

    source: Source
    lists: list[SplitList]
    images: tuple[DatasetImage, ...]
    missing: tuple[MissingImage, ...]


def read_images(
    folder: Folder, source: Source, choices: Choices, in_use: Collection[Path] = ()
) -> Inventory:
    """The images `in_use` count even if they lie outside the folder, or have no labels."""
    if choices.exif == "stored" and source.has_numbered_classes:
        cause = "Darknet labels always describe the upright image, so -exif stored cannot apply"
        raise DarknetError(cause, folder.root)
    lists = []
    if choices.split in (None, "lists"):
        lists = [*(source.lists or find_lists(folder)), *_withheld_test_lists(folder, source)]
    annotated = one_for_each_image(folder.finder, source.annotations)
    annotations, unfit = place_boxes(_with_crowds(annotated.by_image, choices.crowd), choices.exif)

    outputs, listed_in = set(folder.output_images), defaultdict(set)
    for one in lists:
        for path in set(one.images) - outputs if one.is_folder else one.images:
            listed_in[path].add(one.split)
    wanted = {*listed_in, *filter(os.path.isfile, in_use)}
    images, columns = [], ExtraColumns()
    for path in sorted({*folder.images, *outputs, *wanted}):
        name, annotation = folder.name_of(path), annotations.get(path)
        left_out = Fate.OUTPUT if path in outputs and path not in wanted else unfit.get(path)
        if re.search("[\r\n\ud800-\udfff]", name):  # no list could hold it
            left_out = Fate.BAD_NAME
        file = None if left_out else label_to_write(path) if annotation else find_label(path)
        labels = read_labels(file, MAX_CLASSES, columns) if file and not annotation else None
        in_files = annotated.splits.get(path, frozenset())
        splits = frozenset(listed_in[path]), in_files, folder.split_of(path)
        images.append(DatasetImage(path, name, annotation, file, labels, left_out, *splits))

    missing = _missing(annotated.without_image, lists)
    _require_a_box(images, missing, source, folder.root)
    fates = _fates_without_labels(images, lists, source, choices.unlabelled, in_use, folder.root)
    settled = (one._replace(left_out=fates.get(one.path, one.left_out)) for one in images)
    return Inventory(source, lists, tuple(settled), missing)


def _withheld_test_lists(folder: Folder, source: Source) -> Iterator[SplitList]:
    """COCO's test files that have images but no annotations, such as image_info_test2017.json."""
    # If such a file's own image is missing, its name may find a labelled one of another split.
    annotated = (one.image for one in source.annotations if one.image)
    others = {image for image in annotated if folder.split_of(image) in ("train", "valid")}
    for path in folder.ending_in(".json"):
        if folder.split_of_file(path) == "test" and (names := images_without_annotations(path)):
            found = folder.finder.find(names, [path] * len(names), "test")
            images = [image for image in found if image and image not in others]
            missing = [x for x, y in zip(names, found, strict=True) if not y or y in others]
            yield SplitList(path, "test", images, missing, is_unlabelled=True)


def _with_crowds(by_image: dict[Path, Annotation], choice: str | None) -> dict[Path, Annotation]:
    """Crowd boxes are left out, but if many, the user chooses: some tools mark every mask so."""
    shapes = [(shape, one.source) for one in by_image.values() for shape in one.shapes]
    crowds = [source for shape, source in shapes if shape.left_out is Fate.CROWD]
    if choice is None and len(crowds) > _MOST_CROWDS * len(shapes):
        raise DarknetError(
            f"{len(crowds)} of {len(shapes)} boxes are marked as crowds, as CVAT marks every "
            "brushed shape; take them with -crowd keep, or leave them out with -crowd skip",
            crowds[0],
        )

    def with_crowds(one: Annotation) -> Annotation:
        kept = [x._replace(left_out=None) if x.left_out is Fate.CROWD else x for x in one.shapes]
        return one._replace(shapes=kept)

    return {x: with_crowds(one) for x, one in by_image.items()} if choice == "keep" else by_image


def _missing(annotations: list[Annotation], lists: list[SplitList]) -> tuple[MissingImage, ...]:
    """An image that is both annotated and listed counts once."""
    annotated = [MissingImage(one.source, one.file_name, len(one.shapes)) for one in annotations]
    known = {stem for one in annotated for stem in (one.source.stem, stem_of(one.name))}
    lines = {line: one.path for one in lists for line in one.missing if stem_of(line) not in known}
    return (*annotated, *(MissingImage(path, line) for line, path in lines.items()))


def _require_a_box(
    images: list[DatasetImage], missing: tuple[MissingImage, ...], source: Source, root: Path
) -> None:
    annotations = [one.annotation for one in images if one.annotation]
    labels = [one.labels for one in images if one.labels]
    if any(one.boxes for one in annotations) or any(len(one.truths) for one in labels):
        return
    if errors := [error for one in labels for error in one.errors]:
        raise errors[0]
    cause = f"no image has a box in {source.format.title}"
    if missing:
        example = missing[0].name or missing[0].source.stem
        cause += f"; it names {counted(len(missing), 'image')} not found here, such as {example}"
    if reasons := {x.left_out.value for one in annotations for x in one.shapes if x.left_out}:
        cause += f"; each of its shapes is {', or '.join(sorted(reasons))}"
    raise DarknetError(cause, root)


def _fates_without_labels(
    images: list[DatasetImage],
    lists: list[SplitList],
    source: Source,
    choice: str | None,
    in_use: Collection[Path],
    root: Path,
) -> dict[Path, Fate]:
    """Of the images without labels, those that are left out. The rest have no objects.

    In Darknet's format, no label file means no objects. The others list empty images explicitly.
    """
    labelled = {one.path for one in images if one.label_file}
    # Unlabelled images in the root may be outputs, such as predictions.jpg and chart.png.
    folders = {path.parent for path in labelled} - (set() if choice else {root})
    named = {x for one in lists if not one.is_folder for x in one.images}
    in_splits = {x for one in lists if not labelled.isdisjoint(one.images) for x in one.images}
    withheld = {x for one in lists if one.is_unlabelled for x in one.images}
    takes_them = choice == "empty" or (source.has_numbered_classes and choice is None)

    fates, assumed = {}, []
    for one in (bare := [one for one in images if not (one.label_file or one.left_out)]):
        is_among_labelled = one.path.parent in folders or one.path in in_splits
        is_set_aside = choice == "empty" and is_among_negatives(one.name)
        if one.path in withheld:
            fates[one.path] = Fate.TEST
        elif one.path in in_use and choice != "skip":
            continue
        elif not (is_set_aside or (takes_them and is_among_labelled)):
            fates[one.path] = Fate.UNLABELLED
        elif one.path not in named:
            assumed.append(one.path)
    if choice is None and len(assumed) > len(labelled):
        raise DarknetError(
            f"{len(assumed)} images have no label file, such as {assumed[0]}, and only "
            f"{len(labelled)} have one; if they show no objects, add -unlabelled empty, and if "
            "they are yet to be labelled, -unlabelled skip",
            root,
        )
    unlabelled = [path for path, fate in fates.items() if fate is Fate.UNLABELLED]
    beside = [path for path in unlabelled if path.parent in folders]
    if choice is None and len(beside) > TOLERATED_SHARE * len(labelled):
        cause = f"init leaves out {counted(len(beside), 'image')} without an annotation"
        remedy = "add -unlabelled empty if they show no objects, or else -unlabelled skip"
        warn(f"{cause}, such as this one; {remedy}", beside[0])
    if choice == "empty" and unlabelled and len(fates) == len(bare):
        cause = "-unlabelled empty leaves it out, as nothing in its folder has labels"
        warn(f"{cause}; if those images show no objects, call the folder negatives", unlabelled[0])
    return fates
