"""Carries trained weights over to the same network with other classes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknet_py.cfg.class_names import are_numbers, matching_classes
from darknet_py.cfg.layer import Layer
from darknet_py.cfg.layers import Convolutional
from darknet_py.cfg.layers.heads import Head
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.weights.format import LayerArrays, Weights, read_weights
from darknet_py.weights.model import Model


def with_kept_boxes(weights: Weights, plan: Plan) -> Weights:
    """Adds the output convolutions to weights for another number of classes, if `plan` asks for it.

    Boxes and objectness mean the same whatever the classes, so only the classes start anew.
    """
    if not plan.net.keep_boxes:
        return weights
    outputs = {
        head.index - 1: with_classes(weights.other_outputs[head.index - 1], head, {})
        for head in plan.heads
        if head.index - 1 in weights.other_outputs
    }
    return replace(weights, layers=weights.layers | outputs)


def carried_over(model: Model[Weights], plan: Plan, names: Sequence[str]) -> Weights | None:
    """The model's weights for `plan`, in which each class that it knows keeps its outputs.

    Returns None if `plan` is another network. It may end earlier than the model's.
    """
    ours, theirs = ([x for x in one.layers if x.arrays] for one in (plan, model.plan))
    if len(ours) > len(theirs) or any(x.dontload or x.dontloadscales for x in ours):
        return None
    heads, their_heads = ({x.index - 1: x for x in one.heads} for one in (plan, model.plan))
    numbers, layers = kept_classes(model.names, names), {}
    for layer, trained in zip(ours, theirs, strict=False):
        arrays = model.weights.layers[trained.index]
        head, their_head = heads.get(layer.index), their_heads.get(trained.index)
        if head and their_head and isinstance(layer, Convolutional) and not layer.has_batch_norm:
            if len(head.own_anchors) != len(their_head.own_anchors):
                return None
            arrays = with_classes(arrays, head, numbers)
        elif plan.net.channels == 1:
            arrays = _for_grey(arrays, layer)
        if {name: array.shape for name, array in arrays.items()} != layer.arrays:
            return None
        layers[layer.index] = arrays
    return replace(model.weights, layers=layers)


def read_colour_or_grey(path: Path, plan: Plan) -> Weights:
    """`read_weights` for the start of a run, where a grey network can take a colour one's."""
    try:
        return read_weights(path, plan)
    except DarknetError:
        if plan.net.channels == 1:
            with suppress(DarknetError):
                colour = read_weights(path, plan.with_keys(["net.channels=3"]))
                layers = {x: _for_grey(own, plan.layers[x]) for x, own in colour.layers.items()}
                return replace(colour, layers=layers, seen=0)
        raise


def _for_grey(arrays: LayerArrays, layer: Layer) -> LayerArrays:
    """A grey image is a colour image whose three channels are equal."""
    grey = dict(arrays)
    for name, array in arrays.items():
        if name == "kernel" and array.shape[1] == 3 and layer.previous.channels == 1:
            grey[name] = array.sum(1, keepdims=True)
        elif array.shape == (3,) and layer.arrays.get(name) == (1,):  # it normalises the pixels
            grey[name] = array.mean(keepdims=True)
    return grey


def kept_classes(trained: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """The new number of each trained class. Without names, only the same count keeps them."""
    is_unknown = len(trained) != len(names) and (are_numbers(trained) or are_numbers(names))
    return {} if is_unknown else matching_classes(trained, names)


def with_classes(
    trained: LayerArrays, head: Head, numbers: Mapping[int, int], bias: float | None = None
) -> LayerArrays:
    """The arrays of the convolution before `head`, from those of one for other classes.

    `numbers` has the new number of each old class that stays. The other classes get a kernel of 0
    and this `bias`, or by default the log-odds of just under one in the number of classes.
    """
    anchors, first = len(head.own_anchors), head.box_channels + 1
    bias = -math.log(head.classes - 0.9) if bias is None else bias
    arrays = {}
    for name, array in trained.items():
        old = array.reshape(anchors, -1, *array.shape[1:])
        shape = anchors, head.classes, *array.shape[1:]
        classes = np.full(shape, bias if name == "bias" else 0, np.float32)
        classes[:, [*numbers.values()]] = old[:, first:][:, [*numbers]]
        arrays[name] = np.hstack([old[:, :first], classes]).reshape(-1, *array.shape[1:])
    return arrays
