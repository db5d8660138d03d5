"""The truths of a list of images in a COCO annotations file, for `map -coco FILE`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.annotations import clean_name
from darknet_py.datasets.boxes import place_boxes
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.finder import ImageFinder
from darknet_py.datasets.formats import coco
from darknet_py.datasets.matching import match_images, one_for_each_image
from darknet_py.datasets.shapes import Shape
from darknet_py.errors import DarknetError, excerpt, warn

_DECIMALS = 6  # of a pixel. An area of exactly 32 x 32 must come back from fractions as it was.


class CocoTruth(NamedTuple):
    """A labelled box, with all that COCO's scorer reads of it."""

    class_id: int
    box: list[float]  # left, top, width and height in pixels
    area: float  # decides whether it is small, medium or large
    is_crowd: bool = False


def read_truths(
    path: Path, images: Sequence[str], names: Sequence[str], exif: str | None = None
) -> list[list[CocoTruth]]:
    """The boxes that `init` would make of the file for each of `images`, and its crowds.

    Annotations that cannot be scored are counted in a warning.
    """
    annotations, categories = coco.read(path)
    class_of = _classes_of_categories(categories or [], names, path)
    listed = [Path(image).absolute() for image in images]
    finder = ImageFinder(dict.fromkeys(listed))
    by_image = one_for_each_image(finder, match_images(finder, annotations)).by_image
    if absent := [x for x, image in zip(images, listed, strict=True) if image not in by_image]:
        raise DarknetError(f"none of its images is {absent[0]}; is it this list's file?", path)
    placed, unfit = place_boxes(by_image, exif)
    if turned := [image for image, fate in unfit.items() if fate is Fate.ROTATED]:
        remedy = "if only that size is wrong, add -exif upright"
        raise DarknetError(f"{Fate.ROTATED.value} in {path}; {remedy}", turned[0])

    orphans = sum(len(one.shapes) for one in annotations if not one.file_name)
    truths, left_out = {}, Counter({"whose image_id no image has": orphans})
    for image, one in placed.items():
        # Nothing is found in an image that cannot be read, so its truths may stay in any scale.
        size = (1, 1) if image in unfit else one.size
        shapes = [shape for shape in one.shapes if shape.left_out in (None, Fate.CROWD)]
        truths[image] = [_truth(x, class_of[x.name], size) for x in shapes if x.name in class_of]
        left_out["whose category is not among the class names"] += len(shapes) - len(truths[image])
        reasons = Counter(shape.left_out for shape in one.shapes)
        left_out["whose category_id no category has"] += reasons[Fate.NO_CLASS]
        left_out["without a box in the image"] += reasons[Fate.NO_AREA] + reasons[Fate.NO_OUTLINE]
    if counts := "; ".join(f"{count} {reason}" for reason, count in (+left_out).items()):
        warn(f"annotations left out of the score: {counts}", path)
    return [truths[image] for image in listed]


def _truth(shape: Shape, class_id: int, size: tuple[float, float]) -> CocoTruth:
    left, top, right, bottom = (x * side for x, side in zip(shape.corners, size * 2, strict=True))
    box = [round(value, _DECIMALS) for value in (left, top, right - left, bottom - top)]
    area = round(shape.area * size[0] * size[1], _DECIMALS) or box[2] * box[3]
    return CocoTruth(class_id, box, area, shape.left_out is Fate.CROWD)


def _classes_of_categories(
    categories: list[str], names: Sequence[str], path: Path
) -> dict[str, int]:
    """The class of each category: by its name, or else by the order of their ids."""
    numbers = {clean_name(name, path): number for number, name in enumerate(names)}
    if len(numbers) == len(names) and numbers.keys() <= set(categories):
        return numbers
    # Darknet's coco.names spells six of COCO's classes the VOC way.
    in_order = {category: number for number, category in enumerate(categories)}
    is_moved = any(numbers.get(x, n) != n and not x.isdigit() for x, n in in_order.items())
    if len(categories) == len(names) and not is_moved:
        return in_order
    absent = next((name for name in names if name not in in_order), names[0])
    raise DarknetError(
        f"it has no one category named {excerpt(absent)}, and its {len(categories)} categories do "
        f"not follow the {len(names)} classes in order; make the names agree",
        path,
    )
