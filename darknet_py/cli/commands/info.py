"""`info` and `ops`."""

from argparse import Namespace
from math import prod

from darknet_py.cfg import layers
from darknet_py.cfg.layer import IMAGE, Layer, Shape, array_kind, value_count
from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.weights.model import load_network

_STATISTICS = ("mean", "variance")  # stored, but not learnt


def info(arguments: Namespace) -> int:
    plan = load_network(arguments.cfg, size_overrides(arguments))
    rows = [("layer", "section", "", "input", "output", "parameters", "BFLOPs")]
    for layer, shape in zip(plan.layers, plan.shapes, strict=True):
        inputs = [layer.previous if i == IMAGE else plan.shapes[i] for i in layer.sources]
        learnt = _parameters(layer)
        rows.append(
            (
                str(layer.index),
                layer.section.name,
                _details(layer),
                str(inputs[0]) if len(inputs) == 1 else "",
                str(shape),
                f"{learnt:,}" if learnt else "",
                f"{layer.flops / 1e9:.3f}" if layer.flops else "",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "><<>>>>", widths, strict=True)
        say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
    stored = 20 + 4 * sum(value_count(layer.arrays) for layer in plan.layers)
    say(f"\nTotal BFLOPS {plan.flops / 1e9:.3f}")
    say(f"{sum(map(_parameters, plan.layers)):,} parameters; a weights file has {stored:,} bytes")
    return 0


def ops(arguments: Namespace) -> int:
    plan = load_network(arguments.cfg, arguments.set)
    total = sum(map(_operations, plan.layers, plan.shapes))
    say(f"Floating Point Operations: {total}\nFloating Point Operations: {total / 1e9:.2f} Bn")
    return 0


def _operations(layer: Layer, output: Shape) -> int:
    if isinstance(layer, layers.Convolutional):
        # Darknet overlooks groups here, though not in its layer table.
        return 2 * layer.size**2 * layer.previous.channels * prod(output)
    return 2 * prod(layer.arrays["kernel"]) if isinstance(layer, layers.Connected) else 0


def _parameters(layer: Layer) -> int:
    arrays = layer.arrays.items()
    return sum(prod(shape) for name, shape in arrays if array_kind(name) not in _STATISTICS)


def _details(layer: Layer) -> str:
    words = []
    if isinstance(layer, layers.Convolutional | layers.Pool | layers.Local):
        words.append(f"{layer.size}x{layer.size}/{layer.stride}")
    if isinstance(layer, layers.Upsample | layers.Reorg3d):
        words.append(f"by {layer.stride}")
    if layer.sources != (layer.index - 1,):
        words.append(f"from {','.join(map(str, layer.sources))}")
    if isinstance(layer, layers.Convolutional | layers.Route) and layer.groups > 1:
        words.append(f"{layer.groups} groups")
    if isinstance(layer, layers.XnorConvolutional):
        words.append("xnor")
    if isinstance(layer, layers.Hierarchical):
        words.append("tree")
    if isinstance(layer, layers.Detection):
        words.append(f"{layer.side}x{layer.side} cells, {layer.num} boxes each")
    elif isinstance(layer, layers.Head):
        words.append(f"anchors {','.join(map(str, layer.own_anchors))}")
    if (activation := getattr(layer, "activation", "linear")) != "linear":
        words.append(activation)
    return " ".join(words)
