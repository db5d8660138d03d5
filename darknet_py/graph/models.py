"""Whole graphs: the one that our own CPU engines run, and the one that `export` writes."""

from collections.abc import Sequence

import numpy as np

from darknet_py.cfg.plan import Plan
from darknet_py.graph.builder import Graph, Value
from darknet_py.graph.heads import decoded_rows
from darknet_py.graph.int8 import Quantisation
from darknet_py.graph.interface import Interface
from darknet_py.graph.layouts import add_outputs
from darknet_py.graph.lowering import lower
from darknet_py.graph.opsets import AnyOpsetGraph
from darknet_py.graph.winograd import plan_winograd
from darknet_py.weights.format import Weights


def layers_model(
    plan: Plan,
    weights: Weights,
    wanted: Sequence[int],
    int8: Quantisation | None = None,
    winograd: bool = False,
) -> bytes:
    """A serialised model that gives the `wanted` layers' outputs. Each tensor is (1, H, W, C).

    After its input it takes each recurrent layer's (1, C, H, W) state, and after its outputs it
    gives their new one.
    """
    graph = Graph()
    images, sides = _images(graph, plan), plan_winograd(plan) if winograd else None
    shapes = {layer.index: (1, *layer.state_shape) for layer in plan.recurrent_layers}
    state = {x: graph.input(f"state_{x}", np.float32, shape) for x, shape in shapes.items()}
    values = lower(plan, weights, images, wanted, int8, state, sides)
    for number, (index, value) in enumerate(zip(wanted, values, strict=True)):
        channels, height, width = plan.shapes[index]
        graph.output(f"output_{number}", value.transpose(0, 2, 3, 1), (1, height, width, channels))
    for index, shape in shapes.items():
        graph.output(f"new_state_{index}", state[index], shape)
    return graph.serialised()


def statistics_model(plan: Plan, weights: Weights, winograd: bool) -> tuple[bytes, list[int]]:
    """A serialised model of a (1, H, W, C) input, and the numbers of the layers with an activation.

    It has an output for the image, for each layer, and then for the input of each activation: the
    lowest value, the highest, and each channel's mean.
    """
    graph = Graph()
    images = _images(graph, plan)
    inner: dict[int, Value] = {}
    every, sides = range(len(plan.layers)), plan_winograd(plan) if winograd else None
    outputs = lower(plan, weights, images, every, winograd=sides, before_activation=inner)
    for number, x in enumerate([images, *outputs, *inner.values()]):
        parts = x.op("ReduceMin"), x.op("ReduceMax"), x.op("GlobalAveragePool")
        graph.output(f"output_{number}", parts[0].concat(*parts[1:], axis=1).reshape(-1), [None])
    return graph.serialised(), [*inner]


def portable_model(
    plan: Plan,
    weights: Weights,
    interface: Interface,
    half: bool,
    int8: Quantisation | None,
    opset: int,
) -> bytes:
    """A serialised model with the decoding inside. With `half`, its layers compute in fp16."""
    graph = AnyOpsetGraph(opset=opset)
    images = graph.input("images", np.float32, (interface.batch_axis, *plan.layers[0].previous))
    images = images.cast(np.float16 if half else np.float32)
    raws = [x.cast(np.float32) for x in lower(plan, weights, images, plan.raw_outputs, int8)]
    if plan.heads:
        parts = [decoded_rows(plan, head, raw) for head, raw in zip(plan.heads, raws, strict=True)]
        add_outputs(plan, interface, parts[0].concat(*parts[1:], axis=1))
    else:
        graph.output("scores", raws[0].op("Flatten"), (interface.batch_axis, plan.classes))
    return graph.serialised(interface.metadata())


def _images(graph: Graph, plan: Plan) -> Value:
    """The input is laid out as a decoded image is, which spares a copy."""
    channels, height, width = plan.layers[0].previous
    return graph.input("pixels", np.float32, (1, height, width, channels)).transpose(0, 3, 1, 2)
