"""Translates each ONNX operator that we write into ncnn's layers.

ncnn has no batch axis, so ONNX's axis 1 is its axis 0. Its tensors have at most four axes.
ncnn's own pnnx does not serve: it fails on reorg, antialiasing and shortcuts between two shapes.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from math import prod

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.export.ncnn.net import Net, Settings
from darknet_py.export.ncnn.nodes import Node

_MOST_AXES = 4
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_BINARY = {"Add": 0, "Sub": 1, "Mul": 2, "Div": 3, "Max": 4, "Min": 5, "Pow": 6}
_UNARY = {"Abs": 0, "Neg": 1, "Floor": 2, "Ceil": 3, "Sqrt": 5, "Exp": 7, "Log": 8}
_REDUCTIONS = {"ReduceSum": 0, "ReduceMean": 3, "ReduceMax": 4}
_FUSED = {"Relu": 1, "LeakyRelu": 2, "Clip": 3, "Sigmoid": 4, "Mish": 5, "HardSwish": 6}
_ACTIVATIONS = {
    "Relu": "ReLU", "LeakyRelu": "ReLU", "Clip": "Clip", "Sigmoid": "Sigmoid", "Mish": "Mish",
    "HardSwish": "HardSwish", "Swish": "Swish", "Tanh": "TanH", "Elu": "ELU",
}  # fmt: skip
_MAX_POOLING, _MEAN_POOLING = 0, 1
_WHOLE_WINDOWS = 1  # the pad_mode in which Pooling pads only as it is told


def translate(plan: Plan, nodes: list[Node], half: bool) -> Net:
    """Raises, with the cfg's line, for a layer that ncnn cannot hold."""
    net = Net(half)
    tensors: dict[Node, str] = {}
    for node in nodes:
        net.scope = node.name.partition("/")[0]
        if not _is_translatable(node):
            number = net.scope.partition("_")[0]
            section = (plan.layers[int(number)] if number.isdecimal() else plan.heads[-1]).section
            cause = f"ncnn cannot hold this [{section.name}]; export to ONNX or OpenVINO"
            raise DarknetError(cause, section.place)
        tensors[node] = _TRANSLATIONS[node.kind](net, node, [tensors[x] for x in node.sources])
    return net


def _is_translatable(node: Node) -> bool:
    moves_batch_axis = node.kind == "Transpose" and node.attributes["perm"][0] != 0
    return node.kind in _TRANSLATIONS and not moves_batch_axis


def _sides(shape: Sequence[int]) -> Settings:
    """The settings that give a shape: width, height, depth and channels, as far as it has them."""
    keys = (2, 11, 1, 0) if len(shape) == _MOST_AXES else (2, 1, 0)[-len(shape) :]
    return dict(zip(keys, shape, strict=True))


def _axis(node: Node, onnx_axis: int) -> int:
    """ncnn's number for an axis of the node's first input."""
    return onnx_axis - 1 if onnx_axis > 0 else onnx_axis + len(node.inputs[0].shape)


def _reshaped(net: Net, x: str, shape: Sequence[int]) -> str:
    """A tensor with too many axes is kept flat. Only a Transpose reads one."""
    return net.add("Reshape", [x], _sides(shape if len(shape) <= _MOST_AXES else [prod(shape)]))


def _constant(net: Net, array: Floats, rank: int) -> str:
    net.store(array)
    return net.add("MemoryData", [], _sides(((1,) * rank + array.shape)[-rank:]))


def _activation_values(node: Node) -> list[float]:
    match node.kind:
        case "LeakyRelu" | "Elu":
            return [node.attributes.get("alpha", 1.0)]
        case "Clip":
            return [*map(float, node.inputs[1:]), _LARGEST_FLOAT][:2]
        case "HardSwish":
            return [1 / 6, 0.5]
    return []


def _activation(net: Net, node: Node, inputs: list[str]) -> str:
    return net.add(_ACTIVATIONS[node.kind], inputs, dict(enumerate(_activation_values(node))))


