"""Runs a network over a list of images, and sums up those that are flawed or unreadable."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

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
from darknet_py.media.images import DecodedImage, Pixels, Size, decode_image, image_size
from darknet_py.media.unreadable import ImageFaults

Result = TypeVar("Result")
Read = Callable[[StrPath], DecodedImage]


class Candidates(NamedTuple):
    """One image's boxes before NMS."""

    size: Size  # of the image
    rows: Floats  # (N, 5 + classes): box, objectness and class probabilities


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
    with faults, closing(run_in_order(engine, images, read, run)) as outcomes:
        for path, outcome in outcomes:
            faults.add(path, outcome if isinstance(outcome, DarknetError) else outcome[0])
            yield None if isinstance(outcome, DarknetError) else outcome[1]
        if faults.unreadable:
            log_faults(BAD_FILES, faults.unreadable)


def candidates_in_list(
    predictor: Predictor,
    images: Sequence[StrPath],
    source: Path,
    thresh: float,
    read: Read | None = None,
) -> Iterator[Candidates]:
    """Each image's boxes that may score above `thresh`. An unreadable image has none."""
    predictor = replace(predictor, engine=for_dataset(predictor.engine))

    def run(batch: list[Pixels]) -> list[Candidates]:
        return list(map(Candidates, map(image_size, batch), predictor.candidates(batch, thresh)))

    plan = predictor.plan
    no_rows = np.zeros((0, FIRST_CLASS + plan.classes), np.float32)
    for candidates in run_on_list(predictor.engine, images, source, run, read):
        yield candidates or Candidates((plan.net.width, plan.net.height), no_rows)
