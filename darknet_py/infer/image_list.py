"""Runs a network over a list of images, and sums up those that are flawed or unreadable."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layers.heads import FIRST_CLASS
from darknet_py.data.faults import BAD_FILES, log_faults
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.pipeline import run_in_order
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.video_engine import for_dataset
from darknet_py.media.images import DecodedImage, Pixels, Size, decode_image, image_size, read_image
from darknet_py.media.unreadable import ImageFaults

Result = TypeVar("Result")
Read = Callable[[StrPath], DecodedImage]


def run_on_list(
    engine: Engine,
    images: Sequence[StrPath],
    source: Path,
    run: Callable[[list[Pixels]], Sequence[Result]],
    read: Read | None = None,
) -> Iterator[Result | None]:
    """Call `run` on batches of images, and yield each one's result, or None if it is unreadable.

    Bad images are summed up in warnings at the end, which name the list file `source`.
    `read` replaces plain decoding.
    """
    read = read or partial(decode_image, channels=engine.plan.net.channels)
    faults = ImageFaults(source, f"so nothing counts as found in them (see {BAD_FILES})")
    with faults, closing(run_in_order(engine, images, read, run)) as results:
        for path, one in results:
            faults.add(path, one if isinstance(one, DarknetError) else one.image)
            yield None if isinstance(one, DarknetError) else one.result
        if faults.unreadable:
            log_faults(BAD_FILES, faults.unreadable)


def candidates_in_list(
    predictor: Predictor,
    images: Sequence[StrPath],
    source: Path,
    thresh: float,
    read: Read | None = None,
) -> Iterator[tuple[Size | None, Floats]]:
    """Each image's size, and its rows that may pass `thresh`. An unreadable image has neither."""
    predictor = replace(predictor, engine=for_dataset(predictor.engine))

    def run(batch: list[Pixels]) -> list[tuple[Size, Floats]]:
        return [*zip(map(image_size, batch), predictor.candidates(batch, thresh), strict=True)]

    unreadable = None, np.zeros((0, FIRST_CLASS + predictor.class_count), np.float32)
    for candidates in run_on_list(predictor.engine, images, source, run, read):
        yield candidates or unreadable


def sample_images(images: Sequence[StrPath], channels: int, count: int) -> Iterator[Pixels]:
    """Up to `count` readable images from all over a list, the same ones every time."""
    for index in np.random.default_rng(0).permutation(len(images)):
        with suppress(DarknetError):
            yield read_image(images[index], channels)
            count -= 1
        if not count:
            return
