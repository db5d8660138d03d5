"""Gives each annotation its image, and each image at most one annotation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from darknet_py.datasets.annotations import Annotation
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.finder import ImageFinder, home_of, is_in_named_folder, is_picture, stem_of
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.shapes import Shape
from darknet_py.errors import DarknetError, counted, warn
from darknet_py.media.images import upright_size

_TOO_MANY_FOR_CHANCE = 3  # annotated images in one folder


class Annotated(NamedTuple):
    """The annotation that counts for each image."""

    by_image: dict[Path, Annotation]
    splits: dict[Path, frozenset[str]]  # of all the files that annotate an image
    without_image: list[Annotation]


def match_images(finder: ImageFinder, annotations: Iterable[Annotation]) -> list[Annotation]:
    """Adds their images. A file that is named after its image goes by that name first.

    The name inside it comes second, as tools do not update that when files are renamed.
    """
    batches = _batches(annotations)
    first = [_find(finder, batch, [_name(finder, one) for one in batch]) for batch in batches]
    taken, matched = {one.image for batch in first for one in batch}, []
    for batch in first:
        names = [x.file_name if x.is_named_after_image and not x.image else "" for x in batch]
        for one, second in zip(batch, _find(finder, batch, names), strict=True):
            matched.append(one if one.image or second.image in taken else second)
    _require_frames_from_zero(finder, matched)
    return matched


def _require_frames_from_zero(finder: ImageFinder, matched: list[Annotation]) -> None:
    """FFmpeg numbers the frames that it saves from 1. Every box would then be one frame late."""
    last = max(matched, key=lambda one: one.frame or 0, default=None)
    if last and last.frame is not None:
        zero, one, beyond = (finder.knows(f"frame_{n:06}") for n in (0, 1, last.frame + 1))
        if one and beyond and not zero:
            cause = "it counts a video's frames from 0, but the images start at frame_000001"
            remedy = "save them with FFmpeg's -start_number 0, or restore frame_000000"
            raise DarknetError(f"{cause}; {remedy}", last.source)


def _batches(annotations: Iterable[Annotation]) -> list[list[Annotation]]:
    """Those of one split in one file, or in one folder of files, have their images together."""
    batches: dict[object, list[Annotation]] = defaultdict(list)
    for one in annotations:
        batches[one.source.parent if one.is_named_after_image else one.source, one.split] += [one]
    return list(batches.values())


def _find(finder: ImageFinder, batch: list[Annotation], names: list[str]) -> list[Annotation]:
    images = finder.find(names, [one.source for one in batch], batch[0].split)
    return [one._replace(image=image) for one, image in zip(batch, images, strict=True)]


def _name(finder: ImageFinder, one: Annotation) -> str:
    if not one.is_named_after_image:
        return one.file_name
    stem = one.source.stem
    if is_picture(stem) and not finder.knows(f"{stem}.jpg"):  # x.jpg.xml for x.jpg
        return stem
    return f"{stem}.{one.file_name.rpartition('.')[2] if is_picture(one.file_name) else 'jpg'}"


def without_coincidences(folder: Folder, matched: Sequence[Annotation]) -> list[Annotation]:
    """Takes away each image that seems only to have the name of one that is missing.

    Cameras and tools reuse names such as 0001.jpg, so in a large tree that does happen.
    """
    totals = Counter(image.parent for image in folder.images)
    annotated = Counter(image.parent for image in {one.image for one in matched if one.image})
    shares = {parent: count / totals[parent] for parent, count in annotated.items()}
    doubtful = [x for own in _batches(matched) for x in _doubtful(folder, own, annotated, shares)]
    if doubtful:
        one, count = doubtful[0], counted(len(doubtful), "such annotation")
        cause = f"it lies apart from the other images of {one.source}, so it may only share a name"
        warn(f"{cause} with one; init leaves out {count}, unless you move their images", one.image)
    dropped = set(map(id, doubtful))
    return [one._replace(image=None) if id(one) in dropped else one for one in matched]


def _doubtful(
    folder: Folder, batch: list[Annotation], annotated: Counter[Path], shares: dict[Path, float]
) -> list[Annotation]:
    """`annotated` and `shares` say how many of each folder's images have an annotation."""
    found = [(one, one.image) for one in batch if one.image]
    if not (home := home_of(image for _, image in found)):
        return []
    at_home = [(one, image) for one, image in found if image.parent == home]
    home_split = folder.split_of(at_home[0][1])
    trusts_sizes = _has_stated_size(*at_home[0])  # not if the images were resized after labelling

    def is_doubtful(one: Annotation, image: Path) -> bool:
        parent, split = image.parent, folder.split_of(image)
        if parent == one.source.parent or is_in_named_folder(image, one.file_name):
            return False
        if one.split and split not in (None, one.split) and 2 * len(found) <= len(batch):
            return True  # the images of this split are missing, and another has a few such names
        if parent == home:
            return False
        if trusts_sizes and not _has_stated_size(one, image):
            return True
        if 2 * len(at_home) <= len(found):  # the images are spread over many folders
            return False
        if annotated[parent] > 1 and 2 * shares[parent] > shares[home]:
            return False  # its folder is about as well annotated as the home
        is_of_other_split = split not in (None, home_split, one.split)
        return is_of_other_split or annotated[parent] < _TOO_MANY_FOR_CHANCE

    return [one for one, image in found if is_doubtful(one, image)]


