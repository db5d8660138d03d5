"""Reads Darknet's own format: a label file for each image, and a file of class names."""

import re
from collections import defaultdict
from pathlib import Path

from darknet_py.cfg.class_names import are_numbers
from darknet_py.cfg.data_file import MAX_CLASSES, read_names
from darknet_py.data.label_rows import ExtraColumns
from darknet_py.data.labels import read_labels
from darknet_py.datasets.annotations import Annotation
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.matching import match_images
from darknet_py.datasets.shapes import Shape

_NAMES_FILE = re.compile(
    r"(?i).+\.names|_darknet\.labels|"
    r"_?((class(es)?|labels?)([-_ ]?(names?|list))?|(obj[-_.]?)?names)\.txt"
)
_LABEL_FOLDER = re.compile("(?i)label|ann|txt|yolo")
_OTHER_LABELS = re.compile("(?i)pred|pseudo|output|result|backup|(?<![a-z])(runs|old|bak)(?![a-z])")


def find(folder: Folder) -> list[Path]:
    if folder.labels:
        return list(folder.labels.values())
    strays = [path for path in _stray_files(folder) if folder.finder.knows(path.stem)]
    return strays or sorted(folder.label_files)


def names_in_files(folder: Folder) -> dict[Path, list[str]]:
    files = (x for x in folder.files if _NAMES_FILE.fullmatch(x.name) and x.is_file())
    found = {x: names for x in files if x not in folder.label_files and (names := read_names(x))}
    # -save_labels lists a nameless detector's classes by number, which contradicts no real names.
    named = {x: names for x, names in found.items() if not are_numbers(names)}
    return named or found


def stray_labels(folder: Folder) -> list[Annotation]:
    """The label files that Darknet would find for no image, as annotations.

    Either their images are missing, or they lie in a folder of the dataset's own choice, such as
    train_labels/. Then `init` copies each to where Darknet looks.
    """
    blank = Annotation(Path(), "", (0, 0), (), is_in_fractions=True, is_named_after_image=True)
    strays = [blank._replace(source=x, split=folder.split_of(x)) for x in _stray_files(folder)]
    strays = _among_usual(folder, strays) if folder.labels else match_images(folder.finder, strays)
    columns = ExtraColumns()
    filled = (one._replace(shapes=_shapes(one.source, columns)) for one in strays)
    return [one for one in filled if one.image or one.boxes]


def _shapes(path: Path, columns: ExtraColumns) -> list[Shape]:
    """Their names are the numbers of their classes."""
    truths, errors, *_ = read_labels(path, MAX_CLASSES, columns)
    boxes = [
        Shape(str(int(class_id)), (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
        for x, y, w, h, class_id in truths.tolist()
    ]
    return boxes + [Shape("", left_out=Fate.FAULTY, fault=error.cause) for error in errors]


def _among_usual(folder: Folder, strays: list[Annotation]) -> list[Annotation]:
    """Those that belong to a dataset whose other labels lie where Darknet looks.

    The rest may be a model's predictions or old versions, which must not become labels.
    """
    usual = {path.parent for path in folder.labels.values()}
    unlabelled = set(folder.images) - folder.labels.keys()
    wanted = {name for image in unlabelled for name in (image.stem, image.name)}
    by_folder, kept = defaultdict(list), []
    for one in strays:
        by_folder[one.source.parent].append(one)
    for parent, own in by_folder.items():
        if parent in usual:  # x.jpg.txt beside x.jpg; the others have lost their images
            pairs = ((one, one.source.with_suffix("")) for one in own)
            kept += [one._replace(image=x) if x in unlabelled else one for one, x in pairs]
        elif _OTHER_LABELS.search(folder.name_of(parent)):
            continue
        elif any(one.source.stem in wanted for one in own):
            matched = match_images(folder.finder, own)
            if _label_a_parallel_folder(folder, matched):
                kept += [one for one in matched if one.image not in folder.labels]
    return kept


def _label_a_parallel_folder(folder: Folder, matched: list[Annotation]) -> bool:
    """Whether a folder's files are for images of its depth and split that mostly have none."""
    path, images = matched[0].source, [one.image for one in matched if one.image]
    is_parallel = all(
        len(image.parts) == len(path.parts) and folder.split_of(image) == folder.split_of(path)
        for image in images
    )
    return is_parallel and 2 * sum(image in folder.labels for image in images) < len(images)


def _stray_files(folder: Folder) -> list[Path]:
    usual = {path.parent for path in folder.labels.values()}
    texts = (x for x in folder.ending_in(".txt") if x not in folder.label_files)
    return [
        path
        for path in texts
        if (path.parent in usual or _LABEL_FOLDER.search(folder.name_of(path.parent)))
        and path.is_file()
        and not _NAMES_FILE.fullmatch(path.name)
    ]
