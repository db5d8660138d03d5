"""`speed`."""

import time
from argparse import Namespace

import numpy as np

from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.cli.project import runtime_of
from darknet_py.system.progress import progress_bar
from darknet_py.weights.model import load_network
from darknet_py.weights.tools import random_weights

_WARM_UP_PASSES = 3


def run(arguments: Namespace) -> int:
    plan, passes = load_network(arguments.cfg, size_overrides(arguments)), arguments.passes or 1000
    engine = runtime_of(arguments).build(plan, random_weights(plan))
    image = np.random.default_rng(0).random((1, *plan.layers[0].previous), np.float32)
    for _ in range(_WARM_UP_PASSES):
        engine(image)
    with progress_bar("Timing", passes) as advance:
        started = time.perf_counter()
        for _ in range(passes):
            engine(image)
            advance()
        seconds = time.perf_counter() - started
    say(f"\n{passes} evals, {seconds:f} Seconds")
    say(f"Speed: {seconds / passes:f} sec/eval\nSpeed: {passes / seconds:f} Hz")
    return 0