def _has_stated_size(one: Annotation, image: Path) -> bool:
    """An image that is unreadable or on its side passes here, as a later step counts it."""
    try:
        return min(one.size) < 1 or sorted(one.size) == sorted(upright_size(image))
    except DarknetError:
        return True


def one_for_each_image(finder: ImageFinder, matched: Sequence[Annotation]) -> Annotated:
    """Of several annotations of an image, the closest counts. Two that tie must agree."""
    result, rivals_of = Annotated({}, {}, [x for x in matched if not x.image]), defaultdict(list)
    for one in matched:
        if one.image:
            rivals_of[one.image].append(one)
    for image, rivals in rivals_of.items():
        ranks = [_closeness(finder, one, image) if rivals[1:] else (1,) for one in rivals]
        best, same = rivals[ranks.index(best_rank := max(ranks))], []
        for one, rank in zip(rivals, ranks, strict=True):
            fits_split = rank[0] == best_rank[0]
            if one is best or (fits_split and _corners(one) == _corners(best)):
                same.append(one)
            elif rank < best_rank:  # it describes a missing image of the same name
                result.without_image.append(one)
            elif one.source == best.source:
                cause = f"two of its entries could be {image}, and their boxes differ"
                raise DarknetError(f"{cause}; restore a missing image, or remove one", one.source)
            else:
                cause = f"it gives {image} other boxes than {best.source} does"
                remedy = "remove the one that is out of date, or restore a missing image"
                raise DarknetError(f"{cause}; {remedy}", one.source)
        repeats = [Shape("", left_out=Fate.SUPERSEDED)] * len(best.shapes) * (len(same) - 1)
        result.by_image[image] = best._replace(shapes=[*best.shapes, *repeats])
        result.splits[image] = frozenset(one.split for one in same if one.split)
    return result


def _corners(one: Annotation) -> Counter[tuple[object, ...]]:
    return Counter((shape.name, shape.corners, shape.left_out) for shape in one.shapes)


def _closeness(finder: ImageFinder, one: Annotation, image: Path) -> tuple[int, ...]:
    """Whether their splits fit, whether its name for the image does, and how near the two lie."""
    return (
        one.split is None or finder.split_of(image) in (None, one.split),
        is_in_named_folder(image, one.file_name),
        PureWindowsPath(one.file_name).name == image.name and not one.is_named_after_image,
        image.stem in (stem_of(one.file_name), one.source.stem),
        len({*one.source.parents} & {*image.parents}),
    )
