"""What holds for the boxes of every format: which picture they were drawn on, and which count."""

from collections.abc import Mapping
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


def place_boxes(
    annotations: Mapping[Path, Annotation], exif: str | None
) -> tuple[dict[Path, Annotation], dict[Path, Fate]]:
    """Each image's annotation in fractions of the upright image, and the images that it cannot fit.

    `exif` is the user's word on the frame that boxes were drawn in: "upright" or "stored".
    """
    _require_sound_boxes(annotations)
    sizes = {image: _real_size(image, one) for image, one in annotations.items()}
    frames = _frames(annotations, sizes, exif)
    placed, unfit, stretched = {}, {}, []
    for image, one in annotations.items():
        if not (real := sizes[image]) or not frames[image]:
            placed[image], unfit[image] = one, Fate.ROTATED if real else Fate.UNREADABLE
            continue
        # The image may have been resized since, so the stated size is the boxes' scale.
        size = _upright_stated_size(one, real)
        stretched += [] if _have_one_shape(size, real) else [image]
        orientation = exif_orientation(image) if frames[image] == "stored" else 1
        scale = (1, 1) if one.is_in_fractions else size[::-1] if orientation > 4 else size
        shapes = [_in_fractions(shape, scale, orientation) for shape in one.shapes]
        placed[image] = one._replace(size=real, shapes=shapes)
    if stretched:
        cause = f"the annotations of {counted(len(stretched), 'image')} state other proportions"
        warn(f"{cause}, so their boxes are stretched to fit; {_SEE_SAMPLES}", stretched[0])
    _warn_of_overhangs([one for image, one in placed.items() if image not in unfit])
    return {x: one if x in unfit else _clipped(one) for x, one in placed.items()}, unfit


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


def _frames(
    annotations: Mapping[Path, Annotation], sizes: Mapping[Path, Sides | None], exif: str | None
) -> dict[Path, str | None]:
    """The frame of each image's boxes: "upright", "stored", or None if neither can be right.

    A phone stores a portrait photograph on its side, with an EXIF tag that turns it upright. Some
    tools ignore the tag, and some only when they state the size. So that size proves nothing.
    """
    is_turned, shown = {}, {}
    for image, one in annotations.items():
        if (real := sizes[image]) and (_is_swapped(one, real) or min(one.size) < 1):
            is_turned[image] = exif_orientation(image) > 4
            if is_turned[image] or _is_swapped(one, real):
                shown[image] = _frame_that_fits(one, _upright_stated_size(one, real))
    # Boxes that fit both frames go with the other photographs' boxes, if those agree.
    usual = {}
    for turned in (True, False):
        seen = {frame for image, frame in shown.items() if frame and is_turned[image] == turned}
        usual[turned] = exif or (seen.pop() if len(seen) == 1 else None)

    def frame_of(image: Path, one: Annotation, real: Sides) -> str | None:
        if image not in shown:  # its size is right, but it may be square or upside down
            may_be_stored = usual[True] == "stored" and not one.is_drawn_upright
            is_open = may_be_stored and (real[0] == real[1] or exif_orientation(image) < 5)
            return "stored" if is_open else "upright"
        if not is_turned[image]:  # its pixels have been turned, unless only the size is wrong
            return "upright" if (shown[image] or usual[False]) == "upright" else None
        frame = shown[image] or exif or ("upright" if one.is_drawn_upright else usual[True])
        if not frame and one.boxes and _is_swapped(one, real):
            raise DarknetError(
                f"its EXIF tag turns it upright, but {one.source} states its size as stored; "
                "add -exif upright if the labelling tool showed it upright, or else -exif stored",
                image,
            )
        return frame or "upright"

    return {x: frame_of(x, one, sizes[x] or (1, 1)) for x, one in annotations.items()}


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


def _warn_of_overhangs(annotations: list[Annotation]) -> None:
    boxes = [(shape.corners, one.source) for one in annotations for shape in one.boxes]
    far = [source for box, source in boxes if max(-min(box), max(box) - 1) > _FAR_OUTSIDE]
    if len(far) > _MOST_FAR_OUTSIDE * len(boxes):
        cause = f"{len(far)} of {len(boxes)} boxes reach far past their image and are clipped"
        warn(f"{cause}, so their numbers may mean something else; {_SEE_SAMPLES}", far[0])
