"""Chooses which of a network's tensors are rounded to 8 bits, and to which levels.

Each runtime fuses other patterns of nodes into integer operators, and computes in floats wherever
it finds none of its own. So there is one scheme for each runtime.
"""

from collections.abc import Callable, Mapping
from itertools import takewhile
from math import inf
from typing import NamedTuple

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg import layers
from darknet_py.cfg.layer import IMAGE, Layer
from darknet_py.cfg.layers.weighted import is_depthwise
from darknet_py.cfg.plan import Plan
from darknet_py.graph.int8 import Levels, Quantisation

Range = tuple[float, float]

_THIN = 32  # channels of a depthwise convolution
# These activations give all but 0 for any input below the value, so no levels are spent there.
_FLAT_BELOW = {
    "relu": 0, "relu6": 0, "hard_mish": -2, "hard_swish": -3, "gelu": -4, "mish": -7, "swish": -7,
}  # fmt: skip


class Measured(NamedTuple):
    """A network's values on a user's images, by layer number."""

    outputs: Mapping[int, Range]  # the image's too
    before_activation: Mapping[int, Range]  # of the layers that have one
    means: Mapping[int, Floats]  # (C,) of each output, and of the image


Scheme = Callable[[Plan, Measured], Quantisation]


def for_openvino(plan: Plan, measured: Measured) -> Quantisation:
    """Rounds what the convolutions read. OpenVINO applies an activation to their exact sums."""
    convolutions = _convolutions(plan)
    outputs = _shared_levels(plan, measured, {index - 1 for index in convolutions})
    return Quantisation(convolutions, outputs, measured.means)


def for_onnxruntime(plan: Plan, measured: Measured) -> Quantisation:
    """Rounds every tensor: ONNX Runtime fuses an operator only if its output is rounded too.

    OpenVINO does the rounding before each activation as a step of its own, so there this is up to a
    third slower than its own scheme. Neither levels centred on 0 nor an idle node in between helps.
    """
    convolutions = _convolutions(plan)
    # No convolution reads what a head reads, so that stays exact: boxes need finer steps.
    rounded = {index - 1 for index in convolutions}
    for layer in reversed(plan.layers[min(convolutions, default=0) :]):
        rounded.update(layer.sources if layer.index in rounded else ())
    outputs = _shared_levels(plan, measured, rounded)
    before_activation = {}
    for index, (low, high) in measured.before_activation.items():
        name, levels = getattr(plan.layers[index], "activation", ""), outputs.get(index)
        if levels and index >= min(convolutions) and not _is_done_by_rounding(name, levels):
            before_activation[index] = Levels.over(max(low, _FLAT_BELOW.get(name, low)), high)
    return Quantisation(convolutions, outputs, measured.means, before_activation, all_integers=True)


def for_tensorrt(plan: Plan, measured: Measured) -> Quantisation:
    """Keeps to TensorRT's rules: levels centre on 0, and apply to the convolutions' inputs."""
    int8 = for_openvino(plan, measured)
    # These lose the most accuracy in int8, and do a small share of the work.
    depthwise = [layer.index for layer in plan.layers if is_depthwise(layer)]
    spared = {0, *depthwise, *plan.raw_outputs}
    convolutions = int8.convolutions - spared or int8.convolutions
    signed = {index: levels.signed() for index, levels in int8.outputs.items()}
    own_inputs = {index: signed[index - 1] for index in convolutions}

    # OpenCV 5 stops with an error at a MaxPool that no quantiser follows, as in an SPP block.
    pools = {x.index for x in plan.layers if isinstance(x, layers.Maxpool)} & signed.keys()
    outputs = {index: signed[index] for index in pools if index + 1 not in convolutions}

    # OpenVINO 2026 computes wrongly where it moves a signed quantiser back through a Concat. A Clip
    # to the same range changes no result, and keeps it from doing so.
    joined: set[int] = set()
    for layer in plan.layers:
        moves = isinstance(layer, layers.Route | layers.Reorg3d | layers.Dropout | layers.Empty)
        if moves and (len(layer.sources) > 1 or layer.sources[0] in joined):
            joined.add(layer.index)
    clipped = frozenset(index for index in convolutions if index - 1 in joined)
    return Quantisation(
        convolutions, outputs, measured.means, own_inputs=own_inputs, clipped=clipped
    )


def _convolutions(plan: Plan) -> frozenset[int]:
    """All but those of a mobile network's opening blocks, whose depthwise convolutions are thin.

    With so few channels, int8 is no faster there, and would double the whole network's error.
    """
    convolutions = [x for x in plan.layers if isinstance(x, layers.Convolutional)]
    opening = takewhile(lambda layer: layer.filters <= 2 * _THIN, convolutions)
    thin = [x.index for x in opening if is_depthwise(x) and x.groups <= _THIN]
    later = [x for x in convolutions if x.index > max(thin, default=-2) + 1]
    return frozenset(x.index for x in later or convolutions)


def _is_done_by_rounding(activation: str, levels: Levels) -> bool:
    """Whether it only clips values that lie outside `levels`. The runtime then leaves it out."""
    highest = {"relu": inf, "relu6": 6.001}.get(activation, 0)
    return levels.zero == 0 and 255 * levels.step < highest


def _shared_levels(plan: Plan, measured: Measured, wanted: set[int]) -> dict[int, Levels]:
    """The levels of the `wanted` layers' outputs, and of those that share them.

    A layer that only copies values, such as a route, needs no requantising if its inputs and its
    output have the same levels. So such layers are grouped with their sources.
    """
    groups = {index: {index} for index in range(IMAGE, len(plan.layers))}
    for layer in filter(_only_copies, plan.layers):
        merged = groups[layer.index].union(*(groups[source] for source in layer.sources))
        groups.update(dict.fromkeys(merged, merged))
    levels = {}
    for index in wanted:
        lows, highs = zip(*(measured.outputs[member] for member in groups[index]), strict=True)
        levels.update(dict.fromkeys(groups[index], Levels.over(min(lows), max(highs))))
    return levels


def _only_copies(layer: Layer) -> bool:
    if isinstance(layer, layers.Upsample):
        return layer.stride > 0 and layer.scale == 1
    return isinstance(layer, layers.Route | layers.Maxpool | layers.Dropout | layers.Empty)
