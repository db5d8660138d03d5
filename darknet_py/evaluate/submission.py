"""`detector valid`: detections in the files that the COCO, VOC and ImageNet scorers read."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile

from darknet_py.cfg.class_names import distinct_names
from darknet_py.detections import Detections
from darknet_py.files.io import atomic_write

# The ids of COCO's 80 classes run to 90 with gaps.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def image_names(images: Sequence[Path]) -> list[str]:
    """Each file's name up to its first dot, as in Darknet, or more if two would be the same."""
    short = [image.name.split(".")[0] for image in images]
    stems = [image.stem for image in images]
    paths = [image.as_posix() for image in images]
    return next(names for names in (short, stems, paths) if len(set(names)) == len(set(paths)))


def coco_image_ids(images: Sequence[Path]) -> Sequence[int | str]:
    """The number that each name starts or ends with, or the names if those numbers collide."""
    names = image_names(images)
    matches = [re.search(r"^\d{1,18}|\d{1,18}$", name, re.ASCII) for name in names]
    numbers = [int(match[0]) for match in matches if match]
    return numbers if all(matches) and len(set(numbers)) == len(set(names)) else names


def write_coco(
    path: Path, ids: Sequence[int | str], results: Iterable[Detections], classes: int
) -> None:
    """Write COCO's results file. `ids` and `results` have an entry for each image."""
    # Darknet uses COCO's ids for any dataset.
    categories = _COCO_IDS if classes <= len(_COCO_IDS) else range(1, classes + 1)
    with atomic_write(path) as file:
        file.write(b"[")
        separator = "\n"
        for found, image_id in zip(results, map(json.dumps, ids), strict=True):
            for (left, top, right, bottom), score, class_id in _rows(found):
                file.write(
                    f'{separator}{{"image_id":{image_id}, "category_id":{categories[class_id]}, '
                    f'"bbox":[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}], '
                    f'"score":{score:f}}}'.encode()
                )
                separator = ",\n"
        file.write(b"\n]\n")


def voc_paths(folder: Path, prefix: str, names: Sequence[str]) -> list[Path]:
    """A path for each class. No class name can lead out of `folder` or share a file."""
    safe = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)[:60] for name in names]
    return [folder / f"{prefix}{name}.txt" for name in distinct_names(safe, str.casefold)]


def write_voc(
    paths: Sequence[Path], ids: Sequence[str], results: Iterable[tuple[Detections, tuple[int, int]]]
) -> None:
    """Write one file for each class. Each result comes with its image's width and height."""
    # There may be more classes than a process can open files, so all lines go through one spool.
    # These are the start and the length of each class's pieces in it.
    pieces: list[list[tuple[int, int]]] = [[] for _ in paths]
    with SpooledTemporaryFile(2**26) as spool:
        for (found, (width, height)), image_id in zip(results, ids, strict=True):
            lines: dict[int, list[str]] = {}
            for (left, top, right, bottom), score, class_id in _rows(found):
                # VOC counts pixels from 1.
                box = left + 1, top + 1, min(right + 1, width), min(bottom + 1, height)
                numbers = " ".join(f"{value:f}" for value in (score, *box))
                lines.setdefault(class_id, []).append(f"{image_id} {numbers}\n")
            for class_id, of_class in lines.items():
                text = "".join(of_class).encode(errors="surrogateescape")
                pieces[class_id].append((spool.tell(), spool.write(text)))
        for path, spans in zip(paths, pieces, strict=True):
            with atomic_write(path) as file:
                for start, length in spans:
                    spool.seek(start)
                    file.write(spool.read(length))


def write_imagenet(path: Path, results: Iterable[Detections]) -> None:
    """Write a line for each detection. Images and classes are numbered from 1."""
    with atomic_write(path) as file:
        for image, found in enumerate(results, 1):
            for box, score, class_id in _rows(found):
                numbers = " ".join(f"{value:f}" for value in (score, *box))
                file.write(f"{image} {class_id + 1} {numbers}\n".encode())


def _rows(found: Detections) -> Iterable[tuple[list[float], float, int]]:
    columns = found.xyxy, found.confidence, found.class_id
    return zip(*(column.tolist() for column in columns), strict=True)
