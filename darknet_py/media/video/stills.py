"""Still images, played as a video."""

import threading
from collections.abc import Generator, Sequence
from pathlib import Path

import cv2

from darknet_py.errors import DarknetError
from darknet_py.files.paths import locate
from darknet_py.media.images import as_pixels, decode_image
from darknet_py.media.unreadable import ImageFaults
from darknet_py.media.video.frames import Frame, VideoSource


class ImageSequence(VideoSource):
    """Image files, one frame each. Unreadable ones are left out, and counted in a warning."""

    is_stills = True

    def __init__(self, images: Sequence[str], name: str) -> None:
        self._images, self.name = images, name

    def files(self) -> list[Path]:
        return [locate(self.name), *map(Path, self._images)]

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        period, count = float(1 / self.rate), 0
        with ImageFaults(self.name) as faults:
            for image in self._images:
                try:
                    decoded = decode_image(image)
                except DarknetError as error:
                    faults.add(image, error)
                    continue
                faults.add(image, decoded)
                bgr = as_pixels(cv2.cvtColor(decoded.pixels, cv2.COLOR_RGB2BGR))
                yield Frame(bgr, count * period, period, image)
                count += 1
            faults.require_a_readable_image()


class RepeatedFrame(VideoSource):
    """The first frame of another source, for ever, to time the network alone."""

    def __init__(self, source: VideoSource) -> None:
        self._source, self.name, self.rate = source, source.name, source.rate
        self.pixel_aspect = source.pixel_aspect

    def files(self) -> list[Path]:
        return self._source.files()

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        frame = next(self._source.frames(stop))
        while True:
            yield frame
            frame = frame._replace(start=frame.start + frame.duration)
