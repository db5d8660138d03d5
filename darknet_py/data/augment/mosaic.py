"""Darknet's Mosaic: four images are augmented at full size, and shifted to meet at a point."""

from collections.abc import Sequence

import numpy as np

from darknet_py.boxes.geometry import Floats, from_corners, to_corners
from darknet_py.data.augment.detector import DetectorAugmenter, Margins
from darknet_py.data.augment.draws import draw_mosaic_centre
from darknet_py.data.augment.sample import Sample
from darknet_py.data.labels import CLASS

# Whether a tile lies right of the centre, and whether below it.
_TILES = ((False, False), (True, False), (False, True), (True, True))


def mosaic(augmenter: DetectorAugmenter, sources: Sequence[Sample]) -> Sample:
    """One sample from four sources. Only the part of each that stays visible is computed."""
    rng, (width, height) = augmenter.rng, augmenter.size
    centre_x, centre_y = draw_mosaic_centre(rng, augmenter.size)
    canvas = np.empty((height, width, sources[0].image.shape[2]), np.uint8)
    all_truths = []
    for source, (is_right, is_below) in zip(sources, _TILES, strict=True):
        crop, flip = augmenter.draw_crop(source.image), augmenter.draw_flip()
        if rng.random() < 0.5:
            moved = _margins_towards_centre(crop, is_right != flip, is_below)
            crop = moved if moved.overlaps(source.image) else crop
        truths = augmenter.crop_truths(source, crop, flip)

        facing_x = crop.left if is_right != flip else crop.right
        facing_y = crop.top if is_below else crop.bottom
        left, right, dx = _place(width, centre_x, is_right, facing_x / source.image.shape[1])
        top, bottom, dy = _place(height, centre_y, is_below, facing_y / source.image.shape[0])
        if left < right and top < bottom:
            origin, extent = (left - dx, top - dy), (right - left, bottom - top)
            shown = augmenter.jitter_colour(
                augmenter.crop_region(source.image, crop, flip, origin, extent)
            )
            canvas[top:bottom, left:right] = augmenter.blur_and_noise(shown, truths, origin)

        # By default Darknet clips a box to the canvas only, so it can reach into other tiles.
        bounds = (left, top, right, bottom) if augmenter.net.mosaic_bound else (0, 0, width, height)
        all_truths.append(_shift_truths(truths, (dx, dy), bounds, (width, height)))
    return Sample(canvas, np.concatenate(all_truths)[: augmenter.most_truths])


def _margins_towards_centre(crop: Margins, centre_is_left: bool, centre_is_above: bool) -> Margins:
    """A crop of the same size whose margins all lie on the sides that face the centre."""
    across, down = crop.left + crop.right, crop.top + crop.bottom
    left, right = (across, 0) if centre_is_left else (0, across)
    top, bottom = (down, 0) if centre_is_above else (0, down)
    return Margins(left, top, right, bottom)


def _place(
    side: int, centre: int, after_centre: bool, facing_margin: float
) -> tuple[int, int, int]:
    """Along one axis: where a tile starts and ends, and how far its image is moved.

    The image moves further to hide the padding that faces the centre. Darknet measures that padding
    against the source image rather than the crop, so it hides a little more.
    """
    padding = max(0, int(-facing_margin * side))
    if after_centre:
        return centre, side, centre - min(padding, centre)
    return 0, centre, centre - side + min(padding, side - centre)


def _shift_truths(
    truths: Floats, shift: tuple[int, int], bounds: tuple[int, ...], size: tuple[int, int]
) -> Floats:
    """The (N, 5) truths moved by `shift` pixels and clipped to `bounds`, without empty ones."""
    corners = to_corners(truths[:, :CLASS]) * (size * 2) + shift * 2
    corners = corners.clip(bounds[:2] * 2, bounds[2:] * 2)
    sides = corners[:, 2:] - corners[:, :2]
    moved = np.hstack([from_corners(corners / (size * 2)), truths[:, CLASS:]], dtype=np.float32)
    return moved[((sides > 1) & (sides < size)).all(axis=1)]
