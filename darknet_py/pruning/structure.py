"""What can be removed from a network: channels, of which some are tied together, and blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.cfg import layers
from darknet_py.cfg.layer import IMAGE, Layer
from darknet_py.cfg.layers.weighted import is_depthwise
from darknet_py.cfg.plan import Plan

Ids = NDArray[np.intp]

FIXED = 0  # the id of all channels that must stay

# In these, an output channel depends only on the input channel of the same number.
_CHANNELWISE = (
    layers.Maxpool, layers.LocalAvgpool, layers.Avgpool, layers.Upsample, layers.Dropout,
    layers.Activate, layers.Empty, layers.Batchnorm,
)  # fmt: skip
_JOINS = (layers.Route, layers.Shortcut, layers.Sam, layers.ScaleChannels)


@dataclass(frozen=True)
class Channels:
    """An id for each channel of each layer's output. Channels with one id can only go together.

    A channel keeps its id through pools and routes, and shares it with those that it is added to
    or multiplied by.
    """

    ids: dict[int, Ids]  # by layer number, and for IMAGE
    count: int  # all ids are below this
    # The (groups, width) ids of outputs that are read in groups, which must stay equally wide.
    splits: tuple[Ids, ...]

    def balanced(self, importance: NDArray[np.float64]) -> Ids:
        """For each id, the id of its bundle. Removing whole bundles keeps groups equally wide.

        The least important channels of a split's groups form one bundle, the next ones another.
        """
        ties, birth = _Ties(self.count), np.zeros(self.count, np.intp)
        for index in sorted(self.ids, reverse=True):
            birth[self.ids[index]] = index
        for groups in self.splits:
            bundles = ties.resolved()
            totals = np.bincount(bundles, importance, self.count)
            # Channels from the same layers are paired, so that widths can change in even steps.
            own = bundles[groups]
            order = np.lexsort((own, totals[own], birth[own], own == FIXED))
            first, *others = np.take_along_axis(own, order, axis=1)
            for other in others:
                ties.tie(first, other)
        return ties.resolved()


class Block(NamedTuple):
    """The layers of a residual branch, with the shortcut that adds it to the branch's input."""

    first: int
    shortcut: int

    @property
    def layers(self) -> range:
        return range(self.first, self.shortcut + 1)


def trace_channels(plan: Plan) -> Channels:
    ties = _Ties(1 + sum(shape.channels for shape in plan.shapes))
    ids, splits, unused = {IMAGE: np.full(plan.net.channels, FIXED)}, [], FIXED + 1
    opaque = {layer.index for layer in opaque_layers(plan)}
    for layer, (width, _, _) in zip(plan.layers, plan.shapes, strict=True):
        inputs = [ids[source] for source in layer.sources]
        if layer.index in opaque or isinstance(layer, layers.Head):
            for own in inputs:
                ties.tie(own, np.full(len(own), FIXED))
            output = np.full(width, FIXED)
        elif is_depthwise(layer):
            output = inputs[0].repeat(width // len(inputs[0]))
        elif isinstance(layer, layers.Convolutional):
            output, unused = np.arange(unused, unused + width), unused + width
            splits += [x.reshape(layer.groups, -1) for x in (inputs[0], output)]
        elif isinstance(layer, layers.Route):
            grouped = [x.reshape(layer.groups, -1) for x in inputs]
            output = np.concatenate([x[layer.group_id] for x in grouped])
            splits += grouped
        elif isinstance(layer, layers.ScaleChannels) and layer.scale_wh:
            output = inputs[1]
            ties.tie(inputs[0], [FIXED])
        else:
            output = inputs[0]
            for other in inputs[1:]:
                ties.tie(output, other)
        ids[layer.index] = output
    roots = ties.resolved()
    splits = [roots[groups] for groups in splits if len(groups) > 1]
    return Channels({index: roots[own] for index, own in ids.items()}, unused, tuple(splits))


def opaque_layers(plan: Plan) -> list[Layer]:
    """Those, other than heads, whose inputs and outputs cannot be narrowed."""
    sharing = {
        index
        for layer in plan.layers
        if isinstance(layer, layers.Convolutional) and layer.share_index is not None
        for index in (layer.index, layer.share_index)
    }
    return [
        layer
        for layer in plan.layers
        if type(layer) not in (layers.Convolutional, *_CHANNELWISE, *_JOINS, layers.Yolo)
        or layer.index in sharing
        or getattr(layer, "maxpool_depth", False)
        or getattr(layer, "activation", "").startswith("normalize_channels")
    ]


def mixing_convolutions(plan: Plan) -> list[layers.Convolutional]:
    """Those that read removable channels and make new ones. A removal is felt only by these."""
    opaque = {layer.index for layer in opaque_layers(plan)}
    return [
        layer
        for layer in plan.layers[1:]
        if isinstance(layer, layers.Convolutional)
        and not (is_depthwise(layer) or layer.index in opaque)
    ]


def residual_blocks(plan: Plan) -> list[Block]:
    """Those that only add something to their input, and that no other layer looks into."""
    unsuitable = {layer.index for layer in (*opaque_layers(plan), *plan.heads)}
    last_reader = {source: layer.index for layer in plan.layers for source in layer.sources}
    blocks = []
    for layer in plan.layers:
        if not isinstance(layer, layers.Shortcut) or len(layer.from_) > 1:
            continue
        block = Block(layer.from_[0] + 1, layer.index)
        branch = block.layers[:-1]
        is_plain_sum = layer.activation == "linear" and not layer.arrays
        is_closed = all(last_reader.get(x, x) <= layer.index for x in branch)
        has_same_shape = plan.shapes[block.first - 1] == plan.shapes[layer.index]
        is_free = bool(branch) and unsuitable.isdisjoint(branch)
        if is_free and is_plain_sum and is_closed and has_same_shape:
            blocks.append(block)
            unsuitable.update(block.layers)  # so that no two blocks overlap
    return blocks


class _Ties:
    """Sets of ids that grow by being joined. Each set goes by its lowest id, so FIXED spreads."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def tie(self, some: Iterable[int], others: Iterable[int]) -> None:
        """Pair by pair. As in Darknet's shortcut, the rest of the longer one takes no part."""
        for pair in zip(some, others, strict=False):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def resolved(self) -> Ids:
        return np.array([self._root(x) for x in range(len(self._parents))])

    def _root(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member
