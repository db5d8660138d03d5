"""Times an engine on one image at a time."""

import time
from collections.abc import Iterator

import numpy as np

from darknet_py.infer.backends.engine import Engine

_WARM_UP_PASSES = 3


def pass_times(engine: Engine) -> Iterator[float]:
    """The seconds that each further pass takes, without end."""
    image = np.random.default_rng(0).random((1, *engine.plan.layers[0].previous), np.float32)
    for _ in range(_WARM_UP_PASSES):
        engine(image)
    while True:
        started = time.perf_counter()
        engine(image)
        yield time.perf_counter() - started
