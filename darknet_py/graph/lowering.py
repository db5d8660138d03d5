"""Lowers each kind of layer to ONNX nodes, for inference. Batch norm is folded into the weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg import layers
from darknet_py.cfg.keys import Activation
from darknet_py.cfg.layer import IMAGE, Layer, Shape
from darknet_py.cfg.layers.cbam import Cbam
from darknet_py.cfg.layers.frn import FIRST_EPSILON, Frn
from darknet_py.cfg.layers.joins import sampling_stride
from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.graph.activations import ACTIVATIONS
from darknet_py.graph.builder import Value
from darknet_py.graph.convolution import convolution
from darknet_py.graph.heads import activated_head, tree_softmax
from darknet_py.graph.int8 import INT8_ACTIVATIONS, Quantisation, int8_convolution, quantised
from darknet_py.graph.winograd import winograd_convolution
from darknet_py.weights.format import LayerArrays, Weights


class _Context(NamedTuple):
    """What a layer's lowering may need besides the layer and its first input."""

    inputs: list[Value]
    shapes: list[Shape]  # of the inputs
    arrays: LayerArrays
    int8: Quantisation
    state: dict[int, Value]  # of the recurrent layers
    winograd_side: int | None  # of its squares, if the layer uses that method


def lower(
    plan: Plan,
    weights: Weights,
    images: Value,
    wanted: Sequence[int],
    int8: Quantisation | None = None,
    state: dict[int, Value] | None = None,
    winograd: Mapping[int, int] | None = None,
    before_activation: dict[int, Value] | None = None,
) -> list[Value]:
    """Adds the layers to the graph of (B, C, H, W) `images`. Returns the `wanted` ones' outputs.

    Recurrent layers read their entry of `state` and replace it. Without one they start at 0.
    Each layer with an activation puts what that reads into `before_activation`.
    """
    needed = set(wanted)
    for layer in reversed(plan.layers):
        needed.update(layer.sources if layer.index in needed else ())
    int8, shapes = int8 or Quantisation(), (*plan.shapes, plan.layers[0].previous)
    values = {IMAGE: quantised(images, int8.outputs.get(IMAGE))}
    for layer in (layer for layer in plan.layers if layer.index in needed):
        images.graph.scope = f"{layer.index}_{layer.section.name}"
        owner = layer
        while isinstance(owner, layers.Convolutional) and owner.share_index is not None:
            owner = plan.layers[owner.share_index]
        context = _Context(
            [values[source] for source in layer.sources],
            [shapes[source] for source in layer.sources],
            weights.layers.get(owner.index, {}),
            int8,
            {} if state is None else state,
            (winograd or {}).get(layer.index),
        )
        lowering = next(_LOWERINGS[kind] for kind in type(layer).__mro__ if kind in _LOWERINGS)
        output = lowering(layer, int8.input_of(layer.index, context.inputs[0]), context)
        activated = _activated(layer, output, context)
        if before_activation is not None and activated is not output:
            before_activation[layer.index] = output
        output = activated
        if isinstance(layer, layers.Strided) and layer.antialiasing:
            output = _blurred(output, layer)
        values[layer.index] = quantised(output, int8.outputs.get(layer.index))
    images.graph.scope = "output"
    return [values[index] for index in wanted]


def _activated(layer: Layer, x: Value, context: _Context) -> Value:
    levels = context.int8.before_activation.get(layer.index)
    x = quantised(x, levels)
    if "slope" in context.arrays:
        return x.op("PRelu", context.arrays["slope"][:, None, None])
    if isinstance(layer, layers.Recurrent):  # whose convolutions each have their own
        return x
    name: Activation = getattr(layer, "activation", "linear")
    return (INT8_ACTIVATIONS if levels and name in INT8_ACTIVATIONS else ACTIVATIONS)[name](x)


def _factor_and_bias(arrays: LayerArrays) -> tuple[Floats, Floats]:
    """Batch norm, if the layer has it, as one factor and one bias for each channel."""
    if "scale" not in arrays:
        return np.ones_like(arrays["bias"]), arrays["bias"]
    factor = arrays["scale"] / np.sqrt(arrays["variance"] + np.float32(BATCH_NORM_EPSILON))
    return factor, arrays["bias"] - factor * arrays["mean"]


