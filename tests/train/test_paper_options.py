"""FRN, CBAM, hard-example mining and the wider batch norms, each against its paper's formula."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from darknet_py import DarknetError, Network
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.lint import extensions
from darknet_py.cfg.plan import load_plan
from darknet_py.data.loading.batches import Request
from darknet_py.loss.rules import DetectorRule
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.nn.norms.synchronised import SynchronisedBatchNorm
from darknet_py.progress import no_progress
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.ranks import Ranks
from darknet_py.train.fast.paths import PLAIN
from darknet_py.train.fast.step import FastStep
from darknet_py.train.rates import learning_rate
from darknet_py.train.step import TrainStep
from darknet_py.train.tasks import task_for
from darknet_py.weights.format import read_weights
from tests.support import floats, plan_of
from tests.train.steps import CFG, CPU, META, RATE, batch_of, iterate, step_of
from tests.train.test_fast_paths import ALL, DEVICES, assert_as_plain, stand_ins  # noqa: F401

TRAIN = "detector train net.data net.cfg"
FINAL = Path("backup/net_final.weights")
SMALL = "[net] width=12 height=10 channels=8"
HEAD = "[conv] filters=8 activation=linear [yolo] classes=3 anchors=30,30 iou_loss=ciou"
NET = "[net] width=96 height=64 channels=3 batch=4 subdivisions=2 max_batches=12"
BODY = "[conv] filters=6 size=3 stride=4 pad=1 batch_normalize=1 activation=swish"
OPTIONS = {
    "frn": f"{NET} [conv] filters=6 stride=4 activation=linear [frn] {HEAD}",
    "cbam": f"{NET} {BODY} [cbam] reduction=2 {HEAD}",
    "ohem": f"{NET} ohem=20 {BODY} {HEAD}",
    "cross_iteration_bn": f"{NET} cross_iteration_bn=3 burn_in=1 {BODY} {BODY} groups=3 {HEAD}",
}


def random_layer(words):
    torch.manual_seed(0)
    network = Network(plan_of(f"{SMALL} {words}"))
    tensors = network.layers[0].stored_tensors().values()
    return network, [x.data.normal_(0, 0.5) for x in tensors], torch.randn(3, 8, 10, 12)


def test_frn_divides_by_the_root_mean_square_and_has_a_learnt_floor():
    network, (scale, bias, threshold, log_epsilon), x = random_layer("[frn]")
    [got] = network(x)
    for image, channel in np.ndindex(3, 8):
        own = x[image, channel]
        y = (
            scale[channel] * own / ((own**2).sum() / 120 + 1e-4 * log_epsilon.exp()).sqrt()
            + bias[channel]
        )
        assert torch.allclose(got[image, channel], y.clamp(min=threshold[channel]), atol=1e-6)


def test_weights_with_frn_and_with_batch_norm_do_not_pass_for_each_other():
    plans = plan_of(OPTIONS["frn"]), plan_of(f"{NET} [conv] filters=6 stride=4 cbn=1 {HEAD}")
    for made_for, other in (plans, plans[::-1]):
        Network(made_for).save_weights("net.weights")
        with pytest.raises(DarknetError, match="another"):
            read_weights("net.weights", other)


def test_cbam_attends_to_channels_and_then_to_positions():
    network, (w0, w1, f), x = random_layer("[cbam] reduction=4")

    def mlp(pooled):
        return (pooled.flatten(1) @ w0.view(2, 8).T).relu() @ w1.view(8, 2).T

    by_channel = (mlp(F.avg_pool2d(x, (10, 12))) + mlp(F.max_pool2d(x, (10, 12)))).sigmoid()
    refined = by_channel[..., None, None] * x
    maps = torch.stack([refined.mean(1), refined.max(1).values], 1)
    expected = F.conv2d(maps, f, padding="same").sigmoid() * refined
    assert torch.allclose(network(x)[0], expected, atol=1e-5)
    with pytest.raises(DarknetError, match="size must be odd"):
        random_layer("[cbam] size=4")


@pytest.mark.parametrize("option", OPTIONS)
def test_each_option_is_listed_as_ours(option):
    [found] = extensions(plan_of(OPTIONS[option]))
    assert option in found.cause


@pytest.mark.parametrize("count", [7, 10**6])
def test_mining_keeps_each_images_hardest_slots_over_all_heads(count):
    torch.manual_seed(0)
    plan, truths = load_plan(CFG), batch_of().truths[0]
    raws = [torch.randn(2, *plan.shapes[index]) for index in plan.raw_outputs]

    def by_slot(*keys):
        rule = DetectorRule(plan.with_keys(keys))
        deltas, _ = rule(raws, truths, (96, 64))
        return torch.cat([x.head.to_slots(d) for x, d in zip(rule.heads, deltas, strict=True)], 1)

    expected = by_slot()
    for slots in expected:
        slots[slots.norm(dim=1).argsort(descending=True)[count:]] = 0
    assert by_slot(f"net.ohem={count}").equal(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("keys", ["size=3 pad=1 groups=2 stride=2", "size=1 stride=2"])
def test_cross_iteration_bn_follows_the_papers_equations(keys, device):
    torch.manual_seed(0)
    layers = f"[conv] filters=4 {keys} batch_normalize=1 activation=linear [softmax]"
    network = Network(plan_of(f"{SMALL} cross_iteration_bn=3 burn_in=2 {layers}"))
    reference = copy.deepcopy(network.layers[0].conv).double()
    layer = TrainStep(network, Compute(torch.device(device))).network.layers[0]
    kernel, earlier = reference.weight, []
    for t in range(5):
        x, pull = torch.randn(2, 8, 10, 12) + t / 3, torch.randn(2, 4, 5, 6)
        y = reference(x.double())
        moments = torch.stack([y.mean((0, 2, 3)), y.square().mean((0, 2, 3))])
        window = [moments]
        for old_moments, slopes, old_kernel in earlier[-2:] if t >= 2 else []:
            window.append(old_moments + (slopes * (kernel.data - old_kernel)).sum((2, 3, 4)))
        mu, nu = torch.stack(window)[..., None, None].unbind(1)
        mean, squares = mu.mean(0), torch.maximum(nu, mu**2).mean(0)
        expected = (y - mean) / (squares - mean**2 + 1e-5).sqrt()
        slopes = [torch.autograd.grad(m.sum(), kernel, retain_graph=True)[0] for m in moments]
        earlier.append((moments.detach(), torch.stack(slopes), kernel.data.clone()))

        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            got = layer(x.to(device))
            [gradient] = torch.autograd.grad(got, layer.conv.weight, pull.to(device))
        assert torch.allclose(got.cpu().double(), expected, atol=1e-4)
        [wanted] = torch.autograd.grad(expected, kernel, pull.double())
        assert torch.allclose(gradient.cpu().double(), wanted, atol=1e-3)
        layer.conv.weight.data.copy_(kernel.data.add_(0.1 * torch.randn_like(kernel)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("option", OPTIONS)
def test_the_fast_paths_that_an_option_allows_take_the_plain_steps(option, device):
    def make_step():
        torch.manual_seed(0)
        return TrainStep(Network(plan_of(OPTIONS[option])), Compute(torch.device(device)))

    paths = FastStep(make_step(), ALL).paths
    assert paths.cuda_graphs
    assert paths.fused_norm == (option != "cross_iteration_bn")
    assert_as_plain(make_step, paths, [batch_of(seed=seed) for seed in range(3)])


@pytest.mark.parametrize("option", OPTIONS)
def test_no_option_reads_a_value_on_the_host(option):
    assert iterate(TrainStep(Network(plan_of(OPTIONS[option])), META), 1, batch_of()).is_meta


@pytest.mark.parametrize("device", DEVICES)
def test_a_run_with_all_options_resumes_exactly_in_mixed_precision(
    darknet, project, device, monkeypatch
):
    monkeypatch.setattr("darknet_py.nn.device.choice._cpu_has_bf16", lambda: True)
    keys = "ohem=20 cross_iteration_bn=3 burn_in=1"
    cfg = f"{NET} {keys} {BODY} [cbam] [conv] filters=4 activation=linear [frn] {BODY} {HEAD}"
    Path("net.cfg").write_text(cfg.replace(" ", "\n"))
    Path("net.data").write_text(Path("net.data").read_text() + "\nsavelast=5")
    flags = f"-set yolo.jitter=.3 -workers 0 -precision bf16 -device {device}"
    assert darknet(f"{TRAIN} {flags}").err == ""
    expected = floats(FINAL)
    assert "at iteration 10" in darknet(f"{TRAIN} backup/net_last.weights {flags}").out
    # A GPU's sums vary from run to run.
    assert np.allclose(floats(FINAL), expected, rtol=0, atol=0 if device == "cpu" else 1e-3)


def with_the_whole_batch(keys):
    """One process's weights, when each of its mini-batches joins those of two processes."""
    plan = load_plan("net.cfg", keys)
    make = task_for(TrainConfig(load_data_file("net.data"), plan), 0, no_progress).batches
    network, rule = Network.from_cfg("net.cfg", "start.weights").train(), DetectorRule(plan)
    groups = [
        {"params": [x], "weight_decay": plan.net.decay * (x.ndim == 4)}
        for x in network.parameters()
    ]
    sgd = torch.optim.SGD(groups, momentum=plan.net.momentum)
    for done in range(0, 12, 2):
        for x in network.parameters():
            x.grad = torch.zeros_like(x)
        frozen = range(3) if done < 3 else ()
        for slots in (range(2), range(2, 4)):
            parts = [make(Request(done + rank, slots, (96, 64))) for rank in (1, 2)]
            images = torch.cat([torch.from_numpy(x[0]) for x in parts]).permute(0, 3, 1, 2) / 255
            heads = network.outputs_of(plan.raw_outputs, images, frozen)
            halves = zip(*(head.chunk(2) for head in heads), strict=True)
            deltas = [
                rule(half, torch.from_numpy(part[1]), (96, 64)).deltas
                for half, part in zip(halves, parts, strict=True)
            ]
            torch.autograd.backward(heads, [-torch.cat(x) / 8 for x in zip(*deltas, strict=True)])
        for group in sgd.param_groups:
            group["lr"] = 2 * learning_rate(plan.net, done + 2)
        sgd.step()
    network.save_weights("alone.weights")
    return floats("alone.weights")


