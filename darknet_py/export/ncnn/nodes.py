"""Reads our ONNX graph back as plain nodes, with every tensor's shape, ready for translation."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layer import Shape
from darknet_py.graph.schema import ATTRIBUTE_TYPES, TENSOR_TYPES, model_class
from darknet_py.infer.exported_files import session_factory

_FUSED_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "Mish", "HardSwish")


@dataclass(eq=False)
class Node:
    """An operator and the one tensor that it gives."""

    kind: str
    name: str  # it starts with the number of the cfg's layer that it belongs to, if any
    shape: tuple[int, ...]  # without the batch axis, which ncnn does not have
    inputs: list[Any] = field(default_factory=list)  # each a Node, a constant array or None
    attributes: dict[str, Any] = field(default_factory=dict)
    activation: "Node | None" = None  # one that a convolution applies itself

    @property
    def sources(self) -> list["Node"]:
        return [x for x in self.inputs if isinstance(x, Node)]


def read_nodes(model: bytes, size: Shape) -> list[Node]:
    """The nodes in order, from the input of that `size` to the outputs, which are Identities."""
    graph = model_class().FromString(model).graph
    shapes = _shapes(model, np.zeros((1, *size), np.float32))
    dtypes = {number: name for name, number in TENSOR_TYPES.items()}
    fields = {number: name for name, number in ATTRIBUTE_TYPES.items()}
    known: dict[str, Any] = {
        x.name: np.frombuffer(x.raw_data, dtypes[x.data_type]).reshape(x.dims)
        for x in graph.initializer
    }
    known["images"] = Node("Input", "images", tuple(size))
    for x, shape in zip(graph.node, shapes, strict=True):
        attributes = {one.name: getattr(one, fields[one.type]) for one in x.attribute}
        node = Node(x.op_type, x.name, shape, [known.get(name) for name in x.input], attributes)
        known[x.output[0]] = _simplified(node)
    return _with_activations_fused(_needed([x for x in known.values() if isinstance(x, Node)]))


def _shapes(model: bytes, images: Floats) -> list[tuple[int, ...]]:
    """The shape of each node's output, as a runtime works it out."""
    message = model_class().FromString(model)
    graph = message.graph
    del graph.output[:]
    for tensor in [node.output[0] for node in graph.node]:
        graph.node.add(op_type="Shape", input=[tensor], output=[f"{tensor}/shape"])
        graph.output.add(name=f"{tensor}/shape").type.tensor_type.elem_type = TENSOR_TYPES["int64"]
    shapes = session_factory()(message.SerializeToString())(images)
    return [tuple(map(int, shape[1:])) for shape in shapes]


def _simplified(node: Node) -> Node:
    """Recognises what ONNX spells out and ncnn has as one faster layer."""
    match node.kind, node.inputs:
        case "Mul", [x, Node(kind="Sigmoid", inputs=[same])] if same is x:
            node.kind, node.inputs = "Swish", [x]
        case "Mul", [x, Node(kind="Tanh", inputs=[Node(kind="Softplus", inputs=[same])])] if (
            same is x
        ):
            node.kind, node.inputs = "Mish", [x]
        case "Expand", [np.ndarray() as constant, _]:  # it only adds the batch axis
            node.kind, node.inputs = "Constant", [constant]
    return node


def _needed(nodes: list[Node]) -> list[Node]:
    needed = {node for node in nodes if node.kind in ("Input", "Identity")}
    for node in reversed(nodes):
        needed.update(node.sources if node in needed else ())
    return [node for node in nodes if node in needed]


def _with_activations_fused(nodes: list[Node]) -> list[Node]:
    readers = Counter(source for node in nodes for source in node.sources)
    fused: dict[Node, Node] = {}
    for node in nodes:
        first = node.inputs[0] if node.kind in _FUSED_ACTIVATIONS else None
        if first and first.kind == "Conv" and readers[first] == 1:
            first.activation, fused[node] = node, first
    for node in nodes:
        node.inputs = [fused.get(x, x) if isinstance(x, Node) else x for x in node.inputs]
    return [node for node in nodes if node not in fused]
