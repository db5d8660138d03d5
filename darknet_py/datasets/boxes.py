"""What holds for the boxes of every format: which picture they were drawn on, and which count."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from pathlib import Path

from darknet_py.data.dataset import TOLERATED_SHARE
from darknet_py.data.labels import MAX_BOXES
from darknet_py.datasets.annotations import Annotation
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.shapes import Shape
from darknet_py.errors import DarknetError, counted, warn
from darknet_py.media.images import exif_orientation, upright_size

Sides = tuple[float, float]  # width, height

_OTHER_ASPECT = 0.02
_OUTSIDE, _FAR_OUTSIDE = 0.05, 0.1  # of the image's width or height
_MOST_FAR_OUTSIDE = 0.2  # of all boxes
_FEW_FAULTS = 3  # are slips even in a small dataset
_SMALLEST = 1e-6  # what a label's six decimals can hold
_SEE_SAMPLES = "look at the sheet of samples that check draws"


class _Case(Enum):
    """How an image's EXIF tag and its stated size go together."""

    SAME_SHAPE = auto()  # upright and stored: it has no tag, is upside down, or is square
    TURNED = auto()  # by a quarter, and its size is stated as stored or not at all
    TURNED_AND_STATED_UPRIGHT = auto()
    NO_TAG_BUT_SWAPPED = auto()  # the stated size is that of the image on its side


def place_boxes(
    annotations: Mapping[Path, Annotation], exif: str | None
) -> tuple[dict[Path, Annotation], dict[Path, Fate]]:
    """Each image's annotation in fractions of the upright image, and the images that it cannot fit.

    `exif` is the user's word on the frame that boxes were drawn in: "upright" or "stored".
    """
    _require_sound_boxes(annotations)
    sizes = {image: real for image, one in annotations.items() if (real := _real_size(image, one))}
    orientations = _orientations(annotations, sizes, exif)
    placed, unfit, stretched = {}, {}, []
    for image, one in annotations.items():
        if not (orientation := orientations.get(image)):
            unfit[image] = Fate.ROTATED if image in sizes else Fate.UNREADABLE
            continue
        # The image may have been resized since, so the stated size is the boxes' scale.
        size = _upright_stated_size(one, sizes[image])
        stretched += [] if _have_one_shape(size, sizes[image]) else [image]
        scale = (1, 1) if one.is_in_fractions else size[::-1] if orientation > 4 else size
        shapes = [_in_fractions(shape, scale, orientation) for shape in one.shapes]
        placed[image] = one._replace(size=sizes[image], shapes=shapes)
    if stretched:
        cause = f"the annotations of {counted(len(stretched), 'image')} state other proportions"
        warn(f"{cause}, so their boxes are stretched to fit; {_SEE_SAMPLES}", stretched[0])
    _warn_of_overhangs(placed.values())
    return {**annotations, **{image: _clipped(one) for image, one in placed.items()}}, unfit


def _require_sound_boxes(annotations: Mapping[Path, Annotation]) -> None:
    """A few faulty boxes are slips, and are left out. Many mean that a file is misunderstood."""
    faults, total = [], 0
    for image, one in annotations.items():
        if len(one.boxes) > MAX_BOXES:
            raise DarknetError(f"it is past the limit of {MAX_BOXES:,} boxes in an image", image)
        faults += [(shape.fault, image, one.source) for shape in one.shapes if shape.fault]
        total += len(one.shapes)
    if faults:
        fault, image, source = faults[0]
        cause = f"in a box of {image.name}, {fault}"
        if len(faults) > max(TOLERATED_SHARE * total, min(_FEW_FAULTS, total / 3)):
            raise DarknetError(f"{cause}; {len(faults)} of {total} boxes are faulty", source)
        warn(f"{cause}; correct it, as faulty boxes are left out ({len(faults)} in all)", source)
    in_pixels = [one for one in annotations.values() if not one.is_in_fractions]
    corners = (shape.corners for one in in_pixels for shape in one.boxes)
    if 0 < max((max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in corners), default=0) <= 1:
        cause = "its boxes are fractions of the image, but this format needs pixels"
        raise DarknetError(cause, in_pixels[0].source)


def _real_size(image: Path, one: Annotation) -> Sides | None:
    """None if the image cannot be read."""
    if one.is_in_fractions and min(one.size) < 1:  # nothing depends on it
        return 1, 1
    try:
        return size if min(size := upright_size(image)) > 0 else None
    except DarknetError:
        return None


