"""Heads and trees of classes as nodes, by the formulas in `boxes/`."""

import numpy as np

from darknet_py.boxes.decoding import activate, decode
from darknet_py.boxes.hierarchy import Indices, sibling_softmax
from darknet_py.cfg.layers import Detection, Head, TreeSoftmax
from darknet_py.cfg.plan import Plan
from darknet_py.graph.builder import Value


def decoded_rows(plan: Plan, head: Head, raw: Value) -> Value:
    """A head's (B, A * K, H, W) input as (B, slots, 5 + classes) rows, as an engine gives them."""
    return decode(plan, head, _to_slots(head, raw), np.arange(head.slot_count), _NodeFunctions())


def activated_head(head: Head, raw: Value) -> Value:
    """What a later layer reads from a head: its (B, A * K, H, W) input with the activations."""
    functions = _NodeFunctions()
    parts = activate(head, _to_slots(head, raw), functions)
    box = functions.concat(parts.offset, parts.size)
    if parts.uncertainty is not None:
        pairs = [x[..., i : i + 1] for i in range(4) for x in (box, parts.uncertainty)]
        box = functions.concat(*pairs)
    channels, height, width = head.previous
    slots = functions.concat(box, parts.objectness, parts.classes)
    return slots.reshape(0, height, width, channels).transpose(0, 3, 1, 2)


def tree_softmax(layer: TreeSoftmax, x: Value) -> Value:
    flat = x.reshape(0, 1, -1) / layer.temperature
    return sibling_softmax(layer.hierarchy, flat, _NodeFunctions()).reshape(0, *layer.previous)


def _to_slots(head: Head, raw: Value) -> Value:
    if isinstance(head, Detection):
        return raw.op("Flatten").op("Gather", raw.graph.constant(head.slot_order, np.int64), axis=1)
    return raw.transpose(0, 2, 3, 1).reshape(0, head.slot_count, head.channels_per_anchor)


class _NodeFunctions:
    """Decoding's functions for (B, slots, K) values in a graph."""

    def exp(self, x: Value) -> Value:
        return x.op("Exp")

    def sigmoid(self, x: Value) -> Value:
        return x.op("Sigmoid")

    def softmax(self, x: Value) -> Value:
        return x.op("Softmax", axis=-1)

    def concat(self, *parts: Value) -> Value:
        return parts[0].concat(*parts[1:], axis=2)

    def take(self, x: Value, indices: Indices) -> Value:
        return x.op("Gather", x.graph.constant(indices, np.int64), axis=2)

    def flatten(self, x: Value) -> Value:
        return x.reshape(0, 0, -1)