def _convolution(layer: layers.Convolutional, x: Value, context: _Context) -> Value:
    factor, bias = _factor_and_bias(context.arrays)
    kernel = context.arrays["kernel"] * factor[:, None, None, None]
    if context.winograd_side:
        return winograd_convolution(x, kernel, bias, layer.previous, context.winograd_side)
    if layer.index in context.int8.convolutions:
        return int8_convolution(layer, x, kernel, bias, context.int8)
    return convolution(layer, x, kernel, bias)


def _xnor(layer: layers.XnorConvolutional, x: Value, context: _Context) -> Value:
    """In floats, so that every runtime can run it. As in Darknet, batch norm is folded in first."""
    if layer.index in context.int8.convolutions:
        cause = "int8 would round small values to 0 and so change their signs; use fp32"
        raise DarknetError(cause, layer.place_of("xnor"))
    factor, bias = _factor_and_bias(context.arrays)
    kernel = context.arrays["kernel"] * factor[:, None, None, None]
    # Darknet pads before it takes the signs, so the border counts as -1.
    padded = x.padded(dict.fromkeys((2, 3), (layer.margin,) * 2))
    signs = (padded > 0).cast(x.dtype) * 2 - 1
    sums = signs.op("Conv", np.where(kernel > 0, 1, -1), strides=layer.window_stride)
    return sums * np.abs(kernel).mean((1, 2, 3))[:, None, None] + bias[:, None, None]


def _recurrent(layer: layers.Recurrent, x: Value, context: _Context) -> Value:
    state, index = context.state, layer.index
    before = state.get(index) or x.graph.constant(np.zeros((1, *layer.state_shape)), x.dtype)
    output, state[index] = layer.advance(x, before, _RecurrentFunctions(layer, context))
    return output


class _RecurrentFunctions(NamedTuple):
    """What turns the formulas of `cfg/layers/recurrent.py` into nodes."""

    layer: layers.Recurrent
    context: _Context

    def convolve(self, name: str, x: Value) -> Value:
        part = self.layer.convolutions[name]
        arrays = {kind: self.context.arrays[f"{name}.{kind}"] for kind in part.arrays}
        sums = _convolution(part, x, self.context._replace(arrays=arrays))
        return self.activate(part.activation, sums)

    def activate(self, name: Activation, x: Value) -> Value:
        return ACTIVATIONS[name](x)

    def concat(self, first: Value, second: Value) -> Value:
        return first.concat(second, axis=1)


def _detection(layer: layers.Detection, x: Value, context: _Context) -> Value:
    if not layer.softmax:
        return x
    flat, count = x.op("Flatten"), layer.side**2 * layer.classes
    classes = flat[:, :count].reshape(0, -1, layer.classes).op("Softmax", axis=2).op("Flatten")
    return classes.concat(flat[:, count:], axis=1).reshape(0, *layer.previous)


def _connected(layer: layers.Connected, x: Value, context: _Context) -> Value:
    factor, bias = _factor_and_bias(context.arrays)
    kernel = context.arrays["kernel"] * factor[:, None]
    return x.op("Flatten").op("Gemm", kernel, bias, transB=1).reshape(0, layer.output, 1, 1)


def _local(layer: layers.Local, x: Value, context: _Context) -> Value:
    # ONNX has no im2col, so a convolution with one-hot kernels copies each window into channels.
    channels, area = layer.previous.channels, layer.size**2
    copies = np.tile(np.eye(area), (channels, 1)).reshape(-1, 1, layer.size, layer.size)
    windows = x.op(
        "Conv", copies, strides=(layer.stride,) * 2, pads=(layer.pad,) * 4, group=channels
    )
    rows = windows.reshape(0, 0, -1).transpose(2, 0, 1)
    products = rows.op("MatMul", context.arrays["kernel"].transpose(0, 2, 1)).transpose(1, 2, 0)
    return products.reshape(0, *context.arrays["bias"].shape) + context.arrays["bias"]


def _batchnorm(layer: layers.Batchnorm, x: Value, context: _Context) -> Value:
    factor, bias = _factor_and_bias(context.arrays)
    return x * factor[:, None, None] + bias[:, None, None]


