"""`train_rule=aligned`, against the same rule written as loops."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from darknet_py import DarknetError
from darknet_py.loss.iou import exact_overlap, overlap
from darknet_py.loss.rules import DetectorRule
from tests.support import DEVICES, plan_of

SIZE, GRIDS = (96, 64), [(12, 8), (6, 4)]
ALIGNED = "train_rule=aligned iou_loss=ciou iou_normalizer=2 cls_normalizer=.5"


def rule_of(keys="scale_x_y=2 new_coords=1", last=ALIGNED):
    head = f"[yolo] classes=3 num=4 anchors=8,9,20,14,30,40,60,45 counters_per_class=4,2,1 {keys}"
    return DetectorRule(
        plan_of(
            f"[net] width=96 height=64 channels=3 [conv] filters=16 stride=8 {head} mask=0,1 "
            f"{ALIGNED} [route] layers=0 [conv] filters=16 stride=2 {head} mask=2,3 {last}"
        )
    )


def inputs(seed):
    torch.manual_seed(seed)
    raws = [torch.rand(2, 16, height, width) * 0.9 + 0.05 for width, height in GRIDS]
    truths = torch.rand(2, 12, 5) * torch.tensor([1, 1, 0.5, 0.5, 3]) + 0.001
    truths[..., 4] = truths[..., 4].floor().clamp(max=2)
    truths[1, 4:] = 0
    return raws, truths


def loss_by_loops(rule, raws, truths, reach):
    rows = torch.cat([x.head.rows(raw, SIZE) for x, raw in zip(rule.heads, raws, strict=True)], 1)
    cells = [(x, y, w, h) for w, h in GRIDS for y, x, _ in np.ndindex(h, w, 2)]
    loss = 0
    for slots, own in zip(rows, truths, strict=True):
        own, owners = own[own[:, 0] > 0], {}
        for number, truth in enumerate(own):
            iou = overlap(slots[:, :4].detach(), truth[:4]).tolist()
            near = [
                (iou[slot] ** 6 * slots[slot, 4].item() ** 0.5, iou[slot], slot)
                for slot, (x, y, width, height) in enumerate(cells)
                if max(abs(truth[0] * width - x - 0.5), abs(truth[1] * height - y - 0.5)) <= reach
            ]
            for alignment, fit, slot in sorted(near)[-10:]:
                owners[slot] = max(owners.get(slot, (0,)), (fit, alignment, number))
        wanted, weights = torch.zeros(len(slots)), torch.ones(len(slots))
        for slot, (fit, alignment, number) in owners.items():
            fits, alignments, _ = zip(*(x for x in owners.values() if x[2] == number), strict=True)
            if fit:
                wanted[slot] = alignment / max(alignments) * max(fits)
                weights[slot] = 2 ** own[number, 4]
                misfit = 1 - exact_overlap(slots[slot, :4], own[number, :4], "ciou", SIZE)
                label = F.one_hot(own[number, 4].long(), 3).float()
                named = F.binary_cross_entropy(slots[slot, 5:], label, reduction="sum")
                loss += (wanted[slot] * weights[slot]).item() * (2 * misfit + named / 2)
        loss += F.binary_cross_entropy(slots[:, 4], wanted, weights, reduction="sum")
    return loss


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("seed", "scale", "new_coords"), [(0, 2, 1), (1, 2, 1), (2, 1.2, 0)])
def test_the_deltas_are_minus_the_gradient_of_the_rule(seed, scale, new_coords, device):
    rule, (raws, truths) = rule_of(f"scale_x_y={scale} new_coords={new_coords}"), inputs(seed)
    loss = loss_by_loops(rule, [x.requires_grad_() for x in raws], truths, scale / 2)
    deltas, cost = rule.to(device)([x.to(device) for x in raws], truths.to(device), SIZE)
    assert 2 * cost.item() == pytest.approx(loss.item(), rel=1e-4)
    for delta, gradient in zip(deltas, torch.autograd.grad(loss, raws), strict=True):
        torch.testing.assert_close(-delta.cpu(), gradient, rtol=1e-3, atol=1e-4)


def test_a_box_with_two_classes_learns_both():
    truths = torch.tensor([[[0.4, 0.6, 0.3, 0.4, 0], [0.4, 0.6, 0.3, 0.4, 2]]] * 2)
    deltas, _ = rule_of()(inputs(0)[0], truths, SIZE)
    classes = torch.cat([x.movedim(1, -1).reshape(-1, 8) for x in deltas])[:, 5:]
    assert classes[classes.any(1)].sign().unique(dim=0).tolist() == [[1, -1, 1]]


def test_a_box_goes_to_the_heads_that_can_name_it_as_in_a_merged_model():
    raws, truths = inputs(0)[0], torch.tensor([[[0.4, 0.6, 0.3, 0.4, 1]]] * 2)

    def pull_on_boxes():
        deltas, _ = rule_of()(raws, truths, SIZE)
        return [x.unflatten(1, (2, 8))[:, :, :4].abs().sum() for x in deltas]

    fine, coarse = pull_on_boxes()
    assert coarse > fine / 2
    raws[1][:, 6::8] = torch.tensor(-30.0).sigmoid()
    fine, coarse = pull_on_boxes()
    assert coarse < fine / 100


def test_an_image_without_boxes_only_lowers_objectness():
    for delta in rule_of()(inputs(0)[0], torch.zeros(2, 1, 5), SIZE).deltas:
        assert (delta[:, 4::8] < 0).all() and delta.count_nonzero() == delta[:, 4::8].numel()


def test_a_head_with_darknets_rule_keeps_it_beside_them():
    raws, truths = inputs(0)
    rule = rule_of(last="")
    expected, _ = rule.heads[1](raws[1], truths, SIZE)
    assert torch.equal(rule(raws, truths, SIZE).deltas[1], expected)


def test_it_never_reads_a_value_on_the_host():
    raws, truths = inputs(0)
    assert rule_of().to("meta")([x.to("meta") for x in raws], truths.to("meta"), SIZE).cost.is_meta


def test_it_needs_an_iou_loss():
    with pytest.raises(DarknetError, match="train_rule needs iou_loss"):
        rule_of(last="train_rule=aligned")
