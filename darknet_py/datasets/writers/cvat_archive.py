"""Packs label files into the archive that CVAT imports as "YOLO 1.1"."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import ZipFile

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import atomic_write, read_lines
from darknet_py.files.outputs import MARK, Kind, Outputs, starting_with

CVAT_ARCHIVE = Path("cvat_labels.zip")
_KIND = Kind("a zip archive", rb"PK\x03\x04", starting_with(rb".{30}obj\.data# " + MARK.encode()))
_IMAGE_FOLDER = "obj_train_data"


def write_cvat_archive(labels: Mapping[Path, Path], names: Sequence[str], outputs: Outputs) -> None:
    """`labels` has each image's label file. The archive holds no images: CVAT's task has them.

    CVAT finds an image by its path, which here starts below the folder that all of them share.
    """
    paths = [Path(os.path.abspath(image)) for image in labels]  # noqa: PTH100 (keeps links)
    if len({path.anchor for path in paths}) > 1:
        raise DarknetError("the images lie on several drives", CVAT_ARCHIVE)
    root = os.path.commonpath({path.parent for path in paths})
    members: dict[str, str] = {}  # each label's name in the archive, and its image's
    with atomic_write(outputs.claim(CVAT_ARCHIVE, _KIND)) as file, ZipFile(file, "w") as archive:
        keys = f"classes = {len(names)}\ntrain = data/train.txt\nnames = data/obj.names\n"
        archive.writestr("obj.data", f"# {MARK}\n{keys}")
        archive.writestr("obj.names", "".join(f"{name}\n" for name in names))
        for path, label in zip(paths, labels.values(), strict=True):
            image = _IMAGE_FOLDER / path.relative_to(root)
            member = image.with_suffix(".txt").as_posix()
            if member not in members and (text := _label_text(label, member)) is not None:
                members[member] = image.as_posix()
                archive.writestr(member, text)
        archive.writestr("train.txt", "".join(f"data/{image}\n" for image in members.values()))


def _label_text(label: Path, member: str) -> str | None:
    """The file without a byte-order mark, at which CVAT would stop."""
    try:
        if member != os.fsencode(member).decode(errors="replace"):
            raise DarknetError("its path is not UTF-8", label)
        return "".join(f"{line}\n" for line in read_lines(label))
    except DarknetError as error:
        warn(f"{error.cause}; it is left out of {CVAT_ARCHIVE}", error.where)
        return None
