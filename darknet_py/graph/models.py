"""Whole graphs: the one that our own CPU engines run, and the one that `export` writes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.cfg.plan import Plan
from darknet_py.graph.builder import OPSET, Graph, Value
from darknet_py.graph.heads import decoded_rows
from darknet_py.graph.int8 import Quantisation
from darknet_py.graph.interface import Interface
from darknet_py.graph.layouts import add_outputs
from darknet_py.graph.lowering import lower
from darknet_py.graph.opsets import AnyOpsetGraph
from darknet_py.graph.winograd import plan_winograd
from darknet_py.weights.format import Weights


class Variant(NamedTuple):
    """The choices of an exported model that its input and outputs do not show."""

    half: bool = False  # the layers compute in fp16
    int8: Quantisation | None = None
    opset: int = OPSET


def layers_model(
    plan: Plan,
    weights: Weights,
    wanted: Sequence[int],
    int8: Quantisation | None = None,
    winograd: bool = False,
) -> bytes:
    """A serialised model that gives the `wanted` layers' outputs. Each tensor is (1, H, W, C)."""
    graph, net = Graph(), plan.net
    pixels = graph.input("pixels", np.float32, (1, net.height, net.width, net.channels))
    sides = plan_winograd(plan) if winograd else None
    values = lower(plan, weights, pixels.transpose(0, 3, 1, 2), wanted, int8, winograd=sides)
    for number, (index, value) in enumerate(zip(wanted, values, strict=True)):
        channels, height, width = plan.shapes[index]
        graph.output(f"output_{number}", value.transpose(0, 2, 3, 1), (1, height, width, channels))
    return graph.serialised()


def statistics_model(plan: Plan, weights: Weights, winograd: bool) -> tuple[bytes, list[int]]:
    """A serialised model of a (1, H, W, C) input, and the numbers of the layers with an activation.

    It has an output for the image, for each layer, and then for the input of each activation: the
    lowest value, the highest, and each channel's mean.
    """
    graph, net = Graph(), plan.net
    pixels = graph.input("pixels", np.float32, (1, net.height, net.width, net.channels))
    images = pixels.transpose(0, 3, 1, 2)
    inner: dict[int, Value] = {}
    every, sides = range(len(plan.layers)), plan_winograd(plan) if winograd else None
    outputs = lower(plan, weights, images, every, winograd=sides, before_activation=inner)
    for number, x in enumerate([images, *outputs, *inner.values()]):
        parts = x.op("ReduceMin"), x.op("ReduceMax"), x.op("GlobalAveragePool")
        graph.output(f"output_{number}", parts[0].concat(*parts[1:], axis=1).reshape(-1), [None])
    return graph.serialised(), [*inner]


def portable_model(plan: Plan, weights: Weights, interface: Interface, variant: Variant) -> bytes:
    """A serialised model with the decoding inside. See docs/export.md."""
    graph = AnyOpsetGraph(opset=variant.opset)
    images = graph.input("images", np.float32, (interface.batch_axis, *plan.layers[0].previous))
    images = images.cast(np.float16 if variant.half else np.float32)
    raws = [
        x.cast(np.float32) for x in lower(plan, weights, images, plan.raw_outputs, variant.int8)
    ]
    if plan.heads:
        parts = [decoded_rows(plan, head, raw) for head, raw in zip(plan.heads, raws, strict=True)]
        add_outputs(plan, interface, parts[0].concat(*parts[1:], axis=1))
    else:
        graph.output("scores", raws[0].op("Flatten"), (interface.batch_axis, plan.classes))
    return graph.serialised(interface.metadata())
