"""Gives each image of a dataset its identity, and finds those that show one picture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from darknet_py.boxes.geometry import Floats, to_corners
from darknet_py.data.labels import CLASS
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.datasets.lookalikes import families, has_detail, look_alike
from darknet_py.datasets.reading import DatasetImage

_SAME_BOX = 0.002  # what rounding to whole pixels changes, in fractions of the image


def identify_images(
    images: Sequence[DatasetImage], fingerprints: Fingerprints, pictures: Mapping[str, str]
) -> tuple[DatasetImage, ...]:
    """Adds their digests, and leaves out those that cannot be read.

    Without decoding, `pictures` serves: what was once found for a file's digest, or for its name.
    """
    # An unlabelled test image may have a labelled copy.
    wanted = [one for one in images if not one.left_out or one.is_marked_as_test]
    paths = [one.path for one in wanted]
    found = dict(zip(paths, fingerprints.of(paths), strict=True))
    by_name = {found[x.path].file: pictures[x.name] for x in wanted if x.name in pictures}

    def identified(one: DatasetImage) -> DatasetImage:
        if one.path not in found:
            return one
        file, pixels, _, thumbnail = found[one.path]
        if not file:
            return one._replace(left_out=one.left_out or Fate.UNREADABLE)
        picture = pixels or pictures.get(file) or by_name.get(file) or file
        return one._replace(file_digest=file, picture=picture, thumbnail=thumbnail)

    return _with_resaved_copies_joined(_without_sharers_of_labels([*map(identified, images)]))


def _without_sharers_of_labels(images: list[DatasetImage]) -> list[DatasetImage]:
    """a.jpg and a.png have the same label file. Nothing tells which of two pictures it is for."""
    by_file, changed = defaultdict(list), dict[Path, DatasetImage]()
    for one in images:
        if one.label_file and not one.left_out:
            by_file[one.label_file].append(one)
    for first, *others in by_file.values():
        sharers = [first, *others]
        if not others or all(one.annotation for one in sharers):  # then their boxes must agree
            continue
        thumbnails = [x.thumbnail for x in Fingerprints().of([one.path for one in sharers])]
        if all(look_alike(thumbnails[0], other) for other in thumbnails):
            changed |= {one.path: one._replace(picture=first.picture) for one in others}
            continue
        for one in (one for one in sharers if not one.annotation):
            labels = one.labels if one is first else None  # so that they are counted once
            changed[one.path] = one._replace(left_out=Fate.SHARED_LABELS, labels=labels)
    return [changed.get(one.path, one) for one in images]


def _with_resaved_copies_joined(images: list[DatasetImage]) -> tuple[DatasetImage, ...]:
    """Gives a copy that was resized or saved again the `picture` of its original.

    Looks alone would also join different frames of a still scene, so the boxes must agree too.
    """
    boxed = [x for x in images if not x.left_out and has_detail(x.thumbnail) and len(_corners(x))]
    firsts, originals = families([x.path for x in boxed], [x.thumbnail for x in boxed]), {}
    for one, first in zip(boxed, (boxed[index] for index in firsts), strict=True):
        if one.picture != first.picture and look_alike(one.thumbnail, first.thumbnail):
            own, other = _corners(one), _corners(first)
            if own.shape == other.shape and np.allclose(own, other, rtol=0, atol=_SAME_BOX):
                originals[one.picture] = first.picture
    return tuple(one._replace(picture=originals.get(one.picture, one.picture)) for one in images)


def _corners(one: DatasetImage) -> Floats:
    """(N, 4) rows of left, top, right and bottom."""
    if one.labels:
        return to_corners(one.labels.truths[:, :CLASS])
    return np.array([x.corners for x in one.annotation.boxes] if one.annotation else [], np.float32)
