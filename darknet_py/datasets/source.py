"""Chooses which of a folder's annotations count, and reads them."""

import re
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.annotations import Annotation
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.formats import darknet, ultralytics
from darknet_py.datasets.formats.table import FORMATS, DatasetFormat
from darknet_py.datasets.matching import match_images, without_coincidences
from darknet_py.datasets.split_lists import SplitList
from darknet_py.errors import DarknetError, counted, excerpt, warn

_DARKNET, _ULTRALYTICS = FORMATS["darknet"], FORMATS["ultralytics"]

FoundFiles = dict[DatasetFormat, list[Path]]


class Source(NamedTuple):
    """The annotations that were chosen."""

    files: FoundFiles  # of several formats only if no image has more than one
    names: dict[Path, list[str]]  # the class names, in order, by the file that gives them
    annotations: list[Annotation]  # without the label files that Darknet finds as they are
    lists: list[SplitList]  # those of a YAML file

    @property
    def format(self) -> DatasetFormat:
        return next(iter(self.files))

    @property
    def all_names(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.names.values() for name in own))

    @property
    def has_numbered_classes(self) -> bool:
        """Darknet's label files number their classes. The other formats name them."""
        return self.format.read is None


def read_source(folder: Folder, file: Path | None, key: str | None, preferred: str) -> Source:
    """`file` is the one annotation file to read and `key` the one format, if the user chose.

    `preferred` is the format of an earlier run, which then wins over Darknet's labels.
    """
    if file:
        return _read(folder, FORMATS[key] if key else _format_of(folder, file), [file])
    if key:
        if not (files := FORMATS[key].find(folder)):
            raise DarknetError(f"it has no {FORMATS[key].title}; correct -format", folder.root)
        return _read(folder, FORMATS[key], files)
    if not (found := {kind: files for kind in FORMATS.values() if (files := kind.find(folder))}):
        titles = ", ".join(kind.title for kind in FORMATS.values())
        cause = f"it has no labels that init can read; export and unzip one of these: {titles}"
        raise DarknetError(cause if folder.images else "there is no image in it", folder.root)

    named, earlier = {x: files for x, files in found.items() if x.read}, FORMATS.get(preferred)
    numbered = _ULTRALYTICS if _ULTRALYTICS in found else _DARKNET
    if named:
        has_names = earlier or numbered is _ULTRALYTICS or darknet.names_in_files(folder)
        if earlier in named or not (folder.labels and has_names):
            return _read_together(folder, named)
        _require_labels_for_all(folder, named, numbered)
        other, files = next(iter(named.items()))
        remedy = f"-format {other.key} reads it, and -format {numbered.key} ends this warning"
        warn(f"it is not read, as there are Darknet labels and names; {remedy}", files[0])
    return _read(folder, numbered, found.get(numbered, []))


def _format_of(folder: Folder, file: Path) -> DatasetFormat:
    # The usual format lets a damaged file be refused with its line.
    usual = {".yaml": "ultralytics", ".yml": "ultralytics", ".json": "coco", ".xml": "cvat"}
    if not (key := usual.get(file.suffix.lower())):
        raise DarknetError("give init a dataset's folder, or its .yaml, .json or .xml file", file)
    return next((x for x in FORMATS.values() if x.read and file in x.find(folder)), FORMATS[key])


def _read(folder: Folder, kind: DatasetFormat, files: list[Path]) -> Source:
    if not kind.read:
        names, lists = ultralytics.read(folder, files) if kind is _ULTRALYTICS else ({}, [])
        # Beside a YAML file's names, another file matters if it has them in another order.
        first = set(next(iter(names.values()), ()))
        others = darknet.names_in_files(folder).items()
        names |= {path: own for path, own in others if not first or set(own) <= first}
        return Source({kind: files}, names, darknet.stray_labels(folder), lists)

    names, annotations = {}, []
    for path in files:
        own, declared = kind.read(path)
        # A file that is named after its image may be called test_1.xml in any split.
        is_for_one = any(one.is_named_after_image for one in own)
        split = folder.split_of(path) if is_for_one else folder.split_of_file(path)
        names |= {} if declared is None else {path: declared}
        # A COCO test file without boxes withholds them. It counts as a list, not as empty images.
        if kind.key != "coco" or split != "test" or any(one.shapes for one in own):
            annotations += [one._replace(split=one.split or split) for one in own]
    annotations = without_coincidences(folder, match_images(folder.finder, annotations))
    used = {shape.name for one in annotations if one.image for shape in one.boxes}
    return Source({kind: files}, names or {files[0]: _typed_names(used, folder)}, annotations, [])


def _typed_names(used: set[str], folder: Folder) -> list[str]:
    """Sorted. A format without a list of classes has each name as it was typed, slips included."""
    spelling_of: dict[str, str] = {}
    for name in sorted(used):
        letters = re.sub(r"[-_. ]", "", name.casefold())
        if len(letters) > 1 and (other := spelling_of.setdefault(letters, name)) != name:
            cause = f"{excerpt(other)} and {excerpt(name)} become two classes"
            warn(f"{cause}; if they are one, spell it alike in the annotations", folder.root)
    return sorted(used)


def _read_together(folder: Folder, found: FoundFiles) -> Source:
    """Formats that describe different images add up."""
    sources = {kind: _read(folder, kind, files) for kind, files in found.items()}
    format_of: dict[Path, DatasetFormat] = {}
    for kind, image in ((kind, x.image) for kind, own in sources.items() for x in own.annotations):
        if image and (other := format_of.setdefault(image, kind)) != kind:
            remedy = f"choose with -format {other.key} or -format {kind.key}"
            raise DarknetError(f"it has both {other.title} and {kind.title}; {remedy}", image)
    names = {path: own for source in sources.values() for path, own in source.names.items()}
    return Source(found, names, [x for own in sources.values() for x in own.annotations], [])


def _require_labels_for_all(folder: Folder, named: FoundFiles, numbered: DatasetFormat) -> None:
    """The other annotations may be passed over only if they add no image."""
    for kind, files in named.items():
        try:
            images = [one.image for one in _read(folder, kind, files).annotations if one.boxes]
        except DarknetError:  # they are not needed, so their faults stop nothing
            continue
        if only := [image for image in images if image and image not in folder.labels]:
            raise DarknetError(
                f"there are Darknet labels for {counted(len(folder.labels), 'image')}, but "
                f"{len(only)} have only {kind.title}, such as {only[0]}; choose with -format "
                f"{numbered.key} or -format {kind.key}, or take both by adding -names FILE to that",
                folder.root,
            )
