"""Reads Pascal VOC's XML, which LabelImg, roLabelImg, Roboflow and CVAT write too.

The XML of the original LabelMe differs only in having polygons and masks, and is read as well.
"""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from darknet_py.datasets.annotations import Annotation, AnnotationFile, clean_name, stated_size
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.shapes import Outline, bounded, is_set, number, rectangle
from darknet_py.files.documents import load_xml


def find(folder: Folder) -> list[Path]:
    return folder.matching([".xml"], rb"<annotation[\s>/]")


def read(path: Path) -> AnnotationFile:
    root, shapes = load_xml(path), []
    if root.tag.rpartition("}")[2] != "annotation":  # other kinds of XML have one somewhere inside
        return AnnotationFile([])
    # {*} stands for any namespace, or none.
    for one in root.findall("{*}object") + root.findall("{*}objects/{*}object"):
        shape = bounded(clean_name(_text(one, "name"), path), _outline, one)
        # Darknet's converter leaves out the difficult ones too.
        is_ignored = is_set(_text(one, "difficult")) or is_set(_text(one, "deleted"))
        shapes.append(shape.marked(Fate.DIFFICULT, is_ignored))
    size = stated_size(_text(root, "size", "width"), _text(root, "size", "height"))
    name = _text(root, "filename")
    return AnnotationFile([Annotation(path, name, size, shapes, is_named_after_image=True)])


def _outline(element: Element) -> Outline:
    def numbers(parent: str, *tags: str) -> list[float]:
        if absent := [tag for tag in tags if not _text(element, parent, tag)]:
            raise ValueError(f"an object has no <{absent[0]}> in its <{parent}>")
        return [number(_text(element, parent, tag)) for tag in tags]

    if element.find("{*}robndbox") is not None:
        x, y, w, h, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        return rectangle((x - w / 2, y - h / 2), (x + w / 2, y + h / 2), math.degrees(radians))
    if element.find("{*}bndbox") is None:
        if (box := element.find("{*}segm/{*}box")) is not None:
            return [(_text(box, f"x{end}"), _text(box, f"y{end}")) for end in ("min", "max")]
        if points := element.findall("{*}polygon/{*}pt"):
            return [(_text(point, "x"), _text(point, "y")) for point in points]
    # VOC counts pixels from 1. Darknet's converter subtracts that, and `valid` adds it again.
    x1, y1, x2, y2 = (x - 1 for x in numbers("bndbox", "xmin", "ymin", "xmax", "ymax"))
    attributes = element.findall("{*}attributes/{*}attribute")  # CVAT's
    angles = [_text(one, "value") for one in attributes if _text(one, "name") == "rotation"]
    return rectangle((x1, y1), (x2, y2), number(angles[0]) if angles else 0)


def _text(element: Element, *tags: str) -> str:
    return (element.findtext("/".join(f"{{*}}{tag}" for tag in tags)) or "").strip()
