"""`merge`."""

from argparse import Namespace
from itertools import islice
from pathlib import Path

from darknet_py.cfg.class_names import some_names
from darknet_py.cli.output.terminal import say
from darknet_py.cli.project import runtime_of
from darknet_py.errors import counted
from darknet_py.files.outputs import Outputs
from darknet_py.infer.timing import pass_times
from darknet_py.weights.merging import merge_models
from darknet_py.weights.model import load_model, model_stem, save_model

_TIMED_PASSES = 5


def run(arguments: Namespace) -> int:
    stem, sources = model_stem(arguments.name), (arguments.first, arguments.second)
    first, second = (load_model(source, None, arguments.set) for source in sources)
    merged, shared = merge_models(first, second, Path(f"{stem}.cfg"))
    inputs = [*sources, *(x for one in (first, second) for x in (one.plan.path, one.weights.path))]
    cfg, weights, names = save_model(merged, stem, Outputs(inputs, arguments.overwrite))
    old = counted(len(first.names), "class")
    say(f"Wrote {cfg}, {weights} and {names}: {old}, and then {some_names(second.names)}.")

    models = first, merged
    before, after = (x.plan.flops / 1e9 for x in models)
    say(f"The two share {counted(shared, 'layer')}. BFLOPs rise from {before:.1f} to {after:.1f}.")
    # The two take turns, and each one's best pass counts, so that other programs disturb less.
    timers = [pass_times(runtime_of(arguments).build(x.plan, x.weights)) for x in models]
    before, after = map(min, zip(*islice(zip(*timers, strict=True), _TIMED_PASSES), strict=True))
    say(
        f"An image takes {1000 * after:.1f} ms here instead of {1000 * before:.1f}, "
        f"{after / before:.2f} times as long."
    )
    return 0
