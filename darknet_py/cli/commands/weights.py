"""`partial` and `average`, which make weights from weights."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from darknet_py.cfg.class_names import same_classes
from darknet_py.cfg.comparison import difference
from darknet_py.cli.output.terminal import say
from darknet_py.errors import DarknetError
from darknet_py.files.outputs import WEIGHTS, Outputs
from darknet_py.weights.format import Weights, write_weights
from darknet_py.weights.model import load_model, save_weights
from darknet_py.weights.official import or_downloaded
from darknet_py.weights.tools import mean_weights, write_backbone


def partial(arguments: Namespace) -> int:
    model = load_model(arguments.cfg, arguments.weights, arguments.set)
    outputs = Outputs([arguments.cfg, model.plan.path, model.weights.path], arguments.overwrite)
    outputs.claim(arguments.output, WEIGHTS)
    write_backbone(model.weights, model.plan, arguments.layers, arguments.output)
    say(f"Saved layers 0 to {arguments.layers - 1} to {arguments.output}")
    return 0


def average(arguments: Namespace) -> int:
    """The mean has a record if the first file has one."""
    first = load_model(arguments.cfg, arguments.weights[0], arguments.set)
    inputs = [arguments.cfg, first.plan.path, *map(or_downloaded, arguments.weights)]
    outputs = Outputs(inputs, arguments.overwrite)
    outputs.claim(arguments.output, WEIGHTS)

    def each_file() -> Iterator[Weights]:
        for number, path in enumerate(arguments.weights):
            model = load_model(arguments.cfg, path, arguments.set) if number else first
            model.weights.require(model.plan)
            what = difference(model.plan, first.plan)
            if what or not same_classes(model.names, first.names):
                cause = f"its {what or 'classes'} differ from those of {first.weights.path}"
                raise DarknetError(f"{cause}; average the checkpoints of one run", path)
            yield model.weights

    mean = mean_weights(each_file())
    if first.record:
        save_weights(replace(first, weights=mean), arguments.output, outputs)
    else:
        layers = ((first.plan.layers[index], arrays) for index, arrays in mean.layers.items())
        write_weights(arguments.output, layers, mean.seen, mean.version)
    say(f"Saved the mean of {len(arguments.weights)} files to {arguments.output}")
    return 0
