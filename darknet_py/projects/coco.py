"""Gives COCO 2017 the Darknet labels and lists that cfg/coco.data expects.

FOLDER holds train2017/, val2017/ and annotations/, as COCO's archives unpack.
"""

import argparse
import sys
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo, is_zipfile

import numpy as np

from darknet_py.datasets.formats import coco
from darknet_py.errors import DarknetError
from darknet_py.files.io import file_errors
from darknet_py.files.outputs import Kind, Outputs
from darknet_py.progress import ProgressReporter, no_progress
from darknet_py.projects.layout import write_labels, write_unless_edited
from darknet_py.weights.download import chosen_server

_SERVER = "http://images.cocodataset.org"
_SPLITS = ("val2017", "train2017")
# Each with a limit in bytes, a little over its size. A mirror may have packed them anew.
_ARCHIVES = {
    "annotations/annotations_trainval2017.zip": 300 * 10**6,
    "zips/val2017.zip": 900 * 10**6,
    "zips/train2017.zip": 20 * 10**9,
}
_ARCHIVE = Kind("a zip archive", rb"PK", None)


def get_coco(
    folder: Path, mirror: str | None = None, progress: ProgressReporter = no_progress
) -> None:
    """Download, unpack and label COCO 2017. Run again, it does only what is left."""
    from darknet_py.files.transfer import Expected, fetch

    missing = [split for split in _SPLITS if not (folder / f"{split}.txt").exists()]
    for archive in _ARCHIVES if missing else ():
        path = folder / Path(archive).name
        if not path.exists():
            url = f"{chosen_server(mirror, _SERVER)}/{archive}"
            expected = Expected(_ARCHIVES[archive], False, _fault_of)
            fetch(url, Outputs().claim(path, _ARCHIVE), expected, progress)
        _unpack(path, folder, progress)
    for split in missing:
        lay_out_split(folder, split)


def lay_out_split(folder: Path, split: str) -> None:
    """Write a label file beside each image of `split`, and then the list SPLIT.txt."""
    path = folder / "annotations" / f"instances_{split}.json"
    images, categories = coco.read(path)
    if not all(image.file_name for image in images):
        raise DarknetError("some boxes have an image_id that no image has; is it COCO's own?", path)
    class_of = {name: number for number, name in enumerate(categories or ())}
    entries = []
    for image in images:
        entries.append(f"{split}/{Path(image.file_name).name}")
        scale = np.array(image.size * 2)  # COCO's own sizes are right, so no image is read
        boxes = [(class_of[x.name], (x.centre_and_size / scale).tolist()) for x in image.boxes]
        write_labels(folder / entries[-1], boxes)
    write_unless_edited(folder / f"{split}.txt", sorted(entries))


def _fault_of(archive: Path) -> str | None:
    """COCO publishes no checksums, but unpacking checks each file against the archive's own."""
    return None if is_zipfile(archive) else "is not a whole zip archive"


def _unpack(path: Path, folder: Path, progress: ProgressReporter) -> None:
    try:
        with file_errors("unpack it", path), ZipFile(path) as archive:
            members = archive.infolist()
            with progress(f"Unpacking {path.name}", len(members)) as advance:
                for member in members:
                    _extract(archive, member, folder)
                    advance()
    except (BadZipFile, zlib.error, EOFError) as error:
        raise DarknetError(f"it is damaged ({error}); delete it and try again", path) from None


def _extract(archive: ZipFile, member: ZipInfo, folder: Path) -> None:
    """Skips a file of the full size: zipfile checks the CRC before it writes the last bytes."""
    target = folder / member.filename
    if not (target.is_file() and target.stat().st_size >= member.file_size):
        archive.extract(member, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    root = parser.parse_args().folder
    try:
        for name in _SPLITS:
            lay_out_split(root, name)
    except DarknetError as problem:
        sys.exit(f"error: {problem}")
