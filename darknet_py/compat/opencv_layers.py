"""The layers into which OpenCV 4 split a cfg. Scripts find the outputs by their names and ids."""

from collections.abc import Iterator
from typing import NamedTuple

from darknet_py.cfg import layers
from darknet_py.cfg.layer import Layer
from darknet_py.cfg.plan import Plan

_NAMES_AND_TYPES: dict[type[Layer], tuple[str, str]] = {
    layers.Convolutional: ("conv", "Convolution"),
    layers.Connected: ("FullyConnected", "InnerProduct"),
    layers.Maxpool: ("pool", "Pooling"),
    layers.Avgpool: ("avgpool", "Pooling"),
    layers.Upsample: ("upsample", "Resize"),
    layers.Reorg: ("reorg", "Reorg"),
    layers.Shortcut: ("shortcut", "Eltwise"),
    layers.ScaleChannels: ("scale_channels", "Scale"),
    layers.Sam: ("sam", "Eltwise"),
    layers.Softmax: ("softmax", "Softmax"),
    layers.Crop: ("crop", "Slice"),
}
_ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH"}


class OpenCvLayer(NamedTuple):
    name: str
    type: str
    cfg_index: int  # of the cfg's layer that it is a part of


def opencv_layers(plan: Plan) -> list[OpenCvLayer]:
    """In order. Their ids count from 1."""
    return [OpenCvLayer(*part, layer.index) for layer in plan.layers for part in _parts(layer)]


def _parts(layer: Layer) -> Iterator[tuple[str, str]]:
    number = layer.index
    if isinstance(layer, layers.Head):
        yield f"permute_{number}", "Permute"
        yield "detection_out" if isinstance(layer, layers.Region) else f"yolo_{number}", "Region"
    elif isinstance(layer, layers.Route) and layer.groups > 1:
        yield from ((f"slice_{number}", "Slice") for _ in layer.layers)
        if len(layer.layers) > 1:
            yield f"concat_{number}", "Concat"
    elif isinstance(layer, layers.Route) and len(layer.layers) > 1:
        yield f"concat_{number}", "Concat"
    else:
        name, kind = _NAMES_AND_TYPES.get(type(layer), ("identity", "Identity"))
        yield f"{name}_{number}", kind
    if getattr(layer, "batch_normalize", False):
        yield f"bn_{number}", "BatchNorm"
    if (activation := getattr(layer, "activation", "linear")) != "linear":
        # OpenCV has counted the layer already when it names the activation.
        yield f"{activation}_{number + 1}", _ACTIVATION_TYPES.get(activation, activation.title())
