"""Image lists, and where each image's label file lies."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import file_errors, read_lines
from darknet_py.files.paths import init_stem, is_also_in, locate, locate_own
from darknet_py.media.images import IMAGE_SUFFIXES, read_image

MAX_LIST_BYTES = 256 * 2**20
LIST_SUFFIXES = (".txt", ".list", ".lst")
_SAME_NUMBER = 1e-4  # label files may be written with four decimals
_DARKNET_FOLDERS = re.compile(r"(?<![^/])(?:images(?=/(?:train|val)201[47]/)|JPEGImages(?=/))")
# Any other folder without labels may hold masks, charts or originals, which do show the objects.
_NEGATIVES = re.compile(r"(?i)(?<![a-z])(neg|negatives?|backgrounds?|empty)(?![a-z]).*/")


def read_image_list(path: Path) -> list[Path]:
    """The images named by a list file, or held by a folder. They need not exist."""
    is_folder = os.path.isdir(path)  # noqa: PTH112
    if not is_folder and path.suffix.lower() in IMAGE_SUFFIXES:
        raise DarknetError("this is one image; give a list of images, or a folder", path)
    images = images_in(path) if is_folder else listed_images(path)
    if not images:
        raise DarknetError("there is no image in it", path)
    if not (is_folder or init_stem(path) or path.parent.resolve() == Path.cwd()):
        _warn_of_images_in_both_places(path, images)
    return images


def list_lines(path: Path) -> list[str]:
    return [line for line in read_lines(path, MAX_LIST_BYTES) if line.strip()]


def listed_images(path: Path) -> list[Path]:
    """The image that each line of a list file means."""
    find, folder = locate_own if init_stem(path) else locate, path.parent
    return [find(line, folder) for line in list_lines(path)]


def _warn_of_images_in_both_places(path: Path, images: list[Path]) -> None:
    folder = path.parent
    if twice := [x for x in images if not x.is_absolute() and is_also_in(folder, str(x), x)]:
        warn(
            f"{len(twice)} of its images, such as {twice[0]}, are taken from the working "
            f"directory, as in Darknet; for those in {folder}, run from there",
            path,
        )


def expand_images(text: str) -> list[str]:
    """The images of a folder or a pattern; any other text as it is."""
    path = locate(text)
    if os.path.isdir(path):  # noqa: PTH112
        return [str(image) for image in read_image_list(path)]
    if os.path.exists(path) or glob.escape(text) == text:  # noqa: PTH110
        return [text]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    return [match for match in matches if Path(match).suffix.lower() in IMAGE_SUFFIXES] or [text]


def images_in(folder: Path) -> list[Path]:
    """The images directly in a folder, sorted."""
    with file_errors("list it", folder):
        files = sorted(folder.iterdir())
    # Hidden files include the ._name.jpg stubs that macOS leaves in archives.
    return [f for f in files if f.suffix.lower() in IMAGE_SUFFIXES and not f.name.startswith(".")]


def files_under(root: Path) -> Iterator[Path]:
    """All but the hidden files, in a fixed order. Links are followed, but to each folder once."""

    def refuse(error: OSError) -> None:
        warn(f"cannot list it: {error.strerror}; its files are left out", error.filename)

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
        parent = Path(folder)
        yield from (parent / name for name in sorted(names) if name[0] != ".")


def require_a_readable_image(images: list[Path], source: Path) -> None:
    first_error = None
    for image in images:
        try:
            read_image(image)
            return
        except DarknetError as error:
            first_error = first_error or error
    raise DarknetError(
        f"none of its {len(images)} images can be read; give paths from the working directory "
        f"or from this file\n  {first_error}",
        source,
    )


def is_among_negatives(name: str) -> bool:
    """Whether an image's path from its dataset's folder says that it shows no objects."""
    return bool(_NEGATIVES.search(name))


def find_label(image: Path) -> Path | None:
    """The image's label file, if it has one. Two that differ are an error."""
    files = label_files(image)
    for other in files[1:]:
        if not _have_the_same_boxes(files[0], other):
            cause = f"it and {other} both label {image}, but with different boxes"
            raise DarknetError(f"{cause}; delete the one that is out of date", files[0])
    return files[0] if files else None


def label_files(image: Path) -> list[Path]:
    """The files that lie where the image's label file may lie."""
    if not image.name:  # such as "." or "/"
        return []
    files = []
    for place in dict.fromkeys(_label_places(image)):
        # Windows ignores case, so a dataset from there may have x.TXT.
        spellings = place, place.removesuffix("txt") + "TXT"
        files += [Path(name) for name in spellings if os.path.isfile(name)][:1]  # noqa: PTH113
    return files


def _have_the_same_boxes(first: Path, second: Path) -> bool:
    texts = [sorted(filter(None, map(str.split, read_lines(path)))) for path in (first, second)]
    with suppress(ValueError):  # a word that is no number, or another count of numbers
        ours, theirs = (sorted([*map(float, words)] for words in text) for text in texts)
        pairs = zip(chain(*ours), chain(*theirs), strict=True)
        return all(abs(our - their) <= _SAME_NUMBER for our, their in pairs)
    return texts[0] == texts[1]


def label_to_write(image: Path) -> Path:
    """The image's label file, or where a new one belongs."""
    beside = image.with_suffix(".txt")
    in_label_folders = (
        p for p in map(Path, _label_places(image)) if p != beside and p.parent.is_dir()
    )
    return find_label(image) or next(in_label_folders, beside)


def _label_places(image: Path) -> Iterator[str]:
    """Where Darknet looks comes first, so that a project which works there reads the same files."""
    beside = image.as_posix().removesuffix(image.suffix) + ".txt"
    yield _DARKNET_FOLDERS.sub("labels", beside, count=1)
    yield beside
    before, found, after = f"/{beside}".rpartition("/images/")
    if found:
        yield f"{before}/labels/{after}"[1:]
