"""Darknet's GPU-only ways of training, and ours, against computations of their own."""

import copy
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Detector, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.loss.adversarial import attack
from darknet_py.train.ema import MovingAverage
from darknet_py.train.schedule import Schedule
from tests.support import DEVICES, EVERYTHING, floats
from tests.train.steps import CFG, CPU, DECAY, META, RATE, batch_of, history, iterate, step_of

TRAIN = "detector train net.data net.cfg"
V5 = ["yolo.train_rule=yolov5", "yolo.iou_loss=giou"]


@pytest.mark.parametrize("loss_scale", [1, 8])
def test_adam_follows_darknets_formula_on_the_summed_deltas(loss_scale):
    trained = step_of("net.adam=1", "net.eps=.5", f"net.loss_scale={loss_scale}")
    bias, m, v = trained.network.layers[0].norm.weight, 0, 0
    for t in (1, 2, 3):
        trained.compute_gradients(t, batch_of())
        u = -4 * (loss_scale * bias.grad + DECAY * bias.data)
        m, v = 0.9 * m + 0.1 * u, 0.999 * v + 0.001 * u**2
        step, before = (
            RATE / loss_scale * m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 0.5),
            bias.data.clone(),
        )
        trained.update(t, RATE)
        assert torch.allclose(bias.data - before, step, atol=2e-7)


def test_nesterovs_first_step_looks_one_momentum_ahead():
    plain, ahead = (history(*keys)[1][19]["bias"] for keys in ((), ["net.nesterov=1"]))
    assert torch.allclose(ahead, (1 + load_plan(CFG).net.momentum) * plain)


def test_darknets_average_starts_halfway_and_takes_over_1000_from_the_end():
    network = Network(load_plan(CFG, ["net.ema_alpha=.75", "net.max_batches=2008"]))
    average, bias, seen = MovingAverage(network), network.layers[19].conv.bias.data, {}
    for t in range(1002, 1010):
        bias.fill_(t)
        average.update(t - 1, t)
        seen[t] = bias[0].item()
    expected = 1004
    for t in (1005, 1006, 1007):
        expected = 0.75 * expected + 0.25 * t
    assert seen == {**{t: t for t in seen}, 1008: pytest.approx(expected)}


def test_yolov5s_average_is_the_result_while_last_stays_live(darknet, project):
    Path("net.data").write_text(Path("net.data").read_text() + "\nsaveweights=1")
    darknet(f"{TRAIN} start.weights -set net.ema_alpha=.9999 -set net.ema_kind=yolov5")
    expected = floats("backup/net_1.weights")
    for t in range(2, 13):
        inertia = 0.9999 * (1 - math.exp(-t / 2000))
        expected = inertia * expected + (1 - inertia) * floats(f"backup/net_{t}.weights")
    final, last = (floats(f"backup/net_{tag}.weights") for tag in ("final", "last"))
    assert np.abs(final - expected).max() < 0.05 * np.abs(last - expected).max()


def test_dynamic_minibatch_fills_four_fifths_of_the_largest_shapes_memory():
    keys = [
        "net.width=416",
        "net.height=416",
        "net.batch=64",
        "net.subdivisions=8",
        "yolo.random=1",
    ]
    schedule = Schedule(load_plan(CFG, [*keys, "net.dynamic_minibatch=1"]), 0, None)
    assert [schedule.mini_batch_at((side, side), 8) for side in (608, 576, 416, 320)] == [
        8,
        8,
        13,
        22,
    ]
    # Where a fifth less would gain nothing, Darknet takes all that fits.
    at_512 = Schedule(schedule.plan.with_keys(["net.width=512", "net.height=512"]), 0, None)
    assert [at_512.mini_batch_at((side, side), 8) for side in (608, 640, 672)] == [11, 10, 9]
    assert Schedule(load_plan(CFG, keys), 0, None).mini_batch_at((320, 320), 8) == 8


