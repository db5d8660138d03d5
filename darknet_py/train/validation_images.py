"""The valid list's images, kept from one score to the next."""

import math
import threading
from contextlib import nullcontext
from typing import cast

from darknet_py.cfg.net import Net
from darknet_py.data.loading.cache import file_stamp
from darknet_py.files.io import StrPath
from darknet_py.media.images import DecodedImage, Pixels, decode_image, image_size, upright_size
from darknet_py.media.resize import letterboxed_size, stretch

_FLOAT_BYTES = 4
_HUGE_PIXELS = 50 * 10**6  # such images are decoded one at a time, to spare the memory


class ValidationImages:
    """Reads images for scoring, and keeps as many as fit the budget. Threads may share it.

    A large image is resized here just as the engine would resize it, whether or not it is kept. Its
    levels stay unrounded floats, so that the score is the one that `detector map` gives.
    """

    def __init__(self, net: Net, count: int, budget_mb: float) -> None:
        """`count` is the length of the list."""
        self._net, self._input_bytes = net, net.width * net.height * net.channels * _FLOAT_BYTES
        # Tiles need all of an image's pixels, and take far longer than decoding it.
        self._room = 0 if net.tile else min(count, int(budget_mb * 10**6 / self._input_bytes))
        self._kept: dict[StrPath, tuple[int, DecodedImage]] = {}
        self._keeping, self._decoding_huge = threading.Lock(), threading.Lock()
        self.most_mb = self._room * self._input_bytes / 10**6

    def read(self, path: StrPath) -> DecodedImage:
        if self._net.tile:
            return decode_image(path, self._net.channels)
        stamp = file_stamp(path)
        if path in self._kept and self._kept[path][0] == stamp:
            return self._kept[path][1]
        image = self._decoded(path)
        with self._keeping:
            if path in self._kept or len(self._kept) < self._room:
                self._kept[path] = stamp, image
        return image

    def _decoded(self, path: StrPath) -> DecodedImage:
        net = self._net
        is_huge = math.prod(upright_size(path)) > _HUGE_PIXELS
        with self._decoding_huge if is_huge else nullcontext():
            pixels, flaw = decode_image(path, net.channels)
            if pixels.nbytes <= self._input_bytes:
                return DecodedImage(pixels, flaw)
            size = net.width, net.height
            size = letterboxed_size(image_size(pixels), size) if net.letter_box else size
            return DecodedImage(cast("Pixels", stretch(pixels, size) * 255), flaw)
