"""YOLOv5's Mosaic: four whole images meet on a double canvas, which is then scaled and shifted."""

from collections.abc import Sequence

import cv2
import numpy as np

from darknet_py.boxes.geometry import to_corners
from darknet_py.data.augment.detector import DetectorAugmenter
from darknet_py.data.augment.sample import Sample
from darknet_py.data.augment.visibility import clip_truths
from darknet_py.data.labels import CLASS
from darknet_py.media.images import as_pixels, image_size

_GREY = 114
_MIN_VISIBLE = 0.1  # the share of its area that a box needs to stay a truth


def yolov5_mosaic(augmenter: DetectorAugmenter, sources: Sequence[Sample]) -> Sample:
    """One sample from four sources. Each is warped straight to its place, without the canvas."""
    net, rng, size = augmenter.net, augmenter.rng, np.array(augmenter.size)
    zoom = 1 + net.mosaic_scale * rng.uniform(-1, 1)
    middle = size * (0.5 + net.mosaic_shift * rng.uniform(-1, 1, 2))
    meeting = middle + zoom * size * rng.uniform(-0.5, 0.5, 2)
    first, last = np.maximum(middle - zoom * size, 0), np.minimum(middle + zoom * size, size)

    picture = np.full((size[1], size[0], sources[0].image.shape[2]), _GREY, np.uint8)
    all_truths = [sources[0].truths[:0]]
    for (image, truths), before in zip(sources, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
        sides = np.array(image_size(image))
        # Without letter_box inference stretches, so training does too.
        extent = zoom * (sides * (size / sides).min() if net.letter_box else size)
        start = meeting - extent * before
        low = np.rint(np.maximum(start, first)).astype(int)
        high = np.rint(np.minimum(start + extent, last)).astype(int)
        if (low >= high).any():
            continue
        step = sides / extent
        matrix = np.column_stack([np.diag(step), (low - start + 0.5) * step - 0.5])
        flags, shown = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (high - low).tolist()
        part = cv2.warpAffine(image, matrix, shown, None, flags, cv2.BORDER_REPLICATE)
        picture[low[1] : high[1], low[0] : high[0]] = as_pixels(part)
        corners = to_corners(truths[:, :CLASS]) * np.tile(extent, 2) + np.tile(start, 2)
        all_truths.append(clip_truths(truths, corners, (*low, *high), augmenter.size, _MIN_VISIBLE))

    truths = rng.permutation(np.concatenate(all_truths))[: augmenter.most_truths]
    if augmenter.draw_flip():
        picture, truths[:, 0] = as_pixels(cv2.flip(picture, 1)), 1 - truths[:, 0]
    return Sample(augmenter.blur_and_noise(augmenter.jitter_colour(picture), truths), truths)