def test_the_adversarial_step_lowers_objectness_and_touches_nothing_else(testdata, tiny_weights):
    network = Network.from_cfg("cfg/yolov4-tiny.cfg", tiny_weights).train()
    photographs = [cv2.imread(str(x)) for x in sorted(testdata.glob("datasets/coco74/*/*.jpg"))[:2]]
    images = torch.from_numpy(cv2.dnn.blobFromImages(photographs, 1 / 255, (256, 256), swapRB=True))
    before = copy.deepcopy(network.state_dict())
    attacked = attack(network, images, 0.001, CPU)
    assert all(x.training for x in network.modules())
    assert all(x.grad is None for x in network.parameters())
    assert all(map(torch.equal, before.values(), network.state_dict().values()))

    def objectness(x):
        return sum(raw[:, 4::85].sigmoid().sum() for raw in network.eval()(x))

    assert objectness(attacked) < objectness(images)
    assert 0 <= attacked.min() <= attacked.max() <= 1


def test_the_adversarial_step_grows_with_darknets_two_factors_and_feels_dropout():
    images = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)) / 2 + 0.25

    def change(*keys):
        network = step_of(*keys).network
        for norm in (x for x in network.modules() if isinstance(x, torch.nn.BatchNorm2d)):
            norm.running_var.fill_(0.3)
        return attack(network, images, 0.01, CPU) - images

    plain = change()
    assert (
        change("net.loss_scale=2", "yolo.delta_normalizer=3") - 6 * plain
    ).norm() < 0.01 * plain.norm()
    assert (change("shortcut.drop_connect=.99") - plain).norm() > 0.1 * plain.norm()


def test_half_of_the_mini_batches_after_burn_in_are_attacked(monkeypatch):
    rates = []
    monkeypatch.setattr(
        "darknet_py.train.passes.inputs.attack",
        lambda _, images, rate, *more: rates.append(rate) or images,
    )
    history("net.adversarial_lr=.6", "net.burn_in=4", iterations=12)
    assert 3 <= len(rates) <= 13
    assert {round(20 * rate, 5) for rate in rates} <= set(range(5, 13))


@pytest.mark.parametrize("keys", [V5, ["yolo.true_gradient=1"], EVERYTHING.split()[1::2]])
def test_no_technique_reads_a_value_on_the_host(keys):
    step = step_of(*keys, compute=META)
    for number in range(5, 9):
        assert iterate(step, number, batch_of(1)).is_meta


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize(
    "keys", [EVERYTHING, "-set net.adam=1", " ".join(f"-set {key}" for key in V5)]
)
def test_the_techniques_train_validate_and_resume_on_a_gpu(darknet, project, device, keys):
    Path("net.data").write_text(Path("net.data").read_text() + "\nsavelast=5")
    for weights in ("start.weights", "backup/net_last.weights"):
        result = darknet(f"{TRAIN} {weights} {keys} -map -device {device}")
        assert result.err == ""


def test_auto_anchor_writes_the_cfg_and_the_old_one_is_caught(darknet, project):
    Path("net.data").write_text(Path("net.data").read_text() + "\nsavelast=5")
    line = f"{TRAIN} %s -set net.auto_anchor=1"
    assert "The anchors stay" in darknet(line % "start.weights -set yolo.anchor_ratio=99").out
    assert not Path("backup/net.anchors.cfg").exists()

    Path("image.txt").write_text("0 .5 .5 .9 .02\n1 .3 .5 .015 .9\n")
    assert "New anchors suit 100.0% of the boxes" in darknet(line % "start.weights").out
    final = Path("backup/net_final.weights").read_bytes()
    Path("moved.weights").write_bytes(final)
    with pytest.warns(UserWarning, match="the weights' own cfg is used"):
        Detector("net.cfg", "moved.weights")
    Path("backup/net.model.json").unlink()
    with pytest.raises(DarknetError, match=r"other anchors .* net\.anchors\.cfg"):
        Detector("net.cfg", "moved.weights")
    assert "other anchors" in darknet(f"{TRAIN} backup/net_last.weights", status=1).err
    assert Detector("backup/net.anchors.cfg", "moved.weights").weights
    for again in (line, "detector train net.data backup/net.anchors.cfg %s"):
        darknet(again % "backup/net_last.weights")
        assert Path("backup/net_final.weights").read_bytes() == final
