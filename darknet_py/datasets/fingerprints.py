"""Tells which image files are copies of each other, and which cannot be read."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath, read_bytes
from darknet_py.media.images import IMAGE_SUFFIXES, MAX_IMAGE_BYTES, decode_image
from darknet_py.processes.cores import usable_cores
from darknet_py.processes.threads import prefetched_map
from darknet_py.progress import ProgressReporter, no_progress

THUMBNAIL_SIDE = 16
_ENOUGH_PIXELS = 512  # on a side, to make a thumbnail from
_MOST_THREADS = 8
_DIGEST_LENGTH = 20


class Fingerprint(NamedTuple):
    """What reading one image file has shown."""

    file: str  # the digest of its bytes; empty if it cannot be read
    pixels: str = ""  # the digest of its pixels, if it was decoded
    problem: str | None = None  # why it cannot be read, or a flaw of one that can
    thumbnail: bytes = b""  # its grey pixels at THUMBNAIL_SIDE a side, if it was decoded


class Fingerprints:
    """Reads each image once, so that `init` and the `check` that follows it share the work."""

    def __init__(self, decodes: bool = True, progress: ProgressReporter = no_progress) -> None:
        self.decodes, self._progress = decodes, progress
        self._known: dict[str, Fingerprint] = {}

    def of(self, images: Sequence[StrPath]) -> list[Fingerprint]:
        paths = [os.fspath(image) for image in images]
        new = [path for path in dict.fromkeys(paths) if path not in self._known]
        results = prefetched_map(self._read, new, min(_MOST_THREADS, usable_cores()))
        with self._progress("Reading images", len(new)) as advance:
            for path, result in zip(new, results, strict=True):
                self._known[path] = result
                advance()
        return [self._known[path] for path in paths]

    def _read(self, path: str) -> Fingerprint:
        try:
            data = read_bytes(path, MAX_IMAGE_BYTES)
            pixels, flaw = decode_image(path) if self.decodes else (None, None)
        except DarknetError as error:
            return Fingerprint("", problem=error.cause)
        file = hashlib.sha1(data).hexdigest()[:_DIGEST_LENGTH]
        if pixels is None:
            is_decodable = data and Path(path).suffix.lower() in IMAGE_SUFFIXES
            return Fingerprint(file if is_decodable else "")
        digest = hashlib.sha1(str(pixels.shape).encode())
        digest.update(np.ascontiguousarray(pixels).data)
        step = max(1, min(pixels.shape[:2]) // _ENOUGH_PIXELS)
        grey = cv2.cvtColor(pixels[::step, ::step], cv2.COLOR_RGB2GRAY)
        small = cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        return Fingerprint(file, digest.hexdigest()[:_DIGEST_LENGTH], flaw, small.tobytes())
