"""Removes channels and blocks from a model: from its cfg's own lines, and from its arrays."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from darknet_py.cfg.layer import IMAGE, Layer
from darknet_py.cfg.layers import Convolutional, Shortcut
from darknet_py.cfg.layers.weighted import is_depthwise
from darknet_py.cfg.plan import Plan, parse_plan
from darknet_py.cfg.sections import Section, apply_override, parse_sections, rewritten
from darknet_py.errors import without_warnings
from darknet_py.pruning.structure import Block
from darknet_py.weights.format import LayerArrays, Weights
from darknet_py.weights.merging import references
from darknet_py.weights.model import Model

Mask = NDArray[np.bool_]

_NUMBER_COMMENT = re.compile(r"# layer (\d+)")  # as in the cfgs that we write


@dataclass(frozen=True)
class Cut:
    """What stays of a network, and what goes."""

    kept: dict[int, Mask]  # of each layer's output channels, and of IMAGE's
    blocks: Sequence[Block] = ()  # those to remove

    def places(self) -> dict[int, int]:
        """The new number of each layer that stays."""
        gone = {index for block in self.blocks for index in block.layers}
        staying = [index for index in sorted(self.kept) if index not in gone]
        return {index: place for place, index in enumerate(staying, IMAGE)}


def cut_model(model: Model[Weights], cut: Cut) -> Model[Weights]:
    """The smaller model. The values that stay are unchanged."""
    plan, places = model.plan, cut.places()
    arrays = {
        places[index]: _narrowed_arrays(plan.layers[index], own, cut)
        for index, own in model.weights.layers.items()
        if index in places
    }
    with without_warnings():  # they were given for the whole cfg
        plan = _without_blocks(_narrowed_plan(plan, cut), cut)
    return Model(plan, replace(model.weights, seen=0, layers=arrays), model.names)


def _narrowed_arrays(layer: Layer, arrays: LayerArrays, cut: Cut) -> LayerArrays:
    inputs, outputs = cut.kept[layer.sources[0]], cut.kept[layer.index]
    if inputs.all() and outputs.all():
        return arrays
    if isinstance(layer, Shortcut):
        is_per_channel = layer.weights_type == "per_channel"
        return {name: x[:, outputs] for name, x in arrays.items()} if is_per_channel else arrays
    narrowed = {name: x[outputs] for name, x in arrays.items()}
    if isinstance(layer, Convolutional) and not is_depthwise(layer):
        kernels = np.split(narrowed["kernel"], layer.groups)
        groups = zip(kernels, np.split(inputs, layer.groups), strict=True)
        narrowed["kernel"] = np.concatenate([kernel[:, own] for kernel, own in groups])
    return narrowed


def _narrowed_plan(plan: Plan, cut: Cut) -> Plan:
    keys = []
    for layer in plan.layers:
        if isinstance(layer, Convolutional) and not cut.kept[layer.index].all():
            keys.append(f"{layer.index}.filters={cut.kept[layer.index].sum()}")
            if is_depthwise(layer):
                keys.append(f"{layer.index}.groups={cut.kept[layer.index - 1].sum()}")
    return parse_plan(plan.with_keys(keys).text().splitlines(), plan.path)


def _without_blocks(plan: Plan, cut: Cut) -> Plan:
    if not cut.blocks:
        return plan
    places = cut.places()
    # What read a block's sum now reads the block's input: the last layer before it that stays.
    targets = list(accumulate((places.get(x.index, IMAGE) for x in plan.layers), max))
    sections = parse_sections(plan.lines, plan.path)
    ends = [_last_line(section) for section in sections]  # [net] is the first
    for layer in (x for x in plan.layers if x.index in places):
        for key in _renumbered_references(layer, targets):
            apply_override(sections, key)
    lines = rewritten(plan.lines, sections).splitlines()
    for block in sorted(cut.blocks, reverse=True):
        del lines[ends[block.first] : ends[block.shortcut + 1]]
    return parse_plan((_renumbered_comment(line, places) for line in lines), plan.path)


def _renumbered_references(layer: Layer, targets: Sequence[int]) -> Iterable[str]:
    """Overrides for the keys that name other layers. A relative number stays relative."""
    for field, sources in references(layer).items():
        name = field.rstrip("_")
        written = [word for word in layer.section.entries[name].value.split(",") if word]
        numbers = (
            targets[source] - targets[layer.index] * word.startswith("-")
            for source, word in zip(sources, written, strict=True)
        )
        yield f"{layer.index}.{name}={','.join(map(str, numbers))}"


def _renumbered_comment(line: str, places: dict[int, int]) -> str:
    match = _NUMBER_COMMENT.fullmatch(line)
    return f"# layer {places.get(int(match[1]), match[1])}" if match else line


def _last_line(section: Section) -> int:
    places = [x.place for x in (*section.entries.values(), *section.stray_lines)]
    return max(place.line or 0 for place in (section.place, *places))