def _convolution(net: Net, node: Node, inputs: list[str]) -> str:
    kernel, *bias = node.inputs[1:]
    stride_y, stride_x = node.attributes.get("strides", (1, 1))
    spacing_y, spacing_x = node.attributes.get("dilations", (1, 1))
    top, left, bottom, right = node.attributes.get("pads", (0, 0, 0, 0))
    filters, _, height, width = kernel.shape
    settings = {
        0: filters, 1: width, 11: height, 2: spacing_x, 12: spacing_y, 3: stride_x, 13: stride_y,
        4: left, 14: top, 15: right, 16: bottom, 5: len(bias), 6: kernel.size,
    }  # fmt: skip
    if node.activation:
        settings[9] = _FUSED[node.activation.kind]
        if values := _activation_values(node.activation):
            settings[10] = values
    net.store_kernel(kernel)
    for array in bias:
        net.store(array)
    if (groups := node.attributes.get("group", 1)) > 1:
        return net.add("ConvolutionDepthWise", inputs, {**settings, 7: groups})
    return net.add("Convolution", inputs, settings)


def _inner_product(net: Net, node: Node, inputs: list[str]) -> str:
    _, kernel, bias = node.inputs
    net.store_kernel(kernel)
    net.store(bias)
    return net.add("InnerProduct", inputs, {0: len(kernel), 1: 1, 2: kernel.size})


def _prelu(net: Net, node: Node, inputs: list[str]) -> str:
    net.store(node.inputs[1])
    return net.add("PReLU", inputs, {0: node.inputs[1].size})


def _binary(net: Net, node: Node, inputs: list[str], kind: str | None = None) -> str:
    operation, second = _BINARY[kind or node.kind], node.inputs[1]
    if isinstance(second, np.ndarray) and second.size == 1:
        return net.add("BinaryOp", inputs, {0: operation, 1: 1, 2: float(second.item())})
    tensors = iter(inputs)
    pair = [
        next(tensors) if isinstance(x, Node) else _constant(net, x, len(node.shape))
        for x in node.inputs
    ]
    return net.add("BinaryOp", pair, {0: operation})


def _greater(net: Net, node: Node, inputs: list[str]) -> str:
    """ncnn cannot compare. A difference, clipped to 0..1 and rounded up, is 1 if positive."""
    clipped = net.add("Clip", [_binary(net, node, inputs, "Sub")], {0: 0.0, 1: 1.0})
    return net.add("UnaryOp", [clipped], {0: _UNARY["Ceil"]})


def _at_least(net: Net, node: Node, inputs: list[str]) -> str:
    """A difference, clipped to -1..0 and rounded down, is -1 if negative."""
    clipped = net.add("Clip", [_binary(net, node, inputs, "Sub")], {0: -1.0, 1: 0.0})
    rounded = net.add("UnaryOp", [clipped], {0: _UNARY["Floor"]})
    return net.add("BinaryOp", [rounded], {0: _BINARY["Add"], 1: 1, 2: 1.0})


def _reduction(net: Net, node: Node, inputs: list[str]) -> str:
    axes = [_axis(node, int(axis)) for axis in node.attributes.get("axes") or node.inputs[1]]
    keep = node.attributes.get("keepdims", 1)
    # Setting 5 says that the axes do not count a batch axis, as those of old files did.
    return net.add("Reduction", inputs, {0: _REDUCTIONS[node.kind], 1: 0, 3: axes, 4: keep, 5: 1})


def _softmax(net: Net, node: Node, inputs: list[str]) -> str:
    # ncnn refuses an axis other than 0 without setting 1, which marks a fix in its Softmax.
    return net.add("Softmax", inputs, {0: _axis(node, node.attributes["axis"]), 1: 1})


def _pooling(net: Net, node: Node, inputs: list[str]) -> str:
    height, width = node.attributes["kernel_shape"]
    stride_y, stride_x = node.attributes["strides"]
    top, left, bottom, right = node.attributes.get("pads", (0, 0, 0, 0))
    settings = {
        0: _MAX_POOLING if node.kind == "MaxPool" else _MEAN_POOLING, 1: width, 11: height,
        2: stride_x, 12: stride_y, 3: left, 13: top, 14: right, 15: bottom, 5: _WHOLE_WINDOWS,
    }  # fmt: skip
    return net.add("Pooling", inputs, settings)