def _orientations(
    annotations: Mapping[Path, Annotation], sizes: Mapping[Path, Sides], exif: str | None
) -> dict[Path, int | None]:
    """The EXIF tag that each image's boxes must still be turned by. None if no tag makes them fit.

    A phone stores a portrait photograph on its side, with a tag that turns it upright. Some tools
    ignore the tag, and some only when they state the size. So that size proves little. Boxes that
    fit only one frame do, and they speak for the other photographs of their tool and their case.
    """
    clues, seen = {}, defaultdict(set)
    for image, real in sizes.items():
        one, tag = annotations[image], exif_orientation(image)
        tool = one.source.suffix.lower(), one.is_named_after_image, one.is_drawn_upright
        fit, case = _frame_that_fits(one, _upright_stated_size(one, real)), _case(one, real, tag)
        clues[image] = tag, tool, case, fit
        seen[tool, case].update([fit] if fit else [])
    agreed = {key: frames.pop() for key, frames in seen.items() if len(frames) == 1}

    orientations = {}
    for image, (tag, tool, case, fit) in clues.items():
        one, usual = annotations[image], agreed.get((tool, case))
        if case is _Case.NO_TAG_BUT_SWAPPED:  # its pixels were turned, or only the size is wrong
            orientations[image] = 1 if (fit or exif or usual) == "upright" else None
            continue
        known = "upright" if one.is_drawn_upright else None
        if case is _Case.TURNED:
            frame = fit or exif or known or usual
        elif case is _Case.TURNED_AND_STATED_UPRIGHT:
            frame = (known or exif) if usual == "stored" else "upright"
        else:  # its boxes fit either way
            frame = known or exif or agreed.get((tool, _Case.TURNED)) or "upright"
        if not frame and one.boxes and min(one.size) >= 1:
            raise DarknetError(
                f"its EXIF tag turns it upright, but {one.source} may describe it as stored; "
                "add -exif upright if the labelling tool showed it upright, or else -exif stored",
                image,
            )
        orientations[image] = tag if frame == "stored" else 1
    return orientations


def _case(one: Annotation, real: Sides, tag: int) -> _Case:
    if tag < 5 or real[0] == real[1]:
        return _Case.NO_TAG_BUT_SWAPPED if _is_swapped(one, real) else _Case.SAME_SHAPE
    is_stated_upright = min(one.size) >= 1 and not _is_swapped(one, real)
    return _Case.TURNED_AND_STATED_UPRIGHT if is_stated_upright else _Case.TURNED


def _frame_that_fits(one: Annotation, upright: Sides) -> str | None:
    """The frame that holds all the boxes, if only one does."""
    right, bottom = (max((x.corners[side] for x in one.boxes), default=0) for side in (2, 3))
    frames = {"upright": upright, "stored": upright[::-1]}
    fitting = [x for x, (w, h) in frames.items() if max(right / w, bottom / h) <= 1 + _OUTSIDE]
    return fitting[0] if len(fitting) == 1 else None


def _have_one_shape(first: Sides, second: Sides) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _OTHER_ASPECT


def _is_swapped(one: Annotation, real: Sides) -> bool:
    """Whether the stated size is that of the image on its side."""
    is_other = min(one.size) >= 1 and not _have_one_shape(one.size, real)
    return is_other and _have_one_shape(one.size, real[::-1])


def _upright_stated_size(one: Annotation, real: Sides) -> Sides:
    return real if min(one.size) < 1 else one.size[::-1] if _is_swapped(one, real) else one.size


def _in_fractions(shape: Shape, scale: Sides, orientation: int) -> Shape:
    """It is also turned as the EXIF tag `orientation` turns pixels."""
    left, top, right, bottom = shape.corners
    xs, ys = (left / scale[0], right / scale[0]), (top / scale[1], bottom / scale[1])
    xs, ys = (ys, xs) if orientation > 4 else (xs, ys)
    xs = (1 - xs[1], 1 - xs[0]) if orientation in (2, 3, 6, 7) else xs
    ys = (1 - ys[1], 1 - ys[0]) if orientation in (3, 4, 7, 8) else ys
    area = shape.area / (scale[0] * scale[1])
    return shape._replace(corners=(xs[0], ys[0], xs[1], ys[1]), area=area)


def _clipped(one: Annotation) -> Annotation:
    shapes = []
    for shape in one.shapes:
        left, top, right, bottom = (min(max(value, 0), 1) for value in shape.corners)
        shape = shape._replace(corners=(left, top, right, bottom))
        shapes.append(shape.marked(Fate.NO_AREA, min(right - left, bottom - top) < _SMALLEST))
    return one._replace(shapes=shapes)


def _warn_of_overhangs(annotations: Iterable[Annotation]) -> None:
    boxes = [(shape.corners, one.source) for one in annotations for shape in one.boxes]
    far = [source for box, source in boxes if max(-min(box), max(box) - 1) > _FAR_OUTSIDE]
    if len(far) > _MOST_FAR_OUTSIDE * len(boxes):
        cause = f"{len(far)} of {len(boxes)} boxes reach far past their image and are clipped"
        warn(f"{cause}, so their numbers may mean something else; {_SEE_SAMPLES}", far[0])