def _frn(layer: Frn, x: Value, context: _Context) -> Value:
    arrays = context.arrays
    bias, scale, threshold = (arrays[x][:, None, None] for x in ("bias", "scale", "threshold"))
    epsilon = FIRST_EPSILON * np.exp(arrays["log_epsilon"])
    wide = x.cast("float32")  # squares overflow in fp16
    root = ((wide * wide).op("GlobalAveragePool") + epsilon).op("Sqrt")
    return (wide / root * scale + bias).op("Max", threshold).cast(x.dtype)


def _cbam(layer: Cbam, x: Value, context: _Context) -> Value:
    def convolved(x: Value, name: str, size: int = 1) -> Value:
        return x.op("Conv", context.arrays[name], kernel_shape=(size, size), pads=(size // 2,) * 4)

    pooled = x.op("GlobalAveragePool"), x.op("GlobalMaxPool")
    from_mean, from_max = (convolved(one, "reducing_kernel").op("Relu") for one in pooled)
    x = x * convolved(from_mean + from_max, "expanding_kernel").op("Sigmoid")
    maps = x.op("ReduceMean", axes=(1,)).concat(x.max(1), axis=1)
    return x * convolved(maps, "spatial_kernel", layer.size).op("Sigmoid")


def _implicit(layer: layers.Implicit, x: Value, context: _Context) -> Value:
    batch = x.op("Shape", dtype=np.int64, end=1).op("Concat", (1, 1, 1), axis=0)
    return x.graph.constant(context.arrays["kernel"], x.dtype).op("Expand", batch)


def _mean_of_windows(x: Value, size: int, strides: tuple[int, int]) -> Value:
    return x.op("AveragePool", kernel_shape=(size, size), strides=strides)


def _blurred(x: Value, layer: layers.Strided) -> Value:
    """The blur of `antialiasing`, which also takes the layer's stride."""
    if layer.antialiasing == 1:
        x = _mean_of_windows(x.padded({2: (1, 1), 3: (1, 1)}), 2, (1, 1))
    return _mean_of_windows(x, 2, (layer.stride_y, layer.stride_x))


def _pooled(kind: str, layer: layers.Pool, x: Value) -> Value:
    before, after = layer.margins
    # Padding that no window reaches is left out: symmetric padding is faster and more portable.
    ends = (
        max(min(before, after), after - (side + layer.padding - layer.size) % stride)
        for side, stride in zip(layer.previous[1:], layer.window_stride, strict=True)
    )
    shape = (layer.size,) * 2
    return x.op(kind, kernel_shape=shape, strides=layer.window_stride, pads=(before, before, *ends))


def _maxpool(layer: layers.Maxpool, x: Value, context: _Context) -> Value:
    if layer.maxpool_depth:
        return x.reshape(0, -1, layer.out_channels, *layer.previous[1:]).max(1, keep=False)
    largest = _pooled("MaxPool", layer, x)
    return x * (x >= largest) if layer.maxpool_zero_nonmax else largest


def _upsample(layer: layers.Upsample, x: Value, context: _Context) -> Value:
    side, scale = abs(layer.stride), layer.scale
    if layer.stride < 0:
        x, scale = _mean_of_windows(x, side, (side, side)), scale * side**2
    else:
        factors = x.graph.constant([1, 1, side, side], np.float32)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        [x] = x.graph.node("Resize", [x, None, factors], x.dtype, mode="nearest", **modes)
    return x if scale == 1 else x * scale


def _reorg(layer: layers.Reorg3d, x: Value, context: _Context) -> Value:
    if not (layer.scrambles or layer.reverse):
        return x.op("SpaceToDepth", blocksize=layer.stride)
    axes, order = layer.regrouping(layer.previous)
    moved = x.reshape(0, *axes).transpose(0, *(axis + 1 for axis in order))
    return moved.reshape(0, *layer.output_shape(context.shapes))


def _crop(layer: layers.Crop, x: Value, context: _Context) -> Value:
    _, height, width = layer.previous
    top, left = (height - layer.crop_height) // 2, (width - layer.crop_width) // 2
    x = x[..., top : top + layer.crop_height, left : left + layer.crop_width]
    return x if layer.noadjust else x * 2 - 1


def _route(layer: layers.Route, x: Value, context: _Context) -> Value:
    parts = context.inputs
    if layer.groups > 1:
        widths = [shape.channels // layer.groups for shape in context.shapes]
        pairs = zip(context.inputs, widths, strict=True)
        parts = [part[:, layer.group_id * n : (layer.group_id + 1) * n] for part, n in pairs]
    return parts[0].concat(*parts[1:], axis=1)


def _shortcut(layer: layers.Shortcut, x: Value, context: _Context) -> Value:
    pairs = zip(context.inputs, context.shapes, strict=True)
    terms = [_fitted(term, shape, layer.previous) for term, shape in pairs]
    if layer.arrays:
        shares = context.arrays["weights"]
        is_softmax = layer.weights_normalization == "softmax"
        shares = np.exp(shares - shares.max(0)) if is_softmax else shares.clip(0.001)
        shares = (shares / (shares.sum(0) + 1e-4))[..., None, None]
        terms = [term * share for term, share in zip(terms, shares, strict=True)]
    return sum(terms[1:], terms[0])


def _fitted(x: Value, shape: Shape, target: Shape) -> Value:
    """A shortcut's source at the `target` shape: cut or padded in channels, sampled or spread."""
    if shape.channels > target.channels:
        x = x[:, : target.channels]
    x = x.padded({1: (0, max(0, target.channels - shape.channels))})
    stride = sampling_stride(shape, target) or 1
    if stride == 1 or shape[1:] > target[1:]:
        return x if stride == 1 else x[..., ::stride, ::stride]
    spread = x.reshape(0, -1, shape.width, 1).padded({3: (0, stride - 1)})
    spread = spread.reshape(0, -1, 1, shape.width * stride).padded({2: (0, stride - 1)})
    spread = spread.reshape(0, target.channels, shape.height * stride, shape.width * stride)
    return spread[..., : target.height, : target.width]


def _normalization(layer: layers.Normalization, x: Value, context: _Context) -> Value:
    channels, middle = layer.previous.channels, layer.size // 2
    distance = np.arange(channels) - np.arange(channels)[:, None]
    window = (-((layer.size - 1) // 2) <= distance) & (distance <= middle)
    # Darknet's running sum never adds this one channel, yet later subtracts it.
    kernel = layer.alpha * (1.0 * window - (np.arange(channels) == middle))
    sums = (x * x).op("Conv", kernel[..., None, None])
    return x * (sums + layer.kappa).op("Pow", -layer.beta)


def _softmax(layer: layers.Softmax, x: Value, context: _Context) -> Value:
    if layer.spatial:
        return x.op("Softmax", axis=1)
    slices = x.reshape(0, layer.groups, -1) / layer.temperature
    return slices.op("Softmax", axis=2).reshape(0, *layer.previous)


def _unchanged(layer: Layer, x: Value, context: _Context) -> Value:
    return x


_LOWERINGS: dict[type, Callable[[Any, Value, _Context], Value]] = {
    layers.Convolutional: _convolution,
    layers.Connected: _connected,
    layers.Local: _local,
    layers.Batchnorm: _batchnorm,
    Frn: _frn,
    Cbam: _cbam,
    layers.Implicit: _implicit,
    layers.Maxpool: _maxpool,
    layers.LocalAvgpool: lambda layer, x, _: _pooled("AveragePool", layer, x),
    layers.Avgpool: lambda layer, x, _: x.op("GlobalAveragePool"),
    layers.Upsample: _upsample,
    layers.Reorg3d: _reorg,
    layers.Crop: _crop,
    layers.Route: _route,
    layers.Shortcut: _shortcut,
    layers.Product: lambda layer, x, context: context.inputs[1] * x,
    layers.Normalization: _normalization,
    layers.Softmax: _softmax,
    layers.TreeSoftmax: lambda layer, x, _: tree_softmax(layer, x),
    layers.XnorConvolutional: _xnor,
    layers.Recurrent: _recurrent,
    layers.Contrastive: _unchanged,
    layers.Detection: _detection,
    layers.Head: lambda head, x, _: activated_head(head, x),
    **dict.fromkeys((layers.Dropout, layers.Activate, layers.Empty, layers.Cost), _unchanged),
}
