"""Reads CVAT's own XML, for images and for video."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from darknet_py.datasets.annotations import Annotation, AnnotationFile, clean_name, stated_size
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.shapes import Outline, Shape, bounded, ellipse, is_set, number, rectangle
from darknet_py.datasets.split_names import split_in
from darknet_py.files.documents import expecting, load_xml

_KINDS_WITHOUT_AREA = ("tag", "points", "polyline")


def find(folder: Folder) -> list[Path]:
    return folder.matching([".xml"], rb"<annotations[\s>]", rb"<(?:image|track)\s")


def read(path: Path) -> AnnotationFile:
    root = load_xml(path)
    with expecting("CVAT's XML", path):
        annotations = [*_images(root, path), *_frames(root, path)]
        return AnnotationFile(annotations, _names(root, annotations, path))


def _names(root: Element, annotations: list[Annotation], path: Path) -> list[str]:
    """In the task's order, without the labels that serve only for tags, points and lines."""
    boxed = {shape.name for one in annotations for shape in one.boxes}
    unboxed = {shape.name for one in annotations for shape in one.shapes} - boxed
    declared = [
        clean_name(label.findtext("name"), path)
        for label in root.iterfind("meta//labels/label")
        # A label with a parent is a joint of a skeleton.
        if not label.findtext("parent") and label.findtext("type") not in _KINDS_WITHOUT_AREA
    ]
    names = dict.fromkeys([*declared, *sorted(boxed)])
    return [name for name in names if name and name not in unboxed]


def _images(root: Element, path: Path) -> Iterator[Annotation]:
    for image in root.iterfind("image"):
        # A project's export has the images of each subset in a folder of that name.
        subset, size = image.get("subset", ""), stated_size(image.get("width"), image.get("height"))
        shapes = [bounded(clean_name(one.get("label"), path), _outline, one) for one in image]
        name = f"{subset}/{image.attrib['name']}".removeprefix("/")
        yield Annotation(path, name, size, shapes, split_in(subset))


def _frames(root: Element, path: Path) -> Iterator[Annotation]:
    """The frames that a video's tracks pass through, under the names that CVAT saves them by."""
    frames: dict[tuple[str, str | None, int], list[Shape]] = {}
    for track in root.iterfind("track"):
        label = clean_name(track.get("label"), path)
        for one in track:
            # A track in a track is a skeleton's joint. "outside" means that the object has left.
            if one.tag not in ("attribute", "track") and not is_set(one.get("outside")):
                key = track.get("subset", ""), track.get("task_id"), int(one.attrib["frame"])
                frames.setdefault(key, []).append(bounded(label, _outline, one))
    # A project has a task for each video. Where no size is found, that of the image file serves.
    sizes = {
        task.findtext("id"): stated_size(size.findtext("width"), size.findtext("height"))
        for task in (*root.iterfind("meta"), *root.iterfind("meta//*"))
        for size in task.iterfind("original_size")
    }
    only = next(iter(sizes.values())) if len(sizes) == 1 else (0, 0)
    for (subset, task_id, frame), shapes in frames.items():
        name = f"{subset}/frame_{frame:06}".removeprefix("/")
        size = sizes.get(task_id, (0, 0)) if task_id else only
        yield Annotation(path, name, size, shapes, split_in(subset), frame=frame)


def _outline(element: Element) -> Outline:
    def pair(x: str, y: str) -> tuple[float, float]:
        return number(element.attrib[x]), number(element.attrib[y])

    degrees = number(element.get("rotation") or 0)
    match element.tag:
        case "box":
            return rectangle(pair("xtl", "ytl"), pair("xbr", "ybr"), degrees)
        case "polygon":
            return _points(element)
        case "ellipse":
            return ellipse(pair("cx", "cy"), pair("rx", "ry"), degrees)
        case "mask":
            (x, y), (width, height) = pair("left", "top"), pair("width", "height")
            return [(x, y), (x + width, y + height)]
        case "cuboid":
            corners = [f"{corner}{face}" for corner in ("tl", "tr", "bl", "br") for face in "12"]
            return [pair(f"x{corner}", f"y{corner}") for corner in corners]
        case "skeleton":
            joints = [x for x in element.iterfind("points") if not is_set(x.get("outside"))]
            return [point for joint in joints for point in _points(joint)]
    return []


def _points(element: Element) -> Outline:
    return [point.split(",") for point in element.attrib["points"].split(";") if point.strip()]
