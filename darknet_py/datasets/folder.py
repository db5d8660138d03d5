"""The files of a dataset, and the splits that their folders stand for."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from darknet_py.data.lists import files_under, find_label
from darknet_py.datasets.finder import ImageFinder, is_picture
from darknet_py.datasets.split_names import joined_splits, split_in, splits_of_siblings
from darknet_py.files.io import file_errors

OUTPUT_FOLDERS = ("backup", "results")  # where Darknet writes
NOT_AN_ARRAY = rb"^\s*[^\s[]"  # a pattern for JSON that a damaged file matches too

_SAMPLE_BYTES = 2**18
_PICTURES_OF_CHECK = ("_samples.jpg", "_anchors.png")


class Folder:
    """The files under a dataset's folder, without those that `init` has written."""

    def __init__(
        self, root: Path, own_files: Collection[Path] = (), converted: Collection[Path] = ()
    ) -> None:
        """`converted` are the images whose label files `init` has written."""
        self.root, self._converted = root, converted
        self.files: list[Path] = []
        self.output_images: list[Path] = []  # which are no part of the dataset
        for path in files_under(root):
            if path.parts[len(root.parts)] not in OUTPUT_FOLDERS:
                self.files += [] if path in own_files else [path]
            elif is_picture(path.name) and not path.name.endswith(_PICTURES_OF_CHECK):
                self.output_images.append(path)
        self.images = [path for path in self.files if is_picture(path.name)]
        self._splits = self._find_splits()
        self.finder = ImageFinder(self.images, self.split_of)

    @cached_property
    def labels(self) -> dict[Path, Path]:
        """The dataset's own Darknet label file, for each image that has one."""
        others = (image for image in self.images if image not in self._converted)
        return {image: label for image in others if (label := find_label(image))}

    @cached_property
    def label_files(self) -> set[Path]:
        """Those of `labels`, and those that `init` has written."""
        return {*self.labels.values(), *filter(None, map(find_label, self._converted))}

    def ending_in(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def matching(self, suffixes: Sequence[str], *patterns: bytes) -> list[Path]:
        """The files whose start and end, together, hold every pattern. The rest is not read."""
        samples = ((path, sample_of(path)) for path in self.ending_in(*suffixes))
        return [path for path, text in samples if all(re.search(x, text) for x in patterns)]

    def split_of(self, path: Path) -> str | None:
        """By the innermost of a file's folders that is named after a split."""
        return self._splits.get(path.parent)

    def split_of_file(self, path: Path) -> str | None:
        """Of a file that lists or annotates many images: by its name, or else by its folders."""
        return self.split_in_name(path) or self.split_of(path)

    def split_in_name(self, path: Path) -> str | None:
        return split_in(path.stem) or self._joined_splits.get(path.stem)

    @cached_property
    def _joined_splits(self) -> dict[str, str]:
        image_stems = {image.stem for image in self.images}
        return joined_splits({path.stem for path in self.files} - image_stems)

    def name_of(self, image: Path) -> str:
        """As the project's lists have it: relative to the root, unless it is on another drive."""
        is_inside = image.is_relative_to(self.root)
        return (image.relative_to(self.root) if is_inside else image).as_posix()

    def _find_splits(self) -> dict[Path, str | None]:
        children = defaultdict(set)
        for folder in {path.parent for path in self.files}:
            for inner in (folder, *folder.parents)[: len(folder.parts) - len(self.root.parts)]:
                children[inner.parent].add(inner.name)
        splits: dict[Path, str | None] = {}
        for parent, names in sorted(children.items(), key=lambda item: len(item[0].parts)):
            own = splits_of_siblings(names)
            splits |= {parent / name: own.get(name, splits.get(parent)) for name in names}
        return splits


def path_from(root: Path, path: Path) -> Path:
    """`path` spelt as `root / ...`, so that two spellings of one file are equal."""
    with suppress(ValueError):  # on Windows, it is on another drive
        relative = Path(os.path.relpath(path, root))
        if relative.parts[:1] == ("..",):  # which would lead elsewhere if `root` is a link
            real = Path(os.path.realpath(path.parent), path.name)
            relative = Path(os.path.relpath(real, os.path.realpath(root)))
        return root / relative
    return path.absolute()


def sample_of(path: Path) -> bytes:
    """A file's start and end, without a BOM and without the zeros of UTF-16."""
    if not path.is_file():
        return b""
    with file_errors("read it", path), path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(len(start), path.stat().st_size - _SAMPLE_BYTES))
        sample = start + file.read(_SAMPLE_BYTES)
    return sample.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
