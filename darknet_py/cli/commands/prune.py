"""`prune`."""

from argparse import Namespace

from darknet_py.cli.commands.experiment import resumable, train_with_display
from darknet_py.cli.output.terminal import say
from darknet_py.cli.project import runtime_of
from darknet_py.pruning.inputs import read_inputs
from darknet_py.pruning.stages import Goal, prune
from darknet_py.weights.model import load_model


def run(arguments: Namespace) -> int:
    goal = Goal(arguments.speedup, arguments.epochs, arguments.minutes)
    inputs = read_inputs(
        arguments.data,
        load_model(arguments.cfg, arguments.weights, arguments.set),
        runtime_of(arguments),
        seed=arguments.seed,
        workers=arguments.workers,
        cache_mb=arguments.cache,
        compile=arguments.compile,
        plain=arguments.plain,
    )
    with resumable():
        pruned = prune(inputs, arguments.name, goal, train_with_display, say, arguments.overwrite)
    say(f"\n{pruned}\nWrote {pruned.cfg}, {pruned.weights} and {pruned.cfg.with_suffix('.names')}.")
    return 0
