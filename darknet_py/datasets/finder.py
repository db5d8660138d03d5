"""Which image a name in a list or in an annotation file means."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from darknet_py.errors import DarknetError
from darknet_py.media.images import IMAGE_SUFFIXES

# This includes formats that cannot be decoded, so that the ledger counts those files too.
PICTURE_SUFFIXES = IMAGE_SUFFIXES | {".gif", ".heic", ".heif", ".jp2", ".jxl", ".dng", ".mpo"}
_USUAL_FOLDERS = ("jpegimages", "images")
# Label Studio puts this before the name of an upload, and takes blanks and brackets out of it.
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}(?:-|__)")


class ImageFinder:
    """Finds images by file name, as names often have another machine's folders, or none."""

    def __init__(
        self, images: Iterable[Path], split_of: Callable[[Path], str | None] = lambda _: None
    ) -> None:
        """`split_of` gives the split of the folder that a file lies in."""
        self.split_of = split_of
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_upload: dict[str, list[Path]] = defaultdict(list)
        self._by_clue: dict[str, dict[Hashable, set[Path]]] = {}
        for image in images:
            self._by_stem[_key(image.stem)].append(image)
            self._by_upload[_as_uploaded(image.stem)].append(image)

    def knows(self, name: str) -> bool:
        """Whether any image has this file name, whatever its folder and suffix."""
        return bool(self._namesakes(stem_of(name)))

    def find(
        self, names: Sequence[str], near: Sequence[Path], split: str | None = None
    ) -> list[Path | None]:
        """The image for each name, or None. Two that fit a name equally well are an error.

        `near` has the file that gives each name. These should be one file, or one folder of
        files, and `split` is theirs. The folder in which most of their images lie is their home.
        It settles ties, and shows when a missing image has only met another of its name.
        """
        choices = [self._likeliest(x, file, split) for x, file in zip(names, near, strict=True)]
        if any(map(_are_in_named_folder, choices, names)):  # then the names' folders are trusted
            choices = [
                own if _are_in_named_folder(own, name) or not _parts(name)[0] else ()
                for own, name in zip(choices, names, strict=True)
            ]
        certain = [image for own in choices if len(own) == 1 for image in own]
        home = home_of(certain)
        at_home = [image for image in certain if image.parent == home]
        # Folders of thumbnails or masks, and splits that count from 0, repeat the names at home.
        stems = {_key(image.stem) for image in at_home}
        is_spread = len(at_home) < len(certain)
        echoes = {image.parent for stem in stems if is_spread for image in self._by_stem[stem]}
        is_home_of_split = split and at_home and self.split_of(at_home[0]) == split

        found: list[Path | None] = []
        for name, file, own in zip(names, near, choices, strict=True):
            fitting = sorted([image for image in own if image.parent == home] or own)
            if fitting[1:]:
                cause = f"{name} could be {fitting[0]} or {fitting[1]}"
                raise DarknetError(f"{cause}; move the wrong one out of the dataset", file)
            image = fitting[0] if fitting else None
            if image and image.parent != home and not is_in_named_folder(image, name):
                is_of_other_split = is_home_of_split and self.split_of(image) not in (split, None)
                image = None if image.parent in echoes or is_of_other_split else image
            found.append(image)
        return found

    def _namesakes(self, stem: str) -> list[Path]:
        if _key(stem) in self._by_stem:
            return self._by_stem[_key(stem)]
        original = unquote(_UPLOAD_PREFIX.sub("", stem))
        renamed = self._by_upload.get(_as_uploaded(original)) if original != stem else None
        return self._by_stem.get(_key(original)) or renamed or []

    def _likeliest(self, name: str, near: Path, split: str | None) -> Collection[Path]:
        """The images of that name, narrowed by one clue after another."""
        namesakes = self._namesakes(stem := stem_of(name))
        if len(namesakes) < 2:
            return namesakes
        if stem not in self._by_clue:  # an index, or a thousand namesakes take a million steps
            self._by_clue[stem] = defaultdict(set)
            for image in namesakes:
                for clue in self._clues_of(image):
                    self._by_clue[stem][clue].add(image)
        likeliest: set[Path] | None = None
        for clue in _wanted_clues(name, near, split):
            fitting = self._by_clue[stem].get(clue, set())
            if 0 < len(fitting) < len(namesakes):
                likeliest = fitting if likeliest is None else likeliest & fitting or likeliest
                if len(likeliest) == 1:
                    break
        return likeliest or namesakes

    def _clues_of(self, image: Path) -> Iterator[Hashable]:
        """All that `_wanted_clues` can ask about an image."""
        folders = tuple(map(_key, image.parent.parts))
        yield from (("in", folders), ("name", image.name), ("split", self.split_of(image)))
        yield ("usual", image.parent.name.lower() in _USUAL_FOLDERS)
        for depth, folder in enumerate(folders):
            yield from (("end", folders[depth:]), ("under", folders[: depth + 1]), ("part", folder))


def _wanted_clues(name: str, near: Path, split: str | None) -> Iterator[Hashable]:
    """The clues to where the named image lies, the most telling first."""
    named, file_name = _parts(name)
    own, stem = tuple(map(_key, near.parent.parts)), _key(near.stem)
    if named:  # its path from the file that names it, and then as much of that path as fits
        yield ("in", own + named)
        yield from (("end", named[depth:]) for depth in range(len(named)))
    yield ("name", file_name)  # with its suffix and its capitals
    yield ("in", own)  # beside that file, and then as near to it as can be
    yield from (("under", own[:depth]) for depth in range(len(own), 0, -1))
    # A folder that is named like the file or its folders: val2017/ for instances_val2017.json.
    yield from (("part", part) for part in (stem, stem.partition("_")[2], *reversed(own)))
    yield from (("split", split), ("usual", True))


def home_of(images: Iterable[Path]) -> Path | None:
    """The folder that holds most of them."""
    counts = Counter(image.parent for image in images)
    return counts.most_common(1)[0][0] if counts else None


def is_in_named_folder(image: Path, name: str) -> bool:
    return _parts(name)[0][-1:] == (_key(image.parent.name),)


def _are_in_named_folder(images: Collection[Path], name: str) -> bool:
    return bool(images) and is_in_named_folder(next(iter(images)), name)


def is_picture(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in PICTURE_SUFFIXES  # noqa: PTH122


def stem_of(name: str) -> str:
    """Without its folders, and without its suffix if that is an image's."""
    file_name = _parts(name)[1]
    return file_name.rpartition(".")[0] if is_picture(file_name) else file_name


def _parts(name: str) -> tuple[tuple[str, ...], str]:
    """The keys of the last few folders, and the file name."""
    *folders, file_name = re.split(r"[/\\]", name.strip().strip("\"'"))
    return tuple(_key(x) for x in folders[-16:] if x not in ("", ".", "..")), file_name


def _key(name: str) -> str:
    """Windows ignores case, and macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


def _as_uploaded(stem: str) -> str:
    return re.sub(r"[^-\w.]", "", _key(stem).strip().replace(" ", "_"))
