"""Notices labelled images that none of a project's lists holds."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from darknet_py.cfg.data_file import DataFile
from darknet_py.data.lists import files_under, find_label, images_in, listed_images
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.folder import OUTPUT_FOLDERS
from darknet_py.errors import DarknetError, warn
from darknet_py.files.paths import init_stem
from darknet_py.media.images import IMAGE_SUFFIXES
from darknet_py.projects.init.record import InitRecord, load_record

UNLISTED_IMAGES = "unlisted-images"  # the code of the warning

# Images that `init` has left out for any other reason are meant to stay out.
_UNDECIDED = (Fate.TRAIN, Fate.VALID, Fate.UNLABELLED, Fate.UNLISTED)


def warn_of_unlisted_images(data: DataFile) -> None:
    """Searches the listed images' folders, or the whole of a project that `init` made."""
    train = data.existing("train")
    real_folder = cache(os.path.realpath)

    def key(image: Path) -> tuple[str, str]:
        return real_folder(image.parent), os.path.normcase(image.name)

    lists = []
    for name in ("train", "valid", "test", "difficult"):
        with suppress(DarknetError):
            lists.append(data.existing(name))
    listed = _images_of(lists)
    known, record = set(map(key, listed)), None
    if is_inits := init_stem(train):
        with suppress(DarknetError):  # `init` reports it
            record = load_record(train.parent)
    if record:
        found = [x for x in _undecided(train.parent, record) if key(x) not in known]
    else:
        folders = {key(image)[0]: image.parent for image in listed}.values()
        beside = _images_of(folder for folder in folders if os.path.isdir(folder))  # noqa: PTH112
        found = [image for image in beside if key(image) not in known and find_label(image)]
        if found:  # a test list is seldom named in the .data file
            others = (x for x in train.parent.glob("*.txt") if re.search("(?i)test|val", x.stem))
            known = set(map(key, _images_of(others)))
            found = [image for image in found if key(image) not in known]
    if found:
        remedy = "run init again to add them" if is_inits else "add them to train on them"
        cause = f"labelled images in no list: {len(found)}, such as {found[0]}"
        warn(f"{cause}; {remedy}", train, UNLISTED_IMAGES)


def _images_of(sources: Iterable[Path]) -> list[Path]:
    images = []
    for source in sources:
        with suppress(DarknetError):
            images += images_in(source) if source.is_dir() else listed_images(source)
    return images


def _undecided(root: Path, record: InitRecord) -> Iterable[Path]:
    """The labelled images under `root` that `init` has not been told to leave out."""
    # Their annotations are in another format, which only `init` reads.
    converted = {Path(name).parent for name, image in record.images.items() if image.annotation}
    for image in files_under(root):
        name = image.relative_to(root)
        if image.suffix.lower() not in IMAGE_SUFFIXES or name.parts[0] in OUTPUT_FOLDERS:
            continue
        known = record.images.get(name.as_posix())
        if known and known.fate not in _UNDECIDED:
            continue
        if known and known.fate is Fate.UNLISTED and record.choices.get("unlisted") == "skip":
            continue
        has_sidecar = converted and any(image.with_suffix(x).exists() for x in (".xml", ".json"))
        # The project's own folder also gets predictions.jpg and chart.png.
        is_new = not known and name.parent in converted and name.parent != Path()
        if find_label(image) or has_sidecar or is_new:
            yield image
