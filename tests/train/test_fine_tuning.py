"""The keys that the recipe for fine-tuning relies on."""

from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.plan import load_plan
from darknet_py.data.loading.batches import Request
from darknet_py.nn.device.compute import Compute
from darknet_py.train import tasks
from darknet_py.train.checkpoint.start import read_start, starting_network
from darknet_py.train.config import build_config
from darknet_py.train.monitoring import chart
from darknet_py.train.monitoring.events import Callback
from darknet_py.train.monitoring.history import History
from darknet_py.train.precise_bn import PreciseStatistics
from darknet_py.train.tasks import task_for
from darknet_py.weights.format import read_seen, read_weights
from tests.support import DEVICES, edit
from tests.train.steps import CFG
from tests.train.test_faults import fail_in_backward

TRAIN = "detector train net.data net.cfg"


@pytest.mark.parametrize("classes", [1, 5])
def test_kept_outputs_give_the_same_boxes_and_objectness_and_favour_no_class(project, classes):
    plan, images = load_plan("net.cfg"), torch.rand(2, 3, 64, 96)
    plan = plan.with_keys([*class_keys(plan, classes), "net.keep_boxes=1"])
    start = read_start(build_config("net.data", plan, "start.weights"))
    old = Network.from_cfg("net.cfg", "start.weights").train()
    new = starting_network(plan, None, start, Callback()).train()
    Path("new.cfg").write_text(plan.text())
    assert Network.from_cfg("new.cfg", "start.weights").sha256() == new.sha256()
    for head, before, after in zip(plan.heads, old(images), new(images), strict=True):
        before, after = (x.unflatten(1, (len(head.mask), -1)) for x in (before, after))
        assert torch.allclose(before[:, :, :5], after[:, :, :5], atol=1e-5)
        assert after[:, :, 5:].unique().sigmoid().item() == pytest.approx(1 / classes, rel=0.1)


@pytest.mark.parametrize("device", DEVICES)
def test_precise_statistics_are_those_of_the_images_and_frozen_layers_keep_theirs(project, device):
    plan = load_plan("net.cfg", ["net.precise_bn=32", "net.exposure=3", "1.stopbackward=1"])
    batches = task_for(build_config("net.data", plan), 0, Callback().progress).batches
    before = read_weights("start.weights", plan)
    before.layers[0]["variance"][:] = 1
    after = PreciseStatistics(batches, plan).applied_to(before, Compute(torch.device(device)))

    network = Network(plan).eval()
    network.load_weights(before)
    pixels = torch.from_numpy(batches(Request(1, range(32), (96, 64))).images)
    x = network.layers[1].conv(network.layers[0](pixels.permute(0, 3, 1, 2) / 255)).detach()
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    assert np.allclose(after.layers[1]["mean"], mean, atol=1e-5)
    assert np.allclose(after.layers[1]["variance"], variance, rtol=1e-3)
    assert (after.layers[0]["variance"] == 1).all()
    assert np.array_equal(after.layers[1]["kernel"], before.layers[1]["kernel"])


def test_a_run_with_all_the_keys_scores_at_its_interval_and_resumes_exactly(darknet, project):
    # The adversarial step reads the running statistics, which `_last` no longer holds.
    keys = "precise_bn=4", "shuffle=1", "checkpoint_interval=5", "adversarial_lr=1", "exposure=2"
    flags = " ".join(f"-set net.{key}" for key in (*keys, "muon=4")) + " -map"
    final, last = Path("backup/net_final.weights"), Path("backup/net_last.weights")
    assert darknet(f"{TRAIN} start.weights {flags}").out.count("mean average precision") == 3
    expected = final.read_bytes()
    assert "starting at iteration 10" in darknet(f"{TRAIN} {last} {flags}").out
    assert final.read_bytes() == expected


def test_a_resumed_run_says_that_its_optimiser_has_changed(darknet, project):
    flags, last = "-set net.checkpoint_interval=5", "backup/net_last.weights"
    darknet(f"{TRAIN} start.weights {flags}")
    assert "momentum starts anew" not in darknet(f"{TRAIN} {last} {flags}").out
    assert "momentum starts anew" in darknet(f"{TRAIN} {last} {flags} -set net.muon=3").out


@pytest.mark.parametrize(
    ("keys", "top"), [([], 1), (["net.max_chart_loss=20"], 20), (["net.max_chart_loss=.1"], 1)]
)
def test_the_charts_axis_fits_the_loss_unless_the_cfg_sets_one_that_shows_it(keys, top):
    history = History()
    history.iterations.extend(range(100))
    history.losses.extend([300] * 5 + [0.5] * 95)
    figure = chart._figure(load_plan(CFG, keys), history, "mAP")
    assert figure.axes[0].get_ylim() == (0, top)


@pytest.mark.parametrize(("best_by", "iteration"), [("map", 5), ("strict", 10)])
def test_best_goes_by_the_cfgs_rule_also_after_a_resume(
    darknet, project, monkeypatch, best_by, iteration
):
    # At iterations 5, 10 and 12. A resume scores 10 and 12 again, and in between the old `_best`.
    pairs = [(0.9, 0.4), (0.8, 0.6), (0.85, 0.5)]
    pairs += [pairs[1], pairs[iteration // 5 - 1], pairs[2]]
    maps, stricts = map(iter, zip(*pairs, strict=True))
    score = tasks.DetectionTask.score
    monkeypatch.setattr(tasks.Scorer, "strict_ap", lambda *_: next(stricts))
    monkeypatch.setattr(
        tasks.DetectionTask, "score", lambda *x: score(*x)._replace(value=next(maps))
    )
    flags = f"-map -set net.checkpoint_interval=5 -set net.best_by={best_by}"
    for start in ("start.weights", "backup/net_last.weights"):
        darknet(f"{TRAIN} {start} {flags}")
        assert read_seen(Path("backup/net_best.weights")) == 4 * iteration
    assert next(maps, None) is None


def test_a_checkpoint_that_falls_on_a_skipped_iteration_is_written_by_the_next(
    darknet, project, monkeypatch
):
    fail_in_backward(monkeypatch, lambda _, seen, cost: cost * np.nan if seen == 40 else cost)
    edit("net.data", "backup=", "saveweights=10\nbackup=")
    darknet(f"{TRAIN} start.weights")
    assert [read_seen(Path(f"backup/net_{tag}.weights")) for tag in (11, "last")] == [44, 44]


@pytest.mark.parametrize(("last", "is_rising"), [(0.505, False), (0.4, False), (0.6, True)])
def test_a_run_whose_score_still_rises_prints_the_command_that_goes_on(
    darknet, project, monkeypatch, last, is_rising
):
    values, score = iter([0.5, 0.45, last]), tasks.DetectionTask.score
    monkeypatch.setattr(
        tasks.DetectionTask, "score", lambda *x: score(*x)._replace(value=next(values, 0))
    )
    out = darknet(f"{TRAIN} start.weights -map -clear -set net.checkpoint_interval=4").out
    assert ("gained 10.0 points" in out) == ("To go on" in out) == is_rising
    if is_rising:
        darknet(out.partition("To go on: darknet-py ")[2].replace("\\", "/"))
        assert read_seen(Path("backup/net_final.weights")) == 2 * 48
