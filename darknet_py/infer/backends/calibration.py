"""Measures the range of each layer's values on a user's images, for int8."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layer import IMAGE
from darknet_py.cfg.plan import Plan
from darknet_py.data.classified import in_subfolders
from darknet_py.data.lists import read_image_list, require_a_readable_image
from darknet_py.errors import DarknetError, option
from darknet_py.graph.int8_schemes import Measured
from darknet_py.graph.models import statistics_model
from darknet_py.infer.backends.engine import Session, input_for
from darknet_py.infer.image_list import sample_images
from darknet_py.weights.format import Weights

CALIBRATION_IMAGES = 64
# A range holds all the values of this share of the images, so an unusual one does not widen it.
_COVERED = 0.9
BARELY_TRAINED = (
    "these weights make the network overflow, as they do until batch norm's running statistics "
    "have settled, after a few hundred mini-batches; train for longer"
)


def calibrate(
    plan: Plan,
    weights: Weights,
    source: Path | None,
    new_session: Callable[[bytes], Session],
    winograd: bool = False,
) -> Measured:
    """Runs images from `source` in fp32, and measures what each layer gives."""
    if source is None:
        remedy = f"give a folder or a list as {option('-calibrate', 'calibrate=')}"
        raise DarknetError(f"int8 needs images like yours; {remedy}")
    model, activated = statistics_model(plan, weights, winograd)
    session = new_session(model)
    runs = [
        [output.copy() for output in session(pixels[None])]
        for pixels in sample_inputs(plan, source, CALIBRATION_IMAGES)
    ]
    tensors = [np.array(rows) for rows in zip(*runs, strict=True)]  # each (images, 2 + C)
    if not all(np.isfinite(rows).all() for rows in tensors):
        raise DarknetError(BARELY_TRAINED, weights.path)
    ranges = [
        (float(np.quantile(rows[:, 0], 1 - _COVERED)), float(np.quantile(rows[:, 1], _COVERED)))
        for rows in tensors
    ]
    count = 1 + len(plan.layers)
    return Measured(
        dict(enumerate([(0, 1), *ranges[1:count]], IMAGE)),
        dict(zip(activated, ranges[count:], strict=True)),
        dict(enumerate((rows[:, 2:].mean(axis=0) for rows in tensors[:count]), IMAGE)),
    )


def sample_inputs(plan: Plan, source: Path, count: int) -> Iterator[Floats]:
    """Up to `count` images of a list or a folder as (H, W, C) inputs, the same ones every time."""
    paths = in_subfolders(source) or read_image_list(source)
    require_a_readable_image(paths, source)
    return (input_for(plan, image) for image in sample_images(paths, plan.net.channels, count))
