"""A training set's images. As many as fit the memory budget are decoded only once."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from darknet_py.cfg.net import Net
from darknet_py.data.loading.shared_memory import SharedArray
from darknet_py.data.loading.shrinking import decode_shrunk, least_size, shrunk_size
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath, file_errors
from darknet_py.media.images import Pixels, Size, upright_size

_MOST_IMAGES = 20_000  # each one's header is read before training starts


class ImageCache:
    """Keeps decoded images in memory that all workers share. It never changes what is read.

    The first images of the list each have a fixed place there, so no lock is needed.
    """

    def __init__(
        self, paths: Sequence[str], channels: int, budget_mb: float = 0, least: Size | None = None
    ) -> None:
        """Images that are much larger than `least` are shrunk to cover it."""
        self._paths, self._channels, self._least = paths, channels, least
        lengths = self._lengths_within(budget_mb * 10**6)
        self.cached_bytes = sum(lengths)
        self._ends = SharedArray.of(np.cumsum([0, *lengths]))
        self._pixels = SharedArray((self.cached_bytes,), np.uint8)
        self._heights = SharedArray((len(lengths),), np.int64)
        self._stamps = SharedArray((len(lengths),), np.int64)  # 0 until the image is cached
        self._is_flawed = SharedArray((len(paths),), np.bool_)

    @classmethod
    def for_net(cls, paths: Sequence[str], net: Net, budget_mb: float = 0) -> "ImageCache":
        """The images as the cfg's `channels` and `shrink` ask for them."""
        return cls(paths, net.channels, budget_mb, least_size(net))

    def flawed(self) -> list[str]:
        """The images that any worker has read in spite of a flaw, such as a JPEG cut short."""
        return [self._paths[index] for index in np.flatnonzero(self._is_flawed.array).tolist()]

    def read(self, index: int) -> Pixels:
        """The decoded image. It may be the cache's own memory, so it must not be changed."""
        stamps = self._stamps.array
        if index >= len(stamps):
            return self._decoded(index)
        stamp = file_stamp(self._paths[index])
        start, end = self._ends.array[index : index + 2]
        place = self._pixels.array[start:end]
        if stamps[index] == stamp:
            return place.reshape(self._heights.array[index], -1, self._channels)
        image = self._decoded(index)
        if not stamps[index] and image.size == len(place):
            place[:], self._heights.array[index] = image.ravel(), len(image)
            stamps[index] = stamp
        return image

    def _decoded(self, index: int) -> Pixels:
        pixels, flaw = decode_shrunk(self._paths[index], self._channels, self._least)
        self._is_flawed.array[index] = flaw is not None
        return pixels

    def _lengths_within(self, budget: float) -> list[int]:
        """The bytes of each image, up to the first that no longer fits."""
        lengths: list[int] = []
        for path in islice(self._paths, _MOST_IMAGES if budget else 0):
            length = 0
            with suppress(DarknetError):
                length = math.prod(shrunk_size(upright_size(path), self._least)) * self._channels
            if (budget := budget - length) < 0:
                break
            lengths.append(length)
        return lengths


def file_stamp(path: StrPath) -> int:
    """A number that changes when the file does, and is never 0."""
    with file_errors("read it", path):
        status = os.stat(path)  # noqa: PTH116
    return hash((status.st_mtime_ns, status.st_size)) | 1
