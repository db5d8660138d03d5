"""The deltas of a [yolo] head, for a whole mini-batch at once.

Darknet walks the truths in order and lets later ones overwrite earlier ones. Here each such rule
is a scatter, and pairs that are not active write to one spare slot after the last.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from darknet_py.cfg.data_file import read_class_map
from darknet_py.cfg.yolo import FIRST_CLASS, OBJECTNESS, Yolo
from darknet_py.loss.assignment import AnchorMatcher, Pairs, pairs_by_overlap
from darknet_py.loss.box_delta import iou_delta
from darknet_py.loss.overlap import area, best_truths, overlap
from darknet_py.nn.yolo import YoloHead, size_of

_CLASS_PRESENT = 0.25  # a slot with no class above this is background whatever it overlaps


class _Matches(NamedTuple):
    """`Pairs` with their values looked up; each is (B, N, ...)."""

    slot: Tensor
    target: Tensor  # `slot` where the pair is active, else the spare one
    active: Tensor
    outputs: Tensor
    predicted: Tensor
    truth: Tensor
    class_id: Tensor
    class_weight: Tensor


class YoloDelta(nn.Module):
    class_weights: Tensor
    class_map: Tensor

    def __init__(self, layer: Yolo) -> None:
        super().__init__()
        layer.check_anchors()
        self.layer = layer
        self.head = YoloHead(layer)
        self.matcher = AnchorMatcher(layer)
        self.register_buffer("class_weights", torch.tensor(layer.class_weights()))
        self.register_buffer("class_map", torch.tensor(read_class_map(layer)))

    @torch.no_grad()
    def forward(self, raw: Tensor, truths: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The delta of `raw`, before `delta_normalizer`, and the cost that Darknet logs.

        `truths` is (B, T, 5) rows of x, y, w, h, class, padded with zeros; T is at least 1.
        `size` is the (width, height) of the network's input.
        """
        layer, grid = self.layer, size_of(raw)
        outputs = self.head.activate(self.head.to_slots(raw.float()))
        boxes = self.head.boxes(outputs, grid, size)
        present = (truths[..., 0] != 0) & (truths[..., 4] >= 0) & (truths[..., 4] < layer.classes)
        truths = truths * present[..., None]

        best_iou, best_truth = best_truths(boxes, truths[..., :4])
        pairs = self.matcher(truths[..., :4], present, grid, size)
        anchored = everything = self._look_up(pairs, outputs, boxes, truths)
        if layer.truth_thresh < 1:
            overlapping = pairs_by_overlap(best_iou, best_truth, layer.truth_thresh)
            pairs = Pairs(*(torch.cat(both, 1) for both in zip(overlapping, pairs, strict=True)))
            everything = self._look_up(pairs, outputs, boxes, truths)

        delta = outputs.new_zeros(len(raw), outputs.shape[1] + 1, outputs.shape[2])
        delta[:, :-1, OBJECTNESS] = self._background(outputs, best_iou)
        self._set_objectness(delta, anchored)
        self._set_classes(delta, everything, best_iou)
        self._add_boxes(delta, everything, grid, size)
        delta = delta[:, :-1]
        return self.head.from_slots(delta, raw), self._cost(delta, anchored)

    def _look_up(self, pairs: Pairs, outputs: Tensor, boxes: Tensor, truths: Tensor) -> _Matches:
        truth = _rows(truths, pairs.truth)
        class_id = self.class_map[truth[..., 4].long()]
        return _Matches(
            slot=pairs.slot,
            target=torch.where(pairs.active, pairs.slot, outputs.shape[1]),
            active=pairs.active,
            outputs=_rows(outputs, pairs.slot),
            predicted=_rows(boxes, pairs.slot),
            truth=truth[..., :4],
            class_id=class_id,
            class_weight=self.class_weights[class_id],
        )

    def _background(self, outputs: Tensor, best_iou: Tensor) -> Tensor:
        """Each slot's objectness delta before any anchor is assigned."""
        layer, objectness = self.layer, outputs[..., OBJECTNESS]
        # Darknet means to test the truth's class here, but any class will do.
        fit = best_iou * (outputs[..., FIRST_CLASS:].amax(-1) > _CLASS_PRESENT)
        target = (fit if layer.objectness_smooth else objectness) * (fit > layer.ignore_thresh)
        if layer.truth_thresh < 1:
            sure = best_iou**2 if layer.objectness_smooth else 1
            target = torch.where(best_iou > layer.truth_thresh, sure, target)
        return layer.obj_normalizer * (target - objectness)

    def _set_objectness(self, delta: Tensor, matches: _Matches) -> None:
        layer, column = self.layer, delta[..., OBJECTNESS]
        if layer.objectness_smooth:
            # Darknet keeps any delta already there, so a positive that fits badly is background.
            writes = _wins_slot(matches, delta, "amin") & (column.gather(1, matches.slot) == 0)
        else:
            writes = _wins_slot(matches, delta, "amax")
        value = matches.class_weight * layer.obj_normalizer * (1 - matches.outputs[..., OBJECTNESS])
        column.scatter_(1, torch.where(writes, matches.slot, delta.shape[1] - 1), value)

    def _set_classes(self, delta: Tensor, matches: _Matches, best_iou: Tensor) -> None:
        """A slot's first truth sets every class. A later one sets only its own."""
        layer, spare = self.layer, delta.shape[1] - 1
        probabilities, own = matches.outputs[..., FIRST_CLASS:], matches.class_id[..., None]
        p = probabilities.gather(-1, own)
        weight, smoothing = matches.class_weight[..., None], layer.label_smooth_eps / 2
        as_later = weight * (1 - smoothing - p)

        if layer.focal_loss:
            focus = 0.5 * (1 - p) * (1 - p - 2 * p * (p + 1e-15).log())
            as_first = (-probabilities).scatter_(-1, own, 1 - p) * focus
        else:
            # cls_normalizer does nothing without counters_per_class, though many cfgs set it.
            normalizer = layer.cls_normalizer if layer.counters_per_class else 1
            as_first = (smoothing - probabilities).scatter_(-1, own, as_later * normalizer)
        if layer.objectness_smooth and layer.truth_thresh < 1:
            # The pairs made by overlap come first, one per slot, and aim at the squared IoU.
            aim = weight[:, :spare] * (best_iou[..., None] ** 2 - p[:, :spare])
            as_first[:, :spare].scatter_(-1, own[:, :spare], aim)

        first = _wins_slot(matches, delta, "amin")
        slots = torch.where(first, matches.slot, spare)[..., None].expand_as(as_first)
        delta[..., FIRST_CLASS:].scatter_(1, slots, as_first)
        entries = torch.where(first, spare, matches.target) * delta.shape[2] + FIRST_CLASS
        delta.flatten(1).scatter_(1, entries + matches.class_id, as_later[..., 0])

    def _add_boxes(
        self, delta: Tensor, matches: _Matches, grid: tuple[int, int], size: tuple[int, int]
    ) -> None:
        layer = self.layer
        weight = layer.iou_normalizer * matches.class_weight[..., None]
        if layer.iou_loss == "mse":
            error = self._mse_target(matches, grid, size) - matches.outputs[..., :4]
            step = weight * (2 - area(matches.truth[..., 2:]))[..., None] * error
        else:
            # Of the chain rule from a box back to the head's input, Darknet applies only the exp.
            step = iou_delta(matches.predicted, matches.truth, layer.iou_loss)
            if not layer.new_coords:
                step[..., 2:] *= matches.outputs[..., 2:4].exp()
            step = (step * weight).nan_to_num(0, 0, 0).clamp(-layer.max_delta, layer.max_delta)

        if layer.iou_thresh < 1:
            # This averages truths of different classes in one slot but sums those of one class.
            written = _rows(delta, matches.slot)
            classes = (written[..., FIRST_CLASS:] > 0).sum(-1) * (written[..., OBJECTNESS] != 0)
            step = step / classes.clamp(min=1)[..., None]
        delta[..., :4].scatter_add_(1, matches.target[..., None].expand_as(step), step)

    def _mse_target(
        self, matches: _Matches, grid: tuple[int, int], size: tuple[int, int]
    ) -> Tensor:
        count = len(self.layer.mask)
        cell, anchor = matches.slot // count, self.head.anchors[matches.slot % count]
        x, y, w, h = matches.truth.unbind(-1)
        centre = torch.stack([x * grid[0] - cell % grid[0], y * grid[1] - cell // grid[0]], -1)
        ratio = torch.stack([w * size[0], h * size[1]], -1) / anchor
        return torch.cat([centre, (ratio / 4).sqrt() if self.layer.new_coords else ratio.log()], -1)

    def _cost(self, delta: Tensor, matches: _Matches) -> Tensor:
        """Only for the log: no delta is the gradient of this."""
        layer = self.layer
        if layer.iou_loss == "mse" or not layer.show_details:
            return delta.square().sum()
        fit = overlap(
            matches.predicted, matches.truth, "giou" if layer.iou_loss == "giou" else "iou"
        )
        misfit = torch.where(matches.active, 1 - fit, 0).sum() / matches.active.sum().clamp(min=1)
        scores = delta[..., OBJECTNESS:].square().sum()
        return layer.iou_normalizer * misfit + layer.obj_normalizer * scores


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """From (B, S, K), the (B, N, K) rows at (B, N) positions."""
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[2]))


def _wins_slot(matches: _Matches, delta: Tensor, rule: Literal["amin", "amax"]) -> Tensor:
    """Whether each pair is the first (amin) or last (amax) active one in its slot."""
    # Floats, because Apple's GPUs cannot reduce 64-bit integers.
    order = torch.arange(matches.slot.shape[1], dtype=delta.dtype, device=delta.device)
    order = order.expand_as(matches.slot)
    winners = delta.new_zeros(delta.shape[:2])
    winners.scatter_reduce_(1, matches.target, order, rule, include_self=False)
    return matches.active & (winners.gather(1, matches.target) == order)