@pytest.mark.parametrize(
    "devices", ["cpu,cpu", pytest.param("cuda:0,cuda:1", marks=pytest.mark.cuda)]
)
def test_sync_bn_in_two_processes_is_one_process_with_the_whole_batch(darknet, project, devices):
    if devices != "cpu,cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    # The layers thaw between the two processes' iterations 3 and 4.
    keys = ["yolo.jitter=.3", "net.flip=1", "2.stopbackward=3"]
    flags = " ".join(f"-set {key}" for key in (*keys, "net.sync_bn=1"))
    darknet(f"{TRAIN} start.weights {flags} -workers 0 -device {devices} -precision fp32")
    expected = with_the_whole_batch(keys)
    change = np.linalg.norm(expected - floats("start.weights"))
    assert np.linalg.norm(floats(FINAL) - expected) < 1e-3 * change


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sync_bn_beside_a_process_with_the_same_images_is_batch_norm(dtype, device):
    torch.manual_seed(0)
    x, pull = torch.randn(2, 3, 4, 5, 6, device=device).to(dtype)
    results = []
    for norm in (BatchNorm(4), SynchronisedBatchNorm(4, lambda _: None, 2)):
        y = norm.to(device)(x.requires_grad_())
        results.append((y, *torch.autograd.grad(y, x, pull)))
    for expected, got in zip(*results, strict=True):
        assert got.dtype == dtype
        assert (got - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()


def test_sync_bn_takes_no_fast_path_and_stops_when_memory_runs_out(monkeypatch):
    step = TrainStep(Network(load_plan(CFG, ["net.sync_bn=1"])), CPU, Ranks(0, 2))
    fast = FastStep(step, ALL)
    assert fast.paths == PLAIN

    def run_out(*_):
        raise MemoryError

    monkeypatch.setattr(TrainStep, "run_pass", run_out)
    with pytest.raises(DarknetError, match="raise subdivisions"):
        fast.compute_gradients(1, batch_of())


def test_sync_bn_changes_nothing_in_one_process():
    plain, synchronised = step_of(), step_of("net.sync_bn=1")
    for step in (plain, synchronised):
        FastStep(step, ALL).compute_gradients(1, batch_of())
        step.update(1, RATE)
    assert plain.network.sha256() == synchronised.network.sha256()


@pytest.mark.parametrize("other", ["net.sync_bn=1", "0.cbn=1"])
def test_two_kinds_of_batch_norm_are_refused(other):
    with pytest.raises(DarknetError, match="keep one of them"):
        step_of("net.cross_iteration_bn=2", other)
