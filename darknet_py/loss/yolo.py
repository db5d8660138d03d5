"""The deltas of a [yolo] head, for a whole mini-batch at once."""

import torch
from torch import Tensor

from darknet_py.cfg.layers import Yolo
from darknet_py.cfg.layers.heads import IouKind
from darknet_py.loss.assignment import AnchorMatcher, Pairs, pair_per_slot
from darknet_py.loss.iou import area, exact_overlap, iou_delta, overlap
from darknet_py.loss.matches import HeadDelta, SlotMatches, focal_factor, mini_batch_totals, rows_at
from darknet_py.media.images import Size
from darknet_py.nn.module import size_of

_CLASS_PRESENT = 0.25  # a slot with no class above this is background whatever it overlaps


class YoloDelta(HeadDelta[Yolo]):
    """Darknet's rule for [yolo]. `delta` below is (B, slots + 1, K), the last slot being spare."""

    class_weights: Tensor

    def __init__(self, layer: Yolo, fused: bool = False) -> None:
        super().__init__(layer, fused)
        self.weight = layer.delta_normalizer
        self.matcher = AnchorMatcher(layer)
        self.register_buffer("class_weights", torch.tensor(layer.class_weights()))
        self._objectness = layer.box_channels
        self._classes = slice(layer.box_channels + 1, None)

    @torch.no_grad()
    def forward(
        self, raw: Tensor, truths: Tensor, size: Size, seen: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        grid, present = size_of(raw), self._present(truths)
        outputs = self.head.activate(self.head.to_slots(raw.float()))
        boxes = self.head.boxes(outputs, grid, size)
        truths = truths * present[..., None]

        best_iou, best_truth = self._best_truths(boxes, truths[..., :4])
        # Darknet means to test the truth's class here, but any class will do.
        fit = best_iou * (outputs[..., self._classes].amax(-1) > _CLASS_PRESENT)
        by_anchor = self.matcher(truths[..., :4], present, grid, size)
        anchored = self._look_up(by_anchor, outputs, boxes, truths)

        def preceded_by(slots: Tensor | None) -> SlotMatches:
            """The anchors' matches, after each of `slots` with the truth it overlaps most."""
            if slots is None:
                return anchored
            both = zip(pair_per_slot(best_truth, slots), by_anchor, strict=True)
            pairs = Pairs(*(torch.cat(parts, 1) for parts in both))
            return self._look_up(pairs, outputs, boxes, truths)

        above_truth_thresh = (
            best_iou > max(self.layer.truth_thresh, 0) if self.layer.truth_thresh < 1 else None
        )
        delta = outputs.new_zeros(len(raw), outputs.shape[1] + 1, outputs.shape[2])
        delta[:, :-1, self._objectness] = self._background(outputs, best_iou, fit)
        self._set_objectness(delta, anchored)
        self._set_classes(
            delta,
            preceded_by(self._taught_a_class(above_truth_thresh, fit)),
            best_iou,
            above_truth_thresh,
        )
        self._add_boxes(delta, preceded_by(above_truth_thresh), grid, size)
        delta = delta[:, :-1]
        cost = self._cost(delta, anchored, seen)
        return self.head.from_slots(delta, raw), cost

    def _background(self, outputs: Tensor, best_iou: Tensor, fit: Tensor) -> Tensor:
        """Each slot's objectness delta before any anchor is assigned."""
        layer, objectness = self.layer, outputs[..., self._objectness]
        ignored = self._smooth_target(fit) if layer.objectness_smooth else objectness
        target = ignored * (fit > layer.ignore_thresh)
        if layer.truth_thresh < 1:
            above_truth_thresh = best_iou**2 if layer.objectness_smooth else 1
            target = torch.where(best_iou > layer.truth_thresh, above_truth_thresh, target)
        return layer.obj_normalizer * (target - objectness)

    def _smooth_target(self, fit: Tensor) -> Tensor:
        """With `objectness_smooth`, the objectness that a slot which fits a truth aims at."""
        return fit

    def _taught_a_class(self, above_truth_thresh: Tensor | None, fit: Tensor) -> Tensor | None:
        """The slots that learn the class of the truth they overlap most, if any can."""
        return above_truth_thresh

    def _set_objectness(self, delta: Tensor, matches: SlotMatches) -> None:
        shortfall = 1 - matches.outputs[..., self._objectness]
        value = self.class_weights[matches.class_id] * self.layer.obj_normalizer * shortfall
        slots = torch.where(
            self._writes_objectness(delta, matches), matches.slot, delta.shape[1] - 1
        )
        delta[..., self._objectness].scatter_(1, slots, value)

    def _writes_objectness(self, delta: Tensor, matches: SlotMatches) -> Tensor:
        if not self.layer.objectness_smooth:
            return matches.wins_slot(delta, "amax")
        # Darknet keeps any delta already there, so a positive that fits badly is background.
        is_unset = delta[..., self._objectness].gather(1, matches.slot) == 0
        return matches.wins_slot(delta, "amin") & is_unset

    def _set_classes(
        self,
        delta: Tensor,
        matches: SlotMatches,
        best_iou: Tensor,
        above_truth_thresh: Tensor | None,
    ) -> None:
        """A slot's first truth sets every class. A later one sets only its own."""
        layer, spare = self.layer, delta.shape[1] - 1
        probabilities, own = matches.outputs[..., self._classes], matches.class_id[..., None]
        p = probabilities.gather(-1, own)
        weight, smoothing = self.class_weights[own], layer.label_smooth_eps / 2
        as_later = weight * (1 - smoothing - p)

        if layer.focal_loss:
            as_first = (-probabilities).scatter_(-1, own, 1 - p) * focal_factor(p)
        else:
            # cls_normalizer does nothing without counters_per_class, though many cfgs set it.
            normalizer = layer.cls_normalizer if layer.counters_per_class else 1
            as_first = (smoothing - probabilities).scatter_(-1, own, as_later * normalizer)
        if layer.objectness_smooth and above_truth_thresh is not None:
            # The pairs made by overlap come first, one per slot, and aim at the squared IoU.
            aim = weight[:, :spare] * (best_iou[..., None] ** 2 - p[:, :spare])
            aim = torch.where(
                above_truth_thresh[..., None], aim, as_first.gather(-1, own)[:, :spare]
            )
            as_first[:, :spare].scatter_(-1, own[:, :spare], aim)

        first = matches.wins_slot(delta, "amin")
        slots = torch.where(first, matches.slot, spare)[..., None].expand_as(as_first)
        delta[..., self._classes].scatter_(1, slots, as_first)
        entries = torch.where(first, spare, matches.target) * delta.shape[2] + self._classes.start
        delta.flatten(1).scatter_(1, entries + matches.class_id, as_later[..., 0])

    def _add_boxes(self, delta: Tensor, matches: SlotMatches, grid: Size, size: Size) -> None:
        weight = self.layer.iou_normalizer * self.class_weights[matches.class_id][..., None]
        step = self._box_step(matches, weight, grid, size)
        if (classes := self._classes_to_average(delta, matches)) is not None:
            # This averages truths of different classes in one slot but sums those of one class.
            step = step / classes.clamp(min=1)[..., None]
        targets = matches.target[..., None].expand_as(step)
        delta[..., : self._objectness].scatter_add_(1, targets, step)

    def _classes_to_average(self, delta: Tensor, matches: SlotMatches) -> Tensor | None:
        if self.layer.iou_thresh >= 1:
            return None
        written = rows_at(delta, matches.slot)
        return (written[..., self._classes] > 0).sum(-1) * (written[..., self._objectness] != 0)

    def _box_step(self, matches: SlotMatches, weight: Tensor, grid: Size, size: Size) -> Tensor:
        if self.layer.iou_loss == "mse":
            return weight * small_box_weight(matches) * self._error(matches, grid, size)
        return self._limited(weight * self._iou_step(matches, grid, size))

    def _error(self, matches: SlotMatches, grid: Size, size: Size) -> Tensor:
        """What the four box outputs lack to give the truth exactly."""
        centre, sides = matches.truth.chunk(2, -1)
        point = centre + self.layer.corner * sides
        offset, ratio = self._encoded(point, sides, matches.slot, grid, size)
        growth = (ratio / 4).sqrt() if self.layer.new_coords else ratio.log()
        return torch.cat([offset, growth], -1) - matches.outputs[..., :4]

    def _iou_step(self, matches: SlotMatches, grid: Size, size: Size) -> Tensor:
        layer = self.layer
        assert layer.iou_loss != "mse"
        if layer.true_gradient:
            return self._true_gradient(matches, layer.iou_loss, grid, size)
        step = iou_delta(matches.predicted, matches.truth, layer.iou_loss)
        if layer.corner:
            step[..., :2] += layer.corner * step[..., 2:]
        # Of the chain rule from a box back to the head's input, Darknet applies only the exp.
        if not layer.new_coords:
            step[..., 2:] *= matches.outputs[..., 2:4].exp()
        return step

    def _true_gradient(self, matches: SlotMatches, kind: IouKind, grid: Size, size: Size) -> Tensor:
        layer, (centre, growth) = self.layer, matches.outputs[..., :4].chunk(2, -1)
        with torch.enable_grad():
            boxes = matches.predicted.clone().requires_grad_()
            fit = exact_overlap(boxes, matches.truth, kind, size)
            [slope] = torch.autograd.grad(fit.sum(), boxes)
        by_centre = torch.stack([slope[..., axis] / grid[axis] for axis in (0, 1)], -1)
        by_sides = (slope[..., 2:] - layer.corner * slope[..., :2]) * matches.predicted[..., 2:]
        if layer.new_coords:
            return torch.cat([by_centre * layer.scale_x_y, by_sides * 2 / growth], -1)
        logistic = (centre + (layer.scale_x_y - 1) / 2) / layer.scale_x_y
        return torch.cat([by_centre * layer.scale_x_y * logistic * (1 - logistic), by_sides], -1)

    def _limited(self, step: Tensor) -> Tensor:
        return step.nan_to_num(0, 0, 0).clamp(-self.layer.max_delta, self.layer.max_delta)

    def _cost(self, delta: Tensor, matches: SlotMatches, seen: Tensor | None) -> Tensor:
        """Only for the log: no delta is the gradient of this."""
        layer = self.layer
        if layer.iou_loss == "mse" or not layer.show_details:
            return _sum_of_squares(delta)
        fit = overlap(
            matches.predicted, matches.truth, "giou" if layer.iou_loss == "giou" else "iou"
        )
        pairs = mini_batch_totals(matches.active.sum(1), seen).clamp(min=1)
        misfit = (torch.where(matches.active, 1 - fit, 0).sum(1) / pairs).sum()
        scores = _sum_of_squares(delta[..., self._objectness :])
        return layer.iou_normalizer * misfit + layer.obj_normalizer * scores


def _sum_of_squares(delta: Tensor) -> Tensor:
    """Of (B, slots, K). Taking each slot's length first spares a copy as large as the head."""
    return torch.linalg.vector_norm(delta, dim=-1).square().sum()


def small_box_weight(matches: SlotMatches) -> Tensor:
    """(B, N, 1): Darknet weighs a small box up to twice as much as one that fills the image."""
    return (2 - area(matches.truth[..., 2:]))[..., None]
