"""Pairs of a slot and a truth with their values looked up, and the scatters that settle them.

Darknet walks the truths in order and lets later ones overwrite earlier ones. Here each such rule
is a scatter, and pairs that are not active write to one spare slot after the last.
"""

from typing import Any, Generic, Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from darknet_py.cfg.data_file import read_class_map
from darknet_py.loss import iou
from darknet_py.loss.assignment import Pairs
from darknet_py.media.images import Size
from darknet_py.nn.layers.heads import HeadModule, HeadT
from darknet_py.nn.network import module_for


class SlotMatches(NamedTuple):
    """N pairs of a slot and a truth in each of B images. Every field is (B, N, ...)."""

    slot: Tensor
    target: Tensor  # `slot` where the pair is active, else the spare one
    active: Tensor
    outputs: Tensor
    predicted: Tensor
    truth: Tensor
    class_id: Tensor

    def wins_slot(self, delta: Tensor, rule: Literal["amin", "amax"]) -> Tensor:
        """Whether each pair is the first (amin) or last (amax) active one in its slot."""
        # Floats, because Apple's GPUs cannot reduce 64-bit integers.
        order = torch.arange(self.slot.shape[1], dtype=delta.dtype, device=delta.device)
        order = order.expand_as(self.slot)
        winners = delta.new_zeros(delta.shape[:2])
        winners.scatter_reduce_(1, self.target, order, rule, include_self=False)
        return self.active & (winners.gather(1, self.target) == order)


class HeadDelta(nn.Module, Generic[HeadT]):
    """One head's training rule.

    `forward(raw, truths, size, seen)` gives the delta of `raw`, before `weight`, and the cost that
    Darknet logs. `truths` is (B, T, 5) rows of x, y, w, h, class, padded with zeros; T is at least
    1. `size` is the (width, height) of the network's input. `seen` is (B,): for each image, the
    images trained on by the end of its mini-batch. Images with the same count form a mini-batch,
    and the cost is the sum of the mini-batches' costs. Without it, all are in one.
    """

    weight = 1.0
    class_map: Tensor

    def __init__(self, layer: HeadT, fused: bool = False) -> None:
        """If `fused`, a GPU compares the slots with the truths in one compiled kernel."""
        super().__init__()
        layer.check_anchors()
        self.layer = layer
        self._best_truths = _fused_best_truths if fused else iou.best_truths
        self.head = cast(HeadModule[Any], module_for(layer))
        self.register_buffer("class_map", torch.tensor(read_class_map(layer)))

    def _present(self, truths: Tensor) -> Tensor:
        """(B, T): which rows are real truths, not padding."""
        return (truths[..., 0] != 0) & (truths[..., 4] >= 0) & (truths[..., 4] < self.layer.classes)

    def _look_up(self, pairs: Pairs, outputs: Tensor, boxes: Tensor, truths: Tensor) -> SlotMatches:
        truth = rows_at(truths, pairs.truth)
        return SlotMatches(
            slot=pairs.slot,
            target=torch.where(pairs.active, pairs.slot, outputs.shape[1]),
            active=pairs.active,
            outputs=rows_at(outputs, pairs.slot),
            predicted=rows_at(boxes, pairs.slot),
            truth=truth[..., :4],
            class_id=self.class_map[truth[..., 4].long()],
        )

    def _encoded(
        self, points: Tensor, sides: Tensor, slot: Tensor, grid: Size, size: Size
    ) -> tuple[Tensor, Tensor]:
        """`points` measured from the corners of the slots' cells, and `sides` in anchors."""
        count, units = len(self.head.anchors), self.head.anchor_units(grid, size)
        cell, (x, y), (w, h) = slot // count, points.unbind(-1), sides.unbind(-1)
        offset = torch.stack([x * grid[0] - cell % grid[0], y * grid[1] - cell // grid[0]], -1)
        return offset, torch.stack([w * units[0], h * units[1]], -1) / self.head.anchors[
            slot % count
        ]


def _fused_best_truths(boxes: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    from darknet_py.loss import fused_iou  # it needs Triton, which only CUDA's torch brings

    return fused_iou.best_truths(boxes, truths)


def mini_batch_totals(per_image: Tensor, seen: Tensor | None) -> Tensor:
    """For each image, the total of the (B,) values over its mini-batch."""
    if seen is None:
        return per_image.sum().expand_as(per_image)
    return (per_image * (seen[:, None] == seen)).sum(1)


def rows_at(table: Tensor, index: Tensor) -> Tensor:
    """From (B, S, K), the (B, N, K) rows at (B, N) positions."""
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[2]))


def cross_entropy(p: Tensor, wanted: Tensor) -> Tensor:
    """On probabilities, since with `new_coords` the cfg's convolution has applied the logistic."""
    return -(wanted * (p + 1e-20).log() + (1 - wanted) * (1 - p + 1e-20).log())


def focal_factor(p: Tensor) -> Tensor:
    """What `focal_loss` multiplies the class deltas by, given the true class's probability."""
    return 0.5 * (1 - p) * (1 - p - 2 * p * (p + 1e-15).log())
