"""A whole network's training rule: from its outputs and the truths to their deltas."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from darknet_py.cfg import layers
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.loss.aligned import AlignedHead, aligned_deltas
from darknet_py.loss.gaussian import GaussianDelta
from darknet_py.loss.matches import HeadDelta
from darknet_py.loss.mining import hardest_only
from darknet_py.loss.region import RegionDelta
from darknet_py.loss.yolo import YoloDelta
from darknet_py.loss.yolov5 import Yolov5Delta
from darknet_py.media.images import Size
from darknet_py.nn.layers.pointwise import Softmax

_HEAD_DELTAS: dict[type[layers.Head], Callable[[Any, bool], HeadDelta[Any]]] = {
    layers.Yolo: YoloDelta,
    layers.GaussianYolo: GaussianDelta,
    layers.Region: RegionDelta,
}


class Deltas(NamedTuple):
    """What a rule makes of a network's outputs."""

    deltas: list[Tensor]  # negative gradients of the outputs, summed over the images
    cost: Tensor  # what Darknet logs. It adds up the layers' deltas but averages their costs


def head_delta(
    head: layers.Head, images_per_iteration: int = 1, fused: bool = False
) -> HeadDelta[Any]:
    if isinstance(head, layers.Yolo) and head.train_rule == "yolov5":
        return Yolov5Delta(head, images_per_iteration)
    if isinstance(head, layers.Yolo) and head.train_rule == "aligned":
        return AlignedHead(head)
    return _HEAD_DELTAS[type(head)](head, fused)


class DetectorRule(nn.Module):
    """The rules of all of a detector's heads. `HeadDelta` describes the arguments."""

    def __init__(self, plan: Plan, fused: bool = False) -> None:
        super().__init__()
        self.sources = plan.raw_outputs
        self._rules = [
            head_delta(head, plan.net.images_per_iteration, fused) for head in plan.heads
        ]
        self.heads = nn.ModuleList(self._rules)
        self._hard_examples = plan.net.ohem

    def forward(
        self, outputs: Sequence[Tensor], truths: Tensor, size: Size, seen: Tensor | None = None
    ) -> Deltas:
        raws = dict(zip(self._rules, outputs, strict=True))
        aligned = {rule: raw for rule, raw in raws.items() if isinstance(rule, AlignedHead)}
        shared = aligned_deltas(aligned, truths, size) if aligned else {}
        deltas, costs = [], []
        for rule, raw in raws.items():
            delta, cost = shared[rule] if rule in shared else rule(raw, truths, size, seen)
            deltas.append(delta if rule.weight == 1 else delta * rule.weight)
            costs.append(cost)
        if self._hard_examples:
            deltas = hardest_only(deltas, [x.layer for x in self._rules], self._hard_examples)
        return Deltas(deltas, torch.stack(costs).mean())


class ClassifierRule(nn.Module):
    """The rule of a network that ends in [softmax], [cost] or both. Truths are (B, classes)."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        body = list(plan.layers)
        self._cost = body.pop() if isinstance(body[-1], layers.Cost) else None
        last = body[-1] if body else None
        self.softmax = Softmax(last) if isinstance(last, layers.Softmax) else None
        if not self._cost and (not self.softmax or self.softmax.layer.noloss):
            cause = "to train, a classifier must end in [softmax] or [cost]"
            raise DarknetError(cause, plan.layers[-1].section.place)
        self.sources = [len(body) - (2 if self.softmax else 1)]

    @torch.no_grad()
    def forward(
        self, outputs: Sequence[Tensor], truths: Tensor, size: Size, seen: Tensor | None = None
    ) -> Deltas:
        [raw] = outputs
        predicted = (self.softmax(raw) if self.softmax else raw.float()).flatten(1)
        error = truths - predicted
        # Both pass their delta straight through the softmax, so a [cost] after it doubles the rate.
        delta, costs = torch.zeros_like(error), []
        if self.softmax:
            counts = not self.softmax.layer.noloss
            delta += counts * error
            # Darknet does not weigh this by the target, so label smoothing inflates it.
            log_loss = -predicted.clamp(min=torch.finfo(predicted.dtype).tiny).log()
            costs.append(counts * (log_loss * (truths != 0)).sum())
        if isinstance(self._cost, layers.Cost):
            step = error.clamp(-1, 1) if self._cost.type == "smooth" else error
            delta += self._cost.scale * step
            costs.append((step * (2 * error - step)).sum())
        return Deltas([delta.view(raw.shape)], torch.stack(costs).mean())


def training_rule(plan: Plan, fused: bool = False) -> DetectorRule | ClassifierRule:
    """The plan's rule. Its `sources` are the numbers of the layers whose outputs it takes."""
    return DetectorRule(plan, fused) if plan.heads else ClassifierRule(plan)
