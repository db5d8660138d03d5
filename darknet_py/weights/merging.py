"""Joins two detectors into one stock cfg, in which the layers that they share run only once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.cfg.class_names import matching_classes, some_names
from darknet_py.cfg.comparison import meaning
from darknet_py.cfg.layer import IMAGE, Layer
from darknet_py.cfg.layers import Convolutional, Head, Yolo
from darknet_py.cfg.plan import parse_plan
from darknet_py.cfg.size_note import SIZE_KEYS
from darknet_py.errors import DarknetError
from darknet_py.weights.format import LayerArrays, Weights
from darknet_py.weights.model import Model, nms_keys
from darknet_py.weights.transfer import with_classes

# Every head must have all the classes. Those of the other model get a kernel of 0 and this bias,
# which is a probability of 1e-13.
SILENT_BIAS = -30.0

_REFERENCES = ("layers", "from_", "share_index")  # the keys that hold other layers' numbers
# These keys of a head are about its earlier classes or layers, and no box depends on them.
_OUTDATED_KEYS = ("counters_per_class", "map", "embedding_layer")
_REMEDY = "train the second from the first, with init -model MODEL -freeze"


def merge_models(
    first: Model[Weights], second: Model[Weights], path: Path
) -> tuple[Model[Weights], int]:
    """One model that finds the boxes of both, and the number of layers that the two share.

    The first model's classes come first. `path` is that of the new cfg.
    """
    _require_mergeable(first, second)
    names = [*first.names, *second.names]
    merged = _MergedNetwork(first, len(names))
    merged.append(first, 0, {})
    if not (shared := shared_layers(first, second)):
        cause = f"it shares no layer with {first.weights.path}; {_REMEDY}"
        raise DarknetError(cause, second.weights.path)
    merged.append(second, len(first.names), shared)
    # Their opening comments may hold a licence.
    titles = [x.plan.lines[: (x.plan.net.section.place.line or 1) - 1] for x in (first, second)]
    comments = dict.fromkeys(line for title in titles for line in title if line.strip())
    plan = parse_plan([*comments, *merged.lines], path)
    images = first.weights.trained_on | second.weights.trained_on
    weights = Weights(path, 0, merged.arrays, (), None, trained_on=images)
    return Model(plan, weights, names), len(shared)


def shared_layers(first: Model[Weights], second: Model[Weights]) -> dict[int, int]:
    """For each layer of `second` that computes just what one of `first` does, that one's number."""
    readers: dict[tuple[int, ...], list[Layer]] = {}
    for layer in _before_outputs(first):
        readers.setdefault(layer.sources, []).append(layer)
    shared = {IMAGE: IMAGE}
    for layer in _before_outputs(second):
        named = references(layer).values()
        if not shared.keys() >= {*layer.sources, *(x for own in named for x in own)}:
            continue
        arrays = second.weights.layers.get(layer.index, {})
        candidates = readers.get(tuple(shared[x] for x in layer.sources), [])
        for other in candidates:
            theirs = first.weights.layers.get(other.index, {})
            own_keys = meaning(layer) | references(layer, shared)
            is_alike = own_keys == meaning(other) | references(other)
            if is_alike and all(np.array_equal(x, theirs[name]) for name, x in arrays.items()):
                shared[layer.index] = other.index
                candidates.remove(other)  # two routes may be alike, and each has its own readers
                break
    del shared[IMAGE]
    return shared


def require_yolo_outputs(model: Model[Weights]) -> None:
    """Raise unless every head is a [yolo] after a convolution that can take more classes."""
    model.plan.require_detector()
    model.weights.require(model.plan)
    for head in model.plan.heads:
        output = model.plan.layers[head.index - 1]
        if type(head) is not Yolo:
            cause = f"only [yolo] heads can be merged, not [{head.section.name}]"
            raise DarknetError(cause, head.section.place)
        is_plain = type(output) is Convolutional and output.groups == 1
        readers = [x for x in model.plan.layers if {output.index, head.index} & {*x.sources}]
        if not is_plain or output.arrays.keys() != {"bias", "kernel"} or readers != [head]:
            cause = "to be merged, a head needs a convolution of its own, without batch norm"
            raise DarknetError(cause, output.section.place)


