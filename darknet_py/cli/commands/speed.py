"""`speed`."""

from argparse import Namespace
from itertools import islice

from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.cli.project import runtime_of
from darknet_py.infer.timing import pass_times
from darknet_py.progress import progress_bar
from darknet_py.weights.model import load_network
from darknet_py.weights.tools import random_weights


def run(arguments: Namespace) -> int:
    plan, passes = load_network(arguments.cfg, size_overrides(arguments)), arguments.passes or 1000
    engine = runtime_of(arguments).build(plan, random_weights(plan))
    seconds = 0.0
    with progress_bar("Timing", passes) as advance:
        for one_pass in islice(pass_times(engine), passes):
            seconds += one_pass
            advance()
    say(f"\n{passes} evals, {seconds:f} Seconds")
    say(f"Speed: {seconds / passes:f} sec/eval\nSpeed: {passes / seconds:f} Hz")
    return 0