def _global_pooling(net: Net, node: Node, inputs: list[str]) -> str:
    kind = _MAX_POOLING if node.kind == "GlobalMaxPool" else _MEAN_POOLING
    return _reshaped(net, net.add("Pooling", inputs, {0: kind, 4: 1}), node.shape)


def _resize(net: Net, node: Node, inputs: list[str]) -> str:
    *_, factor_y, factor_x = map(float, node.inputs[2])
    return net.add("Interp", inputs, {0: 1, 1: factor_y, 2: factor_x})  # 1 is nearest


def _padding(net: Net, node: Node, inputs: list[str]) -> str:
    _, front, top, left, _, back, bottom, right = node.inputs[1].tolist()
    settings = {0: top, 1: bottom, 2: left, 3: right, 7: front, 8: back, 5: float(node.inputs[2])}
    return net.add("Padding", inputs, settings)


def _slice(net: Net, node: Node, inputs: list[str]) -> str:
    [x], shape = inputs, list(node.inputs[0].shape)
    for start, stop, onnx_axis, step in zip(*(a.tolist() for a in node.inputs[1:]), strict=True):
        axis = _axis(node, onnx_axis)
        start, stop, _ = slice(start, stop).indices(shape[axis])
        x = net.add("Crop", [x], {9: [start], 10: [stop], 11: [axis]})
        shape[axis] = node.shape[axis]
        if step > 1:  # Crop has no step, but pooling windows of one value has a stride
            x = _reshaped(net, x, [prod(shape[:axis]), stop - start, prod(shape[axis + 1 :])])
            x = net.add("Pooling", [x], {0: _MAX_POOLING, 1: 1, 2: 1, 12: step, 5: _WHOLE_WINDOWS})
            x = _reshaped(net, x, shape)
    return x


def _permuted(net: Net, x: str, order: Sequence[int]) -> str:
    """ncnn numbers the orders of the axes as they would stand in a dictionary."""
    return net.add("Permute", [x], {0: list(permutations(sorted(order))).index(tuple(order))})


def _transpose(net: Net, node: Node, inputs: list[str]) -> str:
    [x], sides = inputs, node.inputs[0].shape
    order = [axis - 1 for axis in node.attributes["perm"][1:]]
    if len(order) <= _MOST_AXES:
        return _permuted(net, x, order)
    # One axis at a time jumps over those that it must come before, which needs only four axes.
    now = sorted(order)
    for target, axis in enumerate(order):
        if (at := now.index(axis)) > target:
            groups = now[:target], now[target:at], [axis], now[at + 1 :]
            x = _reshaped(net, x, [prod(sides[one] for one in group) for group in groups])
            x = _permuted(net, x, (0, 2, 1, 3))
            now.insert(target, now.pop(at))
    return x


_TRANSLATIONS: dict[str, Callable[[Net, Node, list[str]], str]] = {
    "Input": lambda net, node, _: net.add("Input", [], _sides(node.shape), node.name),
    "Identity": lambda net, node, inputs: net.add("Noop", inputs, name=node.name),
    "Constant": lambda net, node, _: _constant(net, node.inputs[0].reshape(node.shape), 3),
    "Cast": lambda net, node, inputs: inputs[0],
    "Conv": _convolution,
    "Gemm": _inner_product,
    "PRelu": _prelu,
    "Greater": _greater,
    "GreaterOrEqual": _at_least,
    "Softmax": _softmax,
    "MaxPool": _pooling,
    "AveragePool": _pooling,
    "GlobalAveragePool": _global_pooling,
    "GlobalMaxPool": _global_pooling,
    "Resize": _resize,
    "Pad": _padding,
    "Slice": _slice,
    "Transpose": _transpose,
    "Reshape": lambda net, node, inputs: _reshaped(net, inputs[0], node.shape),
    "Flatten": lambda net, node, inputs: _reshaped(net, inputs[0], node.shape),
    "Concat": lambda net, node, x: net.add("Concat", x, {0: _axis(node, node.attributes["axis"])}),
    "SpaceToDepth": lambda net, node, x: net.add(
        "Reorg", x, {0: node.attributes["blocksize"], 1: 1}
    ),
    **dict.fromkeys(_UNARY, lambda net, node, x: net.add("UnaryOp", x, {0: _UNARY[node.kind]})),
    **dict.fromkeys(_ACTIVATIONS, _activation),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduction),
}
