"""What every source of frames has in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from darknet_py.media.images import Pixels

DEFAULT_RATE = Fraction(25)  # frames a second, for a source that states none
_HIGHEST_RATE = 1000


class Frame(NamedTuple):
    """One picture of a video, and when it is shown."""

    pixels: Pixels  # (height, width, 3) in OpenCV's BGR order, upright
    start: float  # seconds since the first frame
    duration: float  # seconds
    file: str | None = None  # where the frames are separate image files


class VideoSource(ABC):
    """An opened video, stream, camera or list of images. Its frames can be read once."""

    name: str  # for messages: an address has its password hidden
    rate: Fraction = DEFAULT_RATE  # the average number of frames a second
    pixel_aspect = Fraction(1)  # a pixel's width on the screen, over its height
    is_live: bool = False  # whether frames go by whether or not they are read
    is_stills: bool = False  # whether it plays images that may have nothing to do with each other

    @abstractmethod
    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """The frames in order. Setting `stop` ends any wait for a lost connection."""

    def files(self) -> list[Path]:
        """The files that it reads."""
        return []

    def has_constant_rate(self) -> bool:
        """Whether every frame starts at a multiple of 1 / `rate`. May read the whole file."""
        return not self.is_live


def plausible_rate(*stated: Fraction | float | None) -> Fraction:
    """The first of the rates that a video can really have. Streams often state 0 or 90000."""
    plausible = (Fraction(rate) for rate in stated if rate and 0.001 < rate <= _HIGHEST_RATE)
    return next(plausible, DEFAULT_RATE).limit_denominator(1001)
