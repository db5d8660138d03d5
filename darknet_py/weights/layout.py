"""Where each layer lies in a weights file, and what a file's size says about it.

The format stores no shapes, so the size is the only evidence that a file belongs to a cfg.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from darknet_py.cfg.layer import ArrayShapes, Layer, value_count
from darknet_py.cfg.layers.weighted import BATCH_NORM_ARRAYS, Convolutional
from darknet_py.cfg.layers.yolov1 import Detection
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.errors import DarknetError
from darknet_py.files.paths import bundled_cfg
from darknet_py.weights.official import BACKBONES, OFFICIAL_FILES, backbone_layers


def stored_arrays(layer: Layer) -> ArrayShapes:
    """The arrays that are read for `layer`. Darknet does not step over those that a key skips."""
    if layer.dontload:
        return {}
    skipped = BATCH_NORM_ARRAYS if layer.dontloadscales else ()
    return {name: shape for name, shape in layer.arrays.items() if name not in skipped}


def layer_ends(plan: Plan) -> list[int]:
    """Where each layer's arrays end, in bytes after the header."""
    return list(accumulate(4 * value_count(stored_arrays(layer)) for layer in plan.layers))


def filters_per_class(plan: Plan) -> dict[int, int]:
    """For the convolution before each head, by its index: how many filters a class adds to it."""
    heads = [head for head in plan.heads if not isinstance(head, Detection)]
    return {
        head.index - 1: len(head.own_anchors)
        for head in heads
        if isinstance(plan.layers[head.index - 1], Convolutional)
    }


def other_class_count(plan: Plan, size: int, seen: int) -> int | None:
    """The class count, other than the cfg's, with which the network would fill `size` bytes."""
    ends = layer_ends(plan)
    bytes_per_class = sum(
        4 * value_count(stored_arrays(plan.layers[index])) // plan.shapes[index].channels * filters
        for index, filters in filters_per_class(plan).items()
    )
    # One size can fit both a backbone, which ends on a layer, and a whole network with other
    # classes. The header decides: a backbone's count of images seen is 0.
    if not bytes_per_class or size == ends[-1] or (size in ends and not seen):
        return None
    extra_classes, remainder = divmod(size - ends[-1], bytes_per_class)
    classes = plan.classes + extra_classes
    return classes if not remainder and classes > 0 else None


def ends_on_a_layer(plan: Plan, size: int) -> bool:
    ends = layer_ends(plan)
    if size > ends[-1]:
        stored = [layer for layer in plan.layers if layer.arrays]
        return bool(stored) and stored[-1].dontload  # the usual way to drop a file's last layer
    return size in ends and (size > 0 or ends[-1] == 0)


def size_error(plan: Plan, size: int, seen: int, path: Path) -> DarknetError:
    """Why `size` bytes after the header do not fit the network."""
    if layer := _layer_sized_by_overrides(plan):
        cause = f"does not fit a {plan.net.width}x{plan.net.height} input"
        why = f"the [{layer.section.name}] at {layer.section.place} has weights for each position"
        return DarknetError(f"{cause}: {why}; use the size that it was trained with", path)
    ends = layer_ends(plan)
    is_backbone = not seen or ".conv." in path.name
    if size > ends[-1]:
        left_over = f"{size - ends[-1]:,} bytes are left over"
        cause = f"{left_over} after the last layer of {plan.path}; it was made for another cfg"
        if is_backbone:
            cause = (
                f"this backbone is longer than the whole of {plan.path} ({left_over}), so it "
                "belongs to another network"
            )
    else:
        layer = next(layer for layer, end in zip(plan.layers, ends, strict=True) if end > size)
        cause = (
            f"ends inside layer {layer.index} ({layer.section.place}); "
            "it is cut short or was made for another cfg"
        )
    return DarknetError(f"{cause}\n  {_backbone_advice(plan)}" if is_backbone else cause, path)


def _layer_sized_by_overrides(plan: Plan) -> Layer | None:
    """The first layer whose arrays are changed by a size that was set from outside the cfg."""
    others = [x for x in plan.overrides if not x.startswith(("net.width=", "net.height="))]
    if len(others) < len(plan.overrides):
        with suppress(DarknetError):  # the cfg's own size may not work
            own = replace(plan, overrides=()).with_keys(others)
            pairs = zip(plan.layers, own.layers, strict=True)
            return next((layer for layer, other in pairs if layer.arrays != other.arrays), None)
    return None


def _backbone_advice(plan: Plan) -> str:
    for name in dict.fromkeys(BACKBONES.values()):
        model, count = OFFICIAL_FILES[name].model, backbone_layers(name)
        theirs = [layer.arrays for layer in load_plan(bundled_cfg(model)).layers[:count]]
        if [layer.arrays for layer in plan.layers[:count]] == theirs:
            return f"The backbone for this cfg is {name}: darknet-py download {name}"
    return "Train without one, or cut one from this network's own weights with darknet-py partial"
