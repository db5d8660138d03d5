"""YOLOv5's assignment and loss. Unlike Darknet's deltas, these are a true gradient."""

import torch
from torch import Tensor

from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS, Yolo
from darknet_py.loss.assignment import Pairs, indices
from darknet_py.loss.iou import exact_overlap
from darknet_py.loss.matches import HeadDelta, cross_entropy, mini_batch_totals
from darknet_py.media.images import Size
from darknet_py.nn.module import size_of


class Yolov5Delta(HeadDelta[Yolo]):
    """`train_rule=yolov5`: the delta is minus the gradient of YOLOv5's loss."""

    def __init__(self, layer: Yolo, images_per_iteration: int) -> None:
        super().__init__(layer)
        # Darknet divides an iteration's deltas by its images; YOLOv5 does not.
        self.weight = layer.delta_normalizer * images_per_iteration

    def forward(
        self, raw: Tensor, truths: Tensor, size: Size, seen: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            leaf = raw.detach().float().requires_grad_()
            loss = self.loss(leaf, truths, size, seen) * len(raw)
            [gradient] = torch.autograd.grad(loss, leaf)
        return -gradient, loss.detach()

    def loss(self, raw: Tensor, truths: Tensor, size: Size, seen: Tensor | None = None) -> Tensor:
        """YOLOv5's loss for this head: the mean of the mini-batches' losses."""
        layer, grid, present = self.layer, size_of(raw), self._present(truths)
        assert layer.iou_loss != "mse"
        outputs = self.head.activate(self.head.to_slots(raw))
        truths = truths * present[..., None]
        pairs = self.assign(truths, present, grid, size)
        matches = self._look_up(pairs, outputs, self.head.boxes(outputs, grid, size), truths)
        pairs_each = matches.active.sum(1)
        mini_batches = len(raw) / mini_batch_totals(torch.ones_like(pairs_each), seen)
        total = mini_batch_totals(pairs_each, seen).clamp(min=1) * mini_batches
        share = matches.active / total[:, None]

        fit = exact_overlap(matches.predicted, matches.truth, layer.iou_loss, size)
        loss = layer.iou_normalizer * (share * (1 - fit)).sum()

        wanted = fit.new_zeros(len(raw), outputs.shape[1] + 1)
        wanted = wanted.scatter_reduce(1, matches.target, fit.detach(), "amax")
        objectness = cross_entropy(outputs[..., OBJECTNESS], wanted[:, :-1]).mean()
        loss = loss + layer.obj_normalizer * size[0] * size[1] / 640**2 * objectness

        if layer.classes > 1:
            is_own = matches.class_id[..., None] == indices(layer.classes, raw)
            wanted = is_own * (1 - layer.label_smooth_eps) + layer.label_smooth_eps / 2
            classes = cross_entropy(matches.outputs[..., FIRST_CLASS:], wanted).mean(-1)
            loss = loss + layer.cls_normalizer * layer.classes / 80 * (share * classes).sum()
        return loss

    def assign(self, truths: Tensor, present: Tensor, grid: Size, size: Size) -> Pairs:
        """Each truth with every anchor of about its size, in its cell and the two nearest."""
        anchors, fits = self.head.anchors, present[..., None]
        cells, steps, inside = [], [], [present]
        for axis in (0, 1):
            ratio = truths[..., 2 + axis, None] * size[axis] / anchors[:, axis]
            fits = fits & (torch.maximum(ratio, 1 / ratio) < self.layer.anchor_ratio)
            place = truths[..., axis] * grid[axis]
            cells.append(place.long().clamp(0, grid[axis] - 1))
            steps.append(1 - 2 * (place - cells[axis] < 0.5))
            beside = cells[axis] + steps[axis]
            inside.append((beside >= 0) & (beside < grid[axis]))
        own = cells[1] * grid[0] + cells[0]
        usable = torch.stack(inside, -1)
        cell = torch.stack([own, own + steps[0], own + steps[1] * grid[0]], -1) * usable
        slot = cell[..., None] * len(anchors) + indices(len(anchors), truths)
        truth = indices(truths.shape[1], truths)[:, None, None].expand_as(slot)
        active = usable[..., None] & fits[:, :, None]
        return Pairs(slot.flatten(1), truth.flatten(1), active.flatten(1))
