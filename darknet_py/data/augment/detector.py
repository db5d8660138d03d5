"""Darknet's augmentation of one image for a detector: random crop, flip, colour, blur, noise."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from darknet_py.boxes.geometry import Floats, from_corners, to_corners
from darknet_py.cfg.layers import Head
from darknet_py.cfg.net import Net
from darknet_py.data.augment.photometric import (
    NO_JITTER,
    draw_colour_jitter,
    gaussian_blur,
    saturate,
)
from darknet_py.data.augment.sample import Sample
from darknet_py.data.labels import CLASS
from darknet_py.media.images import Pixels, Size, as_pixels, image_size


class Margins(NamedTuple):
    """A crop, as the pixels to remove from each edge of an image. A negative margin pads."""

    left: int
    top: int
    right: int
    bottom: int

    def cropped_size(self, image: Pixels) -> Size:
        return image.shape[1] - self.left - self.right, image.shape[0] - self.top - self.bottom

    def overlaps(self, image: Pixels) -> bool:
        """Whether the crop shows any of the image."""
        height, width = image.shape[:2]
        inside = max(self.left, self.right) < width and max(self.top, self.bottom) < height
        return inside and min(self.cropped_size(image)) > 0


WHOLE_IMAGE = Margins(0, 0, 0, 0)


@dataclass(frozen=True)
class DetectorAugmenter:
    """Turns a source image with its truths into a training sample of `size`.

    `head` is the network's last head: Darknet's loader reads jitter, resize and max from that one.
    """

    net: Net
    head: Head
    size: Size
    rng: np.random.Generator

    def __call__(self, source: Sample) -> Sample:
        crop, flip = self.draw_crop(source.image), self.draw_flip()
        image = cv2.resize(
            crop_and_pad(source.image, crop), self.size, interpolation=cv2.INTER_LINEAR
        )
        truths = self.crop_truths(source, crop, flip)
        image = self.jitter_colour(as_pixels(cv2.flip(image, 1) if flip else image))
        return Sample(self.blur_and_noise(image, truths), truths)

    @property
    def most_truths(self) -> int | None:
        """No limit suits both a tile and its whole image, so training on tiles has none."""
        return None if self.net.tile else self.head.max

    def draw_flip(self) -> bool:
        return self.net.flip and self.rng.random() < 0.5

    def draw_crop(self, image: Pixels) -> Margins:
        """A random crop from the head's jitter and resize, padded for letter_box."""
        sides = np.array(image_size(image))
        # Rows are (left, top) and (right, bottom). Darknet truncates after every step.
        margins = np.trunc(np.trunc(sides * self.head.jitter) * self.rng.uniform(-1, 1, (2, 2)))

        zoom = max(self.head.resize, 1 / self.head.resize)
        max_padding = np.trunc(sides * (1 - zoom) / 2)
        max_crop = np.trunc(sides * (1 - 1 / zoom) / 2) if self.head.resize > 1 else 0
        extra = max_padding + self.rng.random((2, 1)) * (max_crop - max_padding)
        margins = np.trunc(margins + extra)

        if self.net.letter_box:
            padded = np.array(self.size) * (sides / self.size).max()
            margins = np.trunc(margins - np.round((padded - sides) / 2, 6))
        crop = Margins(*margins.astype(int).ravel().tolist())
        return crop if crop.overlaps(image) else WHOLE_IMAGE

    def crop_region(
        self, image: Pixels, crop: Margins, flip: bool, origin: Size, size: Size
    ) -> Pixels:
        """One region of the resized and flipped crop, without computing the rest of it."""
        step_x, step_y = np.divide(crop.cropped_size(image), self.size)
        first_x = self.size[0] - 1 - origin[0] if flip else origin[0]
        matrix = np.array(
            [
                [-step_x if flip else step_x, 0, crop.left + (first_x + 0.5) * step_x - 0.5],
                [0, step_y, crop.top + (origin[1] + 0.5) * step_y - 0.5],
            ]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        if min(crop) >= 0:
            return as_pixels(cv2.warpAffine(image, matrix, size, None, flags, cv2.BORDER_REPLICATE))
        border, fill = cv2.BORDER_CONSTANT, cv2.mean(image)
        return as_pixels(cv2.warpAffine(image, matrix, size, None, flags, border, fill))

    def jitter_colour(self, image: Pixels) -> Pixels:
        """Random hue, saturation and exposure, in OpenCV's 8-bit HSV."""
        hue, saturation, exposure = jitter = draw_colour_jitter(self.net, self.rng)
        if jitter == NO_JITTER:
            return image  # the round trip through 8-bit HSV would itself change pixels
        levels = np.arange(256)
        if image.shape[2] == 1:
            return as_pixels(cv2.LUT(image, saturate(levels * exposure)))
        # Darknet's hue stops at 0 where it should wrap round.
        tables = np.dstack([levels + 179 * hue, levels * saturation, levels * exposure])
        shifted = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), saturate(tables))
        return as_pixels(cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB))

    def blur_and_noise(self, image: Pixels, truths: Floats, origin: Size = (0, 0)) -> Pixels:
        """Random blur and Gaussian noise. `image` may be the region of a sample from `origin` on.

        Blur has three modes: 0 is none, 1 blurs the background alone, and more is a kernel size.
        """
        if self.net.blur and (mode := (0, 1, self.net.blur)[self.rng.integers(3)]):
            if mode > 1:  # no object may be blurred away
                smallest = (truths[:, 2:CLASS] * self.size).min() if len(truths) else 0
                mode = min(mode, int(smallest / 8))
            sharp, image = image, gaussian_blur(image, 17 if mode == 1 else mode | 1)
            corners = to_corners(truths[:, :CLASS]) * (self.size * 2) - origin * 2
            for left, top, right, bottom in corners.clip(0).astype(int) if mode == 1 else ():
                image[top:bottom, left:right] = sharp[top:bottom, left:right]
        if self.net.gaussian_noise and self.rng.random() < 0.5:
            noise = self.rng.standard_normal(image.shape, np.float32) * min(
                self.net.gaussian_noise, 127
            )
            # Darknet stores the noise unsigned, so it only brightens.
            image = as_pixels(cv2.add(image, saturate(noise)))
        return image

    def crop_truths(self, source: Sample, crop: Margins, flip: bool) -> Floats:
        """The (N, 5) truths relative to the flipped crop, shuffled, without those outside it."""
        truths = self.rng.permutation(source.truths)
        corners = to_corners(truths[:, :CLASS])
        outside = (corners[:, 2:] < 0).any(axis=1) | (corners[:, :2] > 1).any(axis=1)
        unset = (truths[:, :2] == 0).all(axis=1)

        sides = np.array(image_size(source.image) * 2)
        corners = (corners * sides - crop[:2] * 2) / (crop.cropped_size(source.image) * 2)
        if flip:
            corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
        truths[:, :CLASS] = from_corners(corners.clip(0, 1))

        usable = (truths[:, 2:CLASS] * self.size >= 1).all(axis=1) & ~outside & ~unset
        # Darknet cuts the list to `max` before it drops the unusable boxes.
        return truths[: self.most_truths][usable[: self.most_truths]]


def crop_and_pad(image: Pixels, crop: Margins) -> Pixels:
    """The crop at the image's own scale."""
    left, top, right, bottom = (max(0, margin) for margin in crop)
    part = image[top : len(image) - bottom, left : image.shape[1] - right]
    if min(crop) >= 0:
        return part
    left, top, right, bottom = (max(0, -margin) for margin in crop)
    # Training pads with the image's mean colour, though inference pads with grey.
    fill = cv2.mean(image)
    return as_pixels(
        cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=fill)
    )
