"""The losses that, unlike Darknet's deltas, have a gradient."""

import math

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from darknet_py import DarknetError, DarknetLoss, Network
from darknet_py.loss.iou import exact_overlap
from darknet_py.loss.rules import head_delta
from darknet_py.train.rates import learning_rate
from tests.support import floats, plan_of

SIZE = (96, 64)


def rule_of(keys, images=1):
    cfg = "[net] width=96 height=64 channels=3 [conv] filters=16 stride=16 [yolo] classes=3 num=2"
    return head_delta(plan_of(f"{cfg} anchors=10,12,50,40 scale_x_y=2 {keys}").heads[0], images)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("iou", 0.2), ("giou", 0.2 - 2 / 12), ("diou", 0.2 - 2 / 25), ("ciou", None)],
)
def test_each_measure_on_known_boxes(kind, expected):
    mismatch = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    expected = expected or 0.2 - 2 / 25 - mismatch**2 / (0.8 + mismatch)
    first, second = torch.tensor([1.0, 1, 2, 2]), torch.tensor([2.0, 2, 4, 2])
    assert exact_overlap(first, second, kind, (1, 1)).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("new_coords", [0, 1])
@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou"])
def test_true_gradient_is_autograds_from_the_raw_tensor(kind, new_coords):
    rule = rule_of(f"iou_loss={kind} true_gradient=1 iou_normalizer=2 new_coords={new_coords}")
    raw = torch.rand(1, 16, 4, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    truth = torch.tensor([0.4, 0.6, 0.5, 0.6, 1])
    box = rule.head.rows(raw, SIZE)[0, (2 * 6 + 2) * 2 + 1, :4]
    [expected] = torch.autograd.grad(2 * exact_overlap(box, truth[:4], kind, SIZE), raw)
    delta, _ = rule(raw, truth[None, None], SIZE)
    assert expected.any()
    assert torch.allclose(delta[:, 8:12], expected[:, 8:12], atol=1e-6)


def looped_yolov5_loss(logits, truths):
    slots = logits.view(len(logits), 2, 8, 4, 6)
    wanted, boxes, classes = torch.zeros(len(logits), 2, 4, 6), [], []
    for image, own in enumerate(truths.tolist()):
        for x, y, w, h, class_id in (row for row in own if row[0]):
            i, j = int(x * 6), int(y * 4)
            cells = [
                (i, j),
                (i + (1 if x * 6 % 1 >= 0.5 else -1), j),
                (i, j + (1 if y * 4 % 1 >= 0.5 else -1)),
            ]
            for anchor, (aw, ah) in enumerate([(10, 12), (50, 40)]):
                if max(96 * w / aw, aw / 96 / w, 64 * h / ah, ah / 64 / h) >= 4:
                    continue
                for column, row in ((a, b) for a, b in cells if 0 <= a < 6 and 0 <= b < 4):
                    t = slots[image, anchor, :, row, column]
                    s = 2 * t[:4].sigmoid()
                    box = [
                        (column + s[0] - 0.5) / 6,
                        (row + s[1] - 0.5) / 4,
                        s[2] ** 2 * aw / 96,
                        s[3] ** 2 * ah / 64,
                    ]
                    fit = exact_overlap(torch.stack(box), torch.tensor([x, y, w, h]), "giou", SIZE)
                    boxes.append(1 - fit)
                    place = image, anchor, row, column
                    wanted[place] = max(wanted[place], fit.detach())
                    classes.append(
                        F.binary_cross_entropy_with_logits(t[5:], torch.eye(3)[int(class_id)])
                    )
    objectness = F.binary_cross_entropy_with_logits(slots[:, :, 4], wanted) * 4 * 96 * 64 / 640**2
    return (
        0.05 * torch.stack(boxes).mean() + objectness + 0.5 * 3 / 80 * torch.stack(classes).mean()
    )


@pytest.mark.parametrize("seed", range(3))
def test_yolov5s_loss_and_gradient_equal_a_plain_loop(seed):
    keys = "train_rule=yolov5 new_coords=1 iou_loss=giou iou_normalizer=.05 obj_normalizer=4"
    rule, generator = rule_of(f"{keys} cls_normalizer=.5", images=64), torch.manual_seed(seed)
    logits = torch.randn(2, 16, 4, 6, generator=generator, requires_grad=True)
    truths = torch.rand(2, 9, 5, generator=generator) * torch.tensor([1, 1, 0.6, 0.6, 3])
    truths[..., 4], truths[1, 5:] = truths[..., 4].floor(), 0
    expected, raw = 2 * looped_yolov5_loss(logits, truths), logits.sigmoid()
    delta, cost = rule(raw, truths, SIZE)
    assert (cost.item(), rule.weight) == (pytest.approx(expected.item(), rel=1e-5), 64)
    got, wanted = (
        torch.autograd.grad(raw, logits, -delta)[0],
        torch.autograd.grad(expected, logits)[0],
    )
    assert torch.allclose(got, wanted, atol=1e-7)


def test_a_loop_of_ones_own_with_the_loss_object_trains_as_darknet_does(project):
    network = Network.from_cfg("net.cfg", "start.weights").train()
    criterion, net = DarknetLoss(network), network.plan.net
    images = torch.from_numpy(
        cv2.dnn.blobFromImages([cv2.imread("image.png")] * 2, 1 / 255, swapRB=True)
    )
    labels = [np.loadtxt("image.txt")] * 2
    groups = [
        {"params": [x], "weight_decay": net.decay * (x.ndim == 4)} for x in network.parameters()
    ]
    sgd, losses = torch.optim.SGD(groups, momentum=net.momentum), []
    for iteration in range(1, 13):
        sgd.zero_grad()
        for _ in range(2):
            losses.append(criterion(network(images), labels, images))
            (losses[-1] / 2).backward()
        for group in sgd.param_groups:
            group["lr"] = learning_rate(net, iteration)
        sgd.step()
    network.save_weights("own.weights")
    got, expected, start = map(floats, ("own.weights", "expected.weights", "start.weights"))
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected - start)
    logged = (project / "expected.log").read_text().split()[1]
    assert losses[0].item() == pytest.approx(float(logged.strip(",")), rel=1e-4)
    assert criterion(network(images), [[], []], images).isfinite()
    with pytest.raises(DarknetError, match="a label is a class below 3"):
        criterion(network(images), [[[7, 0.5, 0.5, 0.1, 0.1]]] * 2, images)
