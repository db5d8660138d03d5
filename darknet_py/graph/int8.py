"""8-bit layers, written as the pairs of quantise and dequantise nodes that runtimes fuse."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg import layers
from darknet_py.cfg.keys import Activation
from darknet_py.graph.builder import Graph, Value
from darknet_py.graph.convolution import convolution

# Not 127: an x86 CPU without VNNI adds pairs of products in 16 bits, where they would saturate.
_LARGEST_WEIGHT = 64
_LARGEST_BIAS = 2**30  # it is added in 32 bits


class Levels(NamedTuple):
    """The evenly spaced values to which a tensor is rounded."""

    step: float
    zero: int  # the level that stands for 0
    dtype: type[np.integer] = np.uint8

    @classmethod
    def over(cls, low: float, high: float) -> "Levels":
        low, high = min(low, 0), max(high, 1e-6)
        step = (high - low) / 255
        return cls(step, round(-low / step))

    def signed(self) -> "Levels":
        """Coarser levels that cover the same values and centre on 0."""
        return Levels(self.step * max(self.zero, 255 - self.zero) / 127, 0, np.int8)


class Quantisation(NamedTuple):
    """The convolutions that run in int8, and the tensors that are rounded. All by layer number."""

    convolutions: frozenset[int] = frozenset()
    outputs: Mapping[int, Levels] = {}
    means: Mapping[int, Floats] = {}  # (C,) of the outputs
    before_activation: Mapping[int, Levels] = {}
    own_inputs: Mapping[int, Levels] = {}  # rounded for this layer alone
    clipped: frozenset[int] = frozenset()  # the layers that clip their own input first
    all_integers: bool = False  # whether the biases are rounded too

    def input_of(self, index: int, x: Value) -> Value:
        """`x` as the layer of that number reads it."""
        levels = self.own_inputs.get(index)
        if levels and index in self.clipped:
            x = x.clip(-127 * levels.step, 127 * levels.step)
        return quantised(x, levels)


def quantised(x: Value, levels: Levels | None) -> Value:
    """`x` rounded to `levels`. None leaves it alone."""
    if levels is None:
        return x
    scale = x.graph.constant(levels.step, np.float32)
    zero = x.graph.constant(levels.zero, levels.dtype)
    rounded = x.op("QuantizeLinear", scale, zero, dtype=zero.dtype)
    return rounded.op("DequantizeLinear", scale, zero, dtype=np.float32)


def int8_convolution(
    layer: layers.Convolutional, x: Value, kernel: Floats, bias: Floats, int8: Quantisation
) -> Value:
    """Stores the (out, in, H, W) kernel as int8, with a step for each output channel."""
    graph, source = x.graph, layer.index - 1
    steps = np.abs(kernel).max(axis=(1, 2, 3)).clip(1e-12) / _LARGEST_WEIGHT
    if int8.all_integers:
        steps = np.maximum(steps, np.abs(bias) / (int8.outputs[source].step * _LARGEST_BIAS))
    integers = np.rint(kernel / steps[:, None, None, None])

    # Rounding a filter shifts its mean output, and the bias takes that back (arXiv 1906.04721).
    errors = (integers * steps[:, None, None, None] - kernel).sum(axis=(2, 3))
    means = int8.means[source].reshape(layer.groups, -1).repeat(len(kernel) // layer.groups, 0)
    bias = bias - (errors * means).sum(axis=1)

    if not int8.all_integers:
        return convolution(layer, x, _stored(graph, integers, np.int8, steps), bias)
    levels = int8.outputs[source]
    is_pointwise = (layer.size, layer.groups, layer.margin, *layer.window_stride) == (1, 1, 0, 1, 1)
    if is_pointwise and layer.index not in int8.outputs:
        # ONNX Runtime has an operator from integers to floats for a MatMul, but none for a Conv.
        matrix = _stored(graph, integers[:, :, 0, 0].T, np.int8, steps, axis=1)
        pixels = quantised(x.transpose(0, 2, 3, 1), levels)
        # With an Add, it would make a Gemm in floats of the two.
        return (pixels.op("MatMul", matrix) - (-bias)).transpose(0, 3, 1, 2)
    units = steps * np.float32(levels.step)  # of a product
    whole_bias = _stored(graph, np.rint(bias / units), np.int32, units)
    return convolution(layer, x, _stored(graph, integers, np.int8, steps), whole_bias)


def _stored(graph: Graph, integers: Floats, dtype: type, steps: Floats, axis: int = 0) -> Value:
    scale, zero = graph.constant(steps, np.float32), graph.constant(0 * steps, dtype)
    stored = graph.constant(integers, dtype)
    return stored.op("DequantizeLinear", scale, zero, dtype=np.float32, axis=axis)


def _mish(x: Value) -> Value:
    """The same function without Softplus, on which ONNX Runtime spends most of yolov4's time."""
    power = x.op("Exp")
    return x / (x.graph.constant(2, x.dtype) / (power * (power + 2)) + 1)


# The forms that activations take where their input is rounded.
INT8_ACTIVATIONS: dict[Activation, Callable[[Value], Value]] = {
    "swish": lambda x: x * quantised(x.op("Sigmoid"), Levels.over(0, 1)),
    "mish": _mish,
    # OpenCV 5 computes wrongly where a Sigmoid stands alone between two quantisers.
    "logistic": lambda x: (x * 0.5).op("Tanh") * 0.5 + 0.5,
}
