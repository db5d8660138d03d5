"""Reads Label Studio's JSON and JSON-MIN exports."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from darknet_py.datasets.annotations import Annotation, AnnotationFile, clean_name, stated_size
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.finder import is_picture, stem_of
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.shapes import Outline, Shape, bounded, ellipse, number, rectangle
from darknet_py.files.documents import expecting, load_json

Region = dict[str, Any]  # a result's `value`, with the image's original_width and original_height
Version = tuple[Any, list[Region]]  # the rank and the regions of one annotation of an image

_GEOMETRY_KEYS = {"x", "points", "rle", "vertices", "sequence"}


def find(folder: Folder) -> list[Path]:
    pattern = rb'"(?:rectangle|polygon|ellipse|brush|keypoint)labels"|"original_width"'
    return folder.matching([".json"], pattern)


def read(path: Path) -> AnnotationFile:
    content, by_image = load_json(path), defaultdict(list)
    with expecting("a Label Studio export with one image to a task", path):
        for task in content if isinstance(content, list) else [content]:
            for address, version in _versions(task):
                by_image[address].append(version)
        return AnnotationFile([_annotation(path, name, own) for name, own in by_image.items()])


def _versions(task: Any) -> Iterator[tuple[str, Version]]:
    """Each annotation of a task that was submitted, with the address of its image.

    The ground truth ranks highest, and then the latest. A model's predictions are no annotations.
    """
    if "task" in task and "result" in task:  # an export to cloud storage: one annotation a file
        data, annotations = task["task"]["data"], [task]
    elif isinstance(task.get("data"), dict):
        data, annotations = task["data"], task.get("annotations") or task.get("completions") or []
    else:  # JSON-MIN, which has the regions of each annotation beside the data
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [x for own in lists for x in own if isinstance(x, dict) and _is_drawn(x)]
        # A rectangle that is labelled apart stands twice, and only once with its label.
        labelled = {_place(x) for x in regions if _label(x)}
        regions = [x for x in regions if _label(x) or _place(x) not in labelled]
        if regions or task.get("annotation_id") or task.get("annotator"):
            yield _address(task), ((False, str(task.get("updated_at"))), regions)
        return
    for one in annotations:
        if not one.get("was_cancelled"):
            rank = bool(one.get("ground_truth")), str(one.get("updated_at"))
            yield _address(data), (rank, _regions(one["result"]))


def _regions(results: Any) -> list[Region]:
    """A rectangle and its label may be two results with one id."""
    drawn = (one for one in results if _is_drawn(one.get("value") or {}))
    if len({(one.get("to_name"), one.get("item_index") or 0) for one in drawn}) > 1:
        raise ValueError("a task has boxes on several images")
    regions: dict[Any, Region] = defaultdict(dict)
    for position, result in enumerate(results):
        sizes = {key: value for key, value in result.items() if key.startswith("original_")}
        value = result.get("value") or {}
        key = result.get("id", position)
        if _is_drawn(regions[key]) and _is_drawn(value) and _place(regions[key]) != _place(value):
            key = (key, position)  # scripts that import boxes often give them all one id
        regions[key].update(sizes | value)
    return [region for region in regions.values() if _is_drawn(region)]


def _is_drawn(region: Region) -> bool:
    return not _GEOMETRY_KEYS.isdisjoint(region)


def _place(region: Region) -> str:
    return str([region.get(key) for key in ("x", "y", "width", "height", "points")])


def _label(region: Region) -> Any:
    labels = next((x for key, x in region.items() if key.endswith("labels") and x), "")
    return labels if isinstance(labels, str) else labels[0]


def _address(data: Any) -> str:
    """The project's template chooses the key, which is usually `image`."""
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    paths = {k: unquote(re.sub(r"^.*[?&]d=", "", x).partition("?")[0]) for k, x in texts.items()}
    pictures = [path for path in paths.values() if is_picture(path)]
    if is_picture(paths.get("image", "")) or ("image" in paths and not pictures):
        return paths["image"]
    if len({stem_of(path) for path in pictures}) != 1:
        raise ValueError("a task names several images" if pictures else "a task names no image")
    return pictures[0]


def _annotation(path: Path, address: str, versions: list[Version]) -> Annotation:
    *others, (_, regions) = sorted(versions, key=lambda version: version[0])
    sized = next((x for x in regions if x.get("original_width") and x.get("original_height")), {})
    size = stated_size(sized.get("original_width"), sized.get("original_height"))
    shapes = [_shape(region, size, path) for region in regions]
    shapes += [Shape("", left_out=Fate.SUPERSEDED) for _, own in others for _ in own]
    return Annotation(path, address, size, shapes, is_in_fractions=True, is_drawn_upright=True)


def _shape(region: Region, size: tuple[float, float], path: Path) -> Shape:
    name = clean_name(_label(region), path)
    if name and "rle" in region:
        return Shape(name, left_out=Fate.NO_OUTLINE)
    return bounded(name, _outline, region, size)


def _outline(region: Region, size: tuple[float, float]) -> Outline:
    """In fractions. Label Studio gives percentages, but an angle needs the true proportions."""
    degrees = number(region.get("rotation") or 0)
    if degrees and not all(size):
        raise ValueError("a rotated region has no original_width and original_height")
    width, height = size if degrees else (1, 1)

    def scaled(x: Any, y: Any) -> tuple[float, float]:
        return number(x) * width / 100, number(y) * height / 100

    points: Outline = []
    if "points" in region:
        points = [scaled(x, y) for x, y in region["points"]]
    elif "radiusX" in region:
        radii = scaled(region["radiusX"], region["radiusY"])
        points = ellipse(scaled(region["x"], region["y"]), radii, degrees)
    elif "height" in region:
        (x, y), (w, h) = scaled(region["x"], region["y"]), scaled(region["width"], region["height"])
        points = rectangle((x, y), (x + w, y + h), degrees, pivot=(x, y))
    return [(x / width, y / height) for x, y in points]
