"""`train_rule=aligned`: a truth trains the slots that already predict it best, in any head.

This is task-aligned assignment (Feng et al., "TOOD", arXiv 2108.07755) for heads with anchors and
objectness. Objectness learns how well a box fits, so NMS keeps the best of its neighbours.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS, Yolo
from darknet_py.loss.assignment import Pairs, indices
from darknet_py.loss.iou import exact_overlap, overlap
from darknet_py.loss.matches import HeadDelta, SlotMatches, cross_entropy, rows_at
from darknet_py.media.images import Size
from darknet_py.nn.module import size_of

_SLOTS_PER_TRUTH = 10
_IOU_POWER, _OBJECTNESS_POWER = 6, 0.5  # in a slot's alignment with a truth
_LEAST_ALIGNMENT = 1e-30
_SILENCED = 1e-6  # in a merged model, a head scores the other model's classes far below this


class AlignedHead(HeadDelta[Yolo]):
    """One head's part in `aligned_deltas`. Values of pairs are (B, N), in the order of truths."""

    class_weights: Tensor

    def __init__(self, layer: Yolo) -> None:
        super().__init__(layer)
        self.weight = layer.delta_normalizer
        self.register_buffer("class_weights", torch.tensor(layer.class_weights()))

    def candidates(self, raw: Tensor, truths: Tensor, size: Size) -> tuple[Tensor, SlotMatches]:
        """The (B, slots) objectness, and each truth with the slots that can reach its centre."""
        grid, present = size_of(raw), self._present(truths)
        truths = truths * present[..., None]
        cells, reaches = [], []
        for axis in (0, 1):  # the two cells whose middles are nearest
            place = truths[..., axis, None] * grid[axis] - 0.5
            cell = place.floor().long() + indices(2, truths)
            is_near = (place - cell).abs() <= self.layer.scale_x_y / 2
            reaches.append(is_near & (cell >= 0) & (cell < grid[axis]))
            cells.append(cell.clamp(0, grid[axis] - 1))
        cell = cells[1][..., None] * grid[0] + cells[0][..., None, :]
        slot = cell[..., None] * len(self.head.anchors) + indices(len(self.head.anchors), truths)
        usable = reaches[1][..., None] & reaches[0][..., None, :] & present[..., None, None]
        truth = indices(truths.shape[1], truths)[:, None, None, None]
        fields = (x.expand_as(slot).flatten(1) for x in (slot, truth, usable[..., None]))
        outputs = self.head.activate(self.head.to_slots(raw))
        boxes = self.head.boxes(outputs, grid, size)
        return outputs[..., OBJECTNESS], self._look_up(Pairs(*fields), outputs, boxes, truths)

    def loss(self, objectness: Tensor, matches: SlotMatches, quality: Tensor, size: Size) -> Tensor:
        """Summed over the images. `quality` is each pair's target, and 0 if it is not assigned."""
        layer, spare = self.layer, objectness.shape[1]
        assert layer.iou_loss != "mse"
        slot = torch.where(quality > 0, matches.slot, spare)
        weight = self.class_weights[matches.class_id]

        def per_slot(values: Tensor, others: float) -> Tensor:
            table = values.new_full((len(values), spare + 1), others)
            return table.scatter_reduce(1, slot, values, "amax", include_self=False)[:, :-1]

        found = per_slot(weight, 1) * cross_entropy(objectness, per_slot(quality, 0))
        misfit = 1 - exact_overlap(matches.predicted, matches.truth, layer.iou_loss, size)
        # One box that is labelled with two classes is two truths, which share their slots.
        labels = quality.new_zeros(len(slot), spare + 1, layer.classes)
        labels.flatten(1).scatter_(1, slot * layer.classes + matches.class_id, 1)
        wanted = rows_at(labels, slot) * (1 - layer.label_smooth_eps) + layer.label_smooth_eps / 2
        named = cross_entropy(matches.outputs[..., FIRST_CLASS:], wanted).sum(-1)
        each = layer.iou_normalizer * misfit + layer.cls_normalizer * named
        return layer.obj_normalizer * found.sum() + (quality * weight * each).sum()


def aligned_deltas(
    heads: Mapping[AlignedHead, Tensor], truths: Tensor, size: Size
) -> dict[HeadDelta[Any], tuple[Tensor, Tensor]]:
    """From each head's raw output: its delta, which is minus its loss's gradient, and that loss."""
    with torch.enable_grad():
        leaves = [raw.detach().float().requires_grad_() for raw in heads.values()]
        found = [x.candidates(raw, truths, size) for x, raw in zip(heads, leaves, strict=True)]
        qualities = _assign(found, truths.shape[1])
        losses = [x.loss(*y, z, size) for x, y, z in zip(heads, found, qualities, strict=True)]
        gradients = torch.autograd.grad(losses, leaves)
    return {x: (-y, z.detach()) for x, y, z in zip(heads, gradients, losses, strict=True)}


@torch.no_grad()
def _assign(found: Sequence[tuple[Tensor, SlotMatches]], truths: int) -> list[Tensor]:
    """The `quality` of each head's pairs. A truth's best slot aims at the best IoU that it has."""
    slots, by_head = 0, []
    for objectness, x in found:
        iou = overlap(x.predicted, x.truth)
        alignment = iou**_IOU_POWER * x.outputs[..., OBJECTNESS] ** _OBJECTNESS_POWER
        own_class = x.outputs.gather(-1, FIRST_CLASS + x.class_id[..., None])[..., 0]
        alignment *= (own_class / _SILENCED).clamp(max=1)
        fields = x.slot + slots, iou, (alignment + _LEAST_ALIGNMENT) * x.active
        by_head.append([field.unflatten(1, (truths, -1)) for field in fields])
        slots += objectness.shape[1]
    slot, iou, alignment = (torch.cat(x, -1) for x in zip(*by_head, strict=True))  # (B, T, slots)

    least = alignment.topk(min(_SLOTS_PER_TRUTH, alignment.shape[-1])).values[..., -1:]
    iou = iou * (alignment >= least.clamp(min=_LEAST_ALIGNMENT / 2))
    # A slot that several truths want goes to the one that it fits best.
    best = iou.new_zeros(len(iou), slots).scatter_reduce(1, slot.flatten(1), iou.flatten(1), "amax")
    iou = iou * (iou == best.gather(1, slot.flatten(1)).view_as(iou))
    alignment = alignment * (iou > 0)
    most = alignment.amax(-1, keepdim=True).clamp(min=_LEAST_ALIGNMENT)
    quality = alignment / most * iou.amax(-1, keepdim=True)
    return [x.flatten(1) for x in quality.split([own[0].shape[-1] for own in by_head], -1)]