class _MergedNetwork:
    """The lines and the arrays of the merged model, as it is put together."""

    def __init__(self, first: Model[Weights], classes: int) -> None:
        self.lines: list[str] = []
        self.arrays: dict[int, LayerArrays] = {}
        self._count, self._classes, self._nms = 0, classes, nms_keys(first.plan)
        net = first.plan.net.section
        self._write(net.name, {name: entry.value for name, entry in net.entries.items()})

    def append(self, model: Model[Weights], first_class: int, shared: Mapping[int, int]) -> None:
        """Add the model's layers, except for the `shared` ones, which are there already."""
        places = {IMAGE: IMAGE, **shared}  # the number of each of its layers in the merged cfg
        heads = {head.index - 1: head for head in model.plan.heads}
        numbers = {number: first_class + number for number in range(model.plan.classes)}
        for layer in (x for x in model.plan.layers if x.index not in shared):
            reads_previous = "layers" not in references(layer)  # all but a route do
            if reads_previous and places[layer.index - 1] != self._count - 1:
                self._add_layer("route", {"layers": places[layer.index - 1]}, {})
            keys: dict[str, Any] = {name: x.value for name, x in layer.section.entries.items()}
            for name, sources in references(layer, places).items():
                keys[name.rstrip("_")] = ",".join(map(str, sources))
            keys.pop("stopbackward", None)
            arrays = model.weights.layers.get(layer.index, {})
            if head := heads.get(layer.index):
                wider = replace(head, classes=self._classes)
                arrays = with_classes(arrays, wider, numbers, SILENT_BIAS)
                keys["filters"] = len(arrays["bias"])
            elif isinstance(layer, Head):
                keys = {name: x for name, x in keys.items() if name not in _OUTDATED_KEYS}
                # The last head decides the NMS, and the first model's boxes must not change.
                keys |= {name: x for name, x in self._nms.items() if x != getattr(layer, name)}
                keys["classes"] = self._classes
            places[layer.index] = self._count
            self._add_layer(layer.section.name, keys, arrays)

    def _add_layer(self, section: str, keys: Mapping[str, object], arrays: LayerArrays) -> None:
        self._write(section, keys)
        self.arrays[self._count] = arrays
        self._count += 1

    def _write(self, section: str, keys: Mapping[str, object]) -> None:
        self.lines += ["", f"[{section}]", *(f"{name}={value}" for name, value in keys.items())]


def _require_mergeable(first: Model[Weights], second: Model[Weights]) -> None:
    for model in (first, second):
        require_yolo_outputs(model)
        if not model.has_names:
            cause = "its classes have no names; put NAME.names beside NAME.cfg and NAME.weights"
            raise DarknetError(cause, model.weights.path)
    other, where = first.weights.path, second.weights.path
    for name in ("channels", *SIZE_KEYS):
        theirs, ours = (int(getattr(model.plan.net, name)) for model in (first, second))
        if theirs != ours:
            cause = f"it has {name}={ours}, but {other} has {name}={theirs}; {_REMEDY}"
            raise DarknetError(cause, where)
    if both := matching_classes(second.names, first.names):
        twice = some_names([second.names[number] for number in both])
        cause = f"{other} finds {twice} too; train the second model only on the new classes"
        raise DarknetError(cause, where)


def _before_outputs(model: Model[Weights]) -> list[Layer]:
    """All but the heads and the convolutions that feed them."""
    outputs = {head.index - back for head in model.plan.heads for back in (0, 1)}
    return [layer for layer in model.plan.layers if layer.index not in outputs]


def references(layer: Layer, places: Mapping[int, int] | None = None) -> dict[str, list[int]]:
    """The layers that its keys name, under the numbers that `places` gives them."""
    found = {name: getattr(layer, name, None) for name in _REFERENCES}
    return {
        name: [places[x] if places else x for x in (own if isinstance(own, tuple) else [own])]
        for name, own in found.items()
        if own is not None
    }
