"""Orders what can be removed, so that what matters least for the time it takes goes first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.cfg.layers import Convolutional
from darknet_py.cfg.layers.weighted import is_depthwise
from darknet_py.cfg.plan import Plan
from darknet_py.pruning.cutting import Cut, Mask
from darknet_py.pruning.importance import Importance
from darknet_py.pruning.structure import FIXED, Block, Channels, Ids

_LANES = 8  # floats in an AVX2 register. Tensor cores, too, want widths that are multiples of it


class Costs(NamedTuple):
    """Roughly what else takes a device's time, in the operations that it could do meanwhile."""

    per_value: float  # that a layer writes to memory
    per_layer: float  # to start it


CPU_COSTS, GPU_COSTS = Costs(40, 1e6), Costs(200, 2e8)


@dataclass(frozen=True)
class Removals:
    """All that a network can lose, as steps in the order in which to take them."""

    bundles: dict[int, Ids]  # of each layer's channels
    steps: list[Ids | Block]
    work: NDArray[np.float64]  # the estimate of what is left after 0, 1, 2 and more steps

    def cut(self, count: int) -> Cut:
        """The first `count` steps."""
        taken = self.steps[:count]
        gone = [bundle for step in taken if not isinstance(step, Block) for bundle in step]
        kept = {index: ~np.isin(own, gone) for index, own in self.bundles.items()}
        return Cut(kept, [step for step in taken if isinstance(step, Block)])


class _Step(NamedTuple):
    """One removal, and what it does."""

    removed: Ids | Block
    importance: float
    narrowing: Ids  # the channels that each layer's output loses
    dropping: Mask  # the layers that go


def order_removals(
    plan: Plan, channels: Channels, importance: Importance, costs: Costs
) -> Removals:
    bundle_of = channels.balanced(importance.channels)
    bundles = {index: bundle_of[own] for index, own in channels.ids.items()}
    totals = np.bincount(bundle_of, importance.channels, channels.count).astype(float)
    queues = [*_narrowing_queues(plan, bundles, totals), *_block_queues(plan, importance)]

    estimate = _WorkEstimate(plan, costs)
    widths = np.array([shape.channels for shape in plan.shapes])
    is_left = np.ones(len(widths), bool)
    steps, work = [], [estimate(widths, is_left)]
    while queues := [queue for queue in queues if queue]:
        _, losses, narrowing, dropping = zip(*(queue[0] for queue in queues), strict=True)
        after = estimate(widths - np.array(narrowing), is_left & ~np.array(dropping))
        saved = work[-1] - after
        # Channels inside a block that has gone save nothing.
        if not (useful := np.flatnonzero(saved >= 1)).size:
            break
        best = useful[np.argmin(np.array(losses)[useful] / saved[useful])]
        step = queues[best].pop(0)
        widths, is_left = widths - step.narrowing, is_left & ~step.dropping
        steps.append(step.removed)
        work.append(after[best])
    return Removals(bundles, steps, np.array(work))


def _narrowing_queues(
    plan: Plan, bundles: dict[int, Ids], importance: NDArray[np.float64]
) -> Iterator[list[_Step]]:
    """A queue for each set of bundles that run through the same layers, the least important first.

    Each step leaves whole registers of channels, and the last register stays.
    """
    count = len(importance)
    uses = np.stack([np.bincount(bundles[x.index], minlength=count) for x in plan.layers], axis=1)
    alike: dict[bytes, list[int]] = {}
    for bundle in np.argsort(importance, kind="stable"):
        if bundle != FIXED and uses[bundle].any():
            alike.setdefault(uses[bundle].tobytes(), []).append(bundle)
    no_layer = np.zeros(len(plan.layers), bool)
    for members in alike.values():
        own = uses[members[0]]
        size = _LANES // np.gcd.reduce([_LANES, *own])
        ends = range((len(members) - 1) % size + 1, len(members), size)
        parts = np.split(np.array(members), ends)[:-1]
        yield [_Step(part, importance[part].sum(), len(part) * own, no_layer) for part in parts]


def _block_queues(plan: Plan, importance: Importance) -> Iterator[list[_Step]]:
    numbers = np.arange(len(plan.layers))
    for block, loss in importance.blocks.items():
        yield [_Step(block, loss, np.zeros_like(numbers), np.isin(numbers, block.layers))]


class _WorkEstimate:
    """The work for one image. It only orders the steps: a stopwatch decides how many are taken."""

    def __init__(self, plan: Plan, costs: Costs) -> None:
        self._image_channels, self._per_layer = plan.net.channels, costs.per_layer
        cells = np.array([shape.height * shape.width for shape in plan.shapes])
        self._per_output = cells * float(costs.per_value)
        self._per_pair = np.zeros(len(cells))  # of an input channel and an output channel
        for layer in plan.layers:
            per_output = layer.flops / plan.shapes[layer.index].channels
            if isinstance(layer, Convolutional) and not is_depthwise(layer):
                self._per_pair[layer.index] = per_output / layer.previous.channels
            else:
                self._per_output[layer.index] += per_output

    def __call__(self, widths: Ids, is_left: Mask) -> NDArray[np.float64]:
        """Both are (..., layers): each output's channels, and whether the layer is still there."""
        inputs = np.insert(widths[..., :-1], 0, self._image_channels, axis=-1)
        work = widths * (inputs * self._per_pair + self._per_output) + self._per_layer
        return np.sum(work * is_left, axis=-1)
