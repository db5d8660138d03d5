"""Reads COCO's JSON."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from darknet_py.datasets.annotations import Annotation, AnnotationFile, clean_names, stated_size
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.folder import NOT_AN_ARRAY, Folder, sample_of
from darknet_py.datasets.shapes import Outline, Shape, bounded, is_set, number, rectangle
from darknet_py.errors import DarknetError, excerpt
from darknet_py.files.documents import expecting, load_json

_OTHER_TASKS = re.compile("^(person_keypoints|panoptic|stuff|captions|labels|image_info)_")
_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,30})(\.0*)?\s*")


def find(folder: Folder) -> list[Path]:
    patterns = NOT_AN_ARRAY, rb'"annotations"|"image_id"', rb'"categories"|"category_id"'
    files = folder.matching([".json"], *patterns, rb'"images"|"file_name"|"coco_url"|"iscrowd"')
    # COCO's and CVAT's archives describe the images of instances_*.json again for other tasks.
    instances = {path.name for path in files if path.name.startswith("instances_")}
    return [
        path
        for path in files
        if path.name in instances or _OTHER_TASKS.sub("instances_", path.name) not in instances
    ]


def read(path: Path) -> AnnotationFile:
    """The boxes of an image_id that no image has get an annotation without a file name."""
    coco = load_json(path)
    with expecting("a COCO annotations file", path):
        category_id, image_id = _Ids(coco, "categories", path), _Ids(coco, "images", path)
        boxes = list(filter(None, coco["annotations"]))
        # makesense.ai gives no category_id to a shape that has no label.
        used = {category_id(x) for one in boxes if (x := one.get("category_id")) is not None}
        name_of = _names_by_id(coco["categories"], category_id, used, path)
        shapes = defaultdict(list)
        for one in boxes:
            name = name_of.get(category_id(one.get("category_id")), "")
            shapes[image_id(one["image_id"])].append(_shape(name, one))
        # It states the size of the pixels as stored, but a browser has shown them upright.
        is_upright = "Label Studio" in str(coco.get("info"))
        annotations = []
        for image in coco["images"]:
            size = stated_size(image.get("width"), image.get("height"))
            name, own = _file_name(image), shapes.pop(image_id(image["id"]), [])
            annotations.append(Annotation(path, name, size, own, is_drawn_upright=is_upright))
    annotations += [Annotation(path, "", (0, 0), own) for own in shapes.values()]
    return AnnotationFile(annotations, list(name_of.values()))


def images_without_annotations(path: Path) -> list[str]:
    """The images of a file such as image_info_test2017.json. Empty for any other JSON."""
    sample = sample_of(path)
    has_images = b'"images"' in sample and (b'"file_name"' in sample or b'"coco_url"' in sample)
    if has_images and b'"image_id"' not in sample:
        coco = load_json(path)
        with expecting("a COCO file", path):
            if isinstance(coco, dict) and not coco.get("annotations"):
                return list(map(_file_name, coco.get("images", ())))
    return []


class _Ids:
    """Gives one spelling to an id that a file writes as 7, 7.0 and "007"."""

    def __init__(self, coco: Any, key: str, path: Path) -> None:
        texts = Counter(str(entry["id"]) for entry in coco[key])
        if repeated := [text for text, count in texts.items() if count > 1]:
            cause = f"{texts[repeated[0]]} {key} have the id {excerpt(repeated[0])}"
            raise DarknetError(f"{cause}; give each its own", path)
        self._texts, self._by_value = texts, {_value(text): text for text in texts}

    def __call__(self, id_: object) -> str:
        text = str(id_)
        return text if text in self._texts else self._by_value.get(_value(text), text)


def _value(id_: str) -> tuple[int, int | str]:
    """By which ids are compared and sorted: numbers first, and then text."""
    return (0, int(match[1])) if (match := _WHOLE_NUMBER.fullmatch(id_)) else (1, id_)


def _names_by_id(categories: Any, id_of: _Ids, used: set[str], path: Path) -> dict[str, str]:
    """In the order of the ids."""
    boxed = [one for one in categories if id_of(one["id"]) in used]
    unboxed = [one for one in categories if id_of(one["id"]) not in used]
    # Roboflow adds a parent of all categories, which has no boxes and may be named like one.
    parents = {_parent(one) for one in categories}
    # CVAT lists a skeleton's joints under it. Its own labels have an empty parent.
    skeletons = {str(one["name"]) for one in categories if _parent(one) == ""}
    skeletons -= set(map(_parent, boxed))

    def is_class(one: Any) -> bool:
        name = str(one["name"])
        return _parent(one) == name or not (name in parents or _parent(one) in skeletons)

    by_id = {id_of(one["id"]): one["name"] for one in (*boxed, *filter(is_class, unboxed))}
    ids = sorted(by_id, key=_value)
    # If boxes count from 0 and categories from 1, or the reverse, every box has the wrong class.
    if (unknown := used - {*ids}) and not used >= {*ids[:1], *ids[-1:]}:
        cause = f"a box has the category_id {excerpt(min(unknown))}, which no category has"
        raise DarknetError(f"{cause}; make their ids agree", path)
    names = clean_names(map(by_id.get, ids), path)
    uses = Counter(names)
    return {id_: x if uses[x] == 1 else f"{x} {id_}" for id_, x in zip(ids, names, strict=True)}


def _parent(category: Any) -> str:
    return str(category.get("supercategory"))


def _file_name(image: Any) -> str:
    name = image["coco_url" if "coco_url" in image and "file_name" not in image else "file_name"]
    if not isinstance(name, str | int):
        raise TypeError(f"the file_name of image {image['id']} is not text")
    return str(name)


def _shape(name: str, annotation: Any) -> Shape:
    shape = bounded(name, _outline, annotation)
    if shape.left_out is Fate.NO_AREA and annotation.get("segmentation"):
        return Shape(name, left_out=Fate.NO_OUTLINE)
    if shape.left_out is Fate.NO_AREA and annotation.get("bbox", ()) is None:
        return Shape(name, left_out=Fate.FAULTY, fault="its bbox is null")
    with suppress(ValueError):  # without an area, that of the box serves
        shape = shape._replace(area=abs(number(annotation.get("area"))))
    return shape.marked(Fate.CROWD, is_set(annotation.get("iscrowd")))


def _outline(annotation: Any) -> Outline:
    written = annotation.get("bbox") or ()
    words = re.findall(r"[^][(),\s]+", written) if isinstance(written, str) else written
    box = list(map(number, words))
    if len(box) == 4 and any(box):
        x, y, width, height = box
        attributes = annotation.get("attributes")  # CVAT's
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else 0
        return rectangle((x, y), (x + width, y + height), number(degrees or 0))
    polygons = annotation.get("segmentation")
    if polygons and isinstance(polygons, list):
        flat = [x for part in polygons for x in part] if isinstance(polygons[0], list) else polygons
        return zip(flat[::2], flat[1::2], strict=True)
    if len(box) not in (0, 4):  # tools do not agree on what a fifth number, the angle, means
        raise ValueError(f"a bbox needs four numbers, not {excerpt(str(written))}")
    points = annotation.get("keypoints") or ()
    triples = zip(points[::3], points[1::3], points[2::3], strict=True)
    return [(x, y) for x, y, visibility in triples if number(visibility)]
