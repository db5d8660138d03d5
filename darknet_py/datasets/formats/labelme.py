"""Reads LabelMe's JSON, which AnyLabeling and X-AnyLabeling write too."""

import math
from pathlib import Path
from typing import Any

from darknet_py.datasets.annotations import Annotation, AnnotationFile, clean_name, stated_size
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.folder import NOT_AN_ARRAY, Folder
from darknet_py.datasets.shapes import Outline, Shape, bounded, ellipse, is_set, number
from darknet_py.errors import excerpt
from darknet_py.files.documents import expecting, load_json

_KINDS_WITHOUT_AREA = ("point", "points", "line", "linestrip")
# A mask's two points are the corners of its box.
_KINDS_WITH_CORNERS = (
    "rectangle", "polygon", "mask", "rotation", "oriented_rectangle", "quadrilateral", "cuboid",
)  # fmt: skip
_IGNORED_NAMES = ("__ignore__", "_background_")


def find(folder: Folder) -> list[Path]:
    patterns = rb'"shapes"|"shape_type"', rb'"image(?:Path|Data|Width)"|"shape_type"|"points"'
    return folder.matching([".json"], NOT_AN_ARRAY, *patterns)


def read(path: Path) -> AnnotationFile:
    content = load_json(path)
    with expecting("LabelMe's JSON", path):
        objects: dict[object, Shape] = {}
        for position, one in enumerate(filter(None, content["shapes"])):
            kind = str(one.get("shape_type") or "polygon").strip().lower()
            shape = bounded(clean_name(one["label"], path), _outline, kind, one)
            is_ignored = shape.name in _IGNORED_NAMES or is_set(one.get("difficult"))
            shape = shape.marked(Fate.DIFFICULT, is_ignored)
            # Polygons of one label and group are the visible pieces of one object.
            is_piece = kind == "polygon" and one.get("group_id") is not None and not shape.left_out
            key = (shape.name, one["group_id"]) if is_piece else position
            if key in objects:
                both = shape.corners + objects[key].corners
                shape = bounded(shape.name, zip, both[::2], both[1::2])
                objects[position] = Shape(shape.name, left_out=Fate.PIECE)
            objects[key] = shape
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    name, shapes = str(content.get("imagePath") or ""), list(objects.values())
    return AnnotationFile([Annotation(path, name, size, shapes, is_named_after_image=True)])


def _outline(kind: str, shape: Any) -> Outline:
    if kind in _KINDS_WITHOUT_AREA:
        return []
    if kind == "circle":
        centre, edge = ((number(x), number(y)) for x, y in shape["points"])
        return ellipse(centre, [math.dist(centre, edge)] * 2)
    if kind not in _KINDS_WITH_CORNERS:
        raise ValueError(f"the shape_type {excerpt(kind)} is unknown")
    return shape["points"]
