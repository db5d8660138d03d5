"""The fast paths give the plain step's result, and are dropped if they do not.

Here the compiled regions run as plain Python, and CUDA graphs through a stand-in unless there is a
GPU. test_compiled.py runs the real compiler.
"""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks import step_counts
from benchmarks.counter import tensors_in
from darknet_py import DarknetWarning, Network
from darknet_py.nn import fused
from darknet_py.nn.device import compiler, cuda_graph
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.train import trainer
from darknet_py.train.passes import self_check
from darknet_py.train.passes.accumulator import Accumulator
from darknet_py.train.passes.fast_paths import PLAIN, FastPaths, Hardware, choose_fast_paths, gpu
from darknet_py.train.step import TrainStep
from tests.support import EVERYTHING, PARITY, edit, floats, plan_of, recordings
from tests.train.steps import CPU, RATE, batch_of, capture_on_cpu, step_of
from tests.train.test_faults import FINAL, LAST, TRAIN, fail_in_backward

COMPILED = compiler.compiled
ALL = FastPaths(10**9, cast_once=True, fused_norm=True, fused_deltas=True, cuda_graphs=True)
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)]
HEAD = "[conv] filters=8 activation=linear [yolo] classes=3 anchors=30,30 iou_loss=ciou"
STEM = "[net] width=96 height=64 channels=3 batch=8 max_batches=5 [conv] filters=4 stride=4"
BODIES = {
    "cmbn": "cbn=1 activation=swish",
    "dropblock": "batch_normalize=1 activation=relu [dropout] dropblock=1 probability=.9",
    "dropout": "[dropout] [dropout] spatial=1 [shortcut] from=0 drop_connect=.5",
    "other norms": "batch_normalize=1 activation=prelu [batchnorm]",
    "yolov5": "batch_normalize=1 activation=elu",
    "stopbackward": "batch_normalize=1 [conv] filters=4 batch_normalize=1 stopbackward=2",
}


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, request):
    monkeypatch.setattr(compiler, "compiled", lambda function, *variant: function)
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(cuda_graph, "capture", capture_on_cpu)


def choose(monkeypatch, paths):
    monkeypatch.setattr(trainer, "choose_fast_paths", lambda *_: paths)


def trained(make_step, paths, batches, first=1):
    """The losses, and the change of every stored value."""
    step, losses = make_step(), []

    def values():
        layers = step.network.as_weights().layers.values()
        return np.concatenate([x.ravel() for own in layers for x in own.values()])

    before = values()
    step.use(paths)
    for iteration, batch in enumerate(batches, first):
        losses.append(step.compute_gradients(iteration, batch))
        step.update(iteration, RATE)
    assert step.fast_paths == paths
    return losses, values() - before


def assert_as_plain(make_step, paths, batches, first=1):
    (losses, got), (plain_losses, expected) = (
        trained(make_step, x, batches, first) for x in (paths, PLAIN)
    )
    assert losses == pytest.approx(plain_losses, rel=1e-4)
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("merged", [2, 4])
@pytest.mark.parametrize("fuses", [False, True], ids=["unfused", "fused"])
@pytest.mark.parametrize("body", BODIES)
def test_merged_and_replayed_passes_take_the_plain_steps(body, fuses, merged, device):
    def make_step():
        torch.manual_seed(0)
        keys = ["yolo.train_rule=yolov5"] if body == "yolov5" else []
        plan = plan_of(f"{STEM} {BODIES[body]} {HEAD}", *keys)
        return TrainStep(Network(plan), Compute(torch.device(device)))

    # The first size comes again, when its graph must follow DropBlock's ramp and new weights.
    batches = [batch_of(4, size=size, seed=n) for n, size in enumerate([(96, 64), (64, 64)] * 2)]
    assert_as_plain(
        make_step, replace(ALL, pass_pixels=merged * 2 * 96 * 64, fused_norm=fuses), batches
    )


@pytest.mark.parametrize("path", recordings("heads"))
def test_every_kind_of_head_keeps_its_mini_batches_apart(path):
    keys = "net.batch=12", "net.subdivisions=3", "0.batch_normalize=1"
    # [region]'s warm-up ends at 12,800 images, in the middle of iteration 1067.
    assert_as_plain(
        lambda: step_of(*keys, cfg=path.with_suffix(".cfg")), ALL, [batch_of(3, 4)], 1067
    )


def test_a_classifiers_crop_and_connected_batch_norm_merge_too():
    def make_step():
        torch.manual_seed(0)
        layers = "[crop] crop_width=8 crop_height=8 flip=1 angle=9 saturation=2 shift=.5"
        layers += " [connected] output=5 batch_normalize=1 [softmax]"
        return TrainStep(Network(plan_of(f"[net] width=12 height=12 channels=3 {layers}")), CPU)

    batch = replace(
        batch_of(2, 4, (12, 12)), truths=torch.eye(8, 5).view(2, 4, 5), truth_counts=(5, 5)
    )
    assert_as_plain(make_step, ALL, [batch] * 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_casting_once_changes_no_bit(dtype):
    def make_step():
        return step_of(compute=Compute(torch.device("cpu"), dtype))

    batches = [batch_of(size=(32, 32))] * 2
    once, plain = (trained(make_step, x, batches) for x in (FastPaths(cast_once=True), PLAIN))
    assert np.array_equal(once[1], plain[1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_in_16_bits_is_not_taken_for_a_fault(dtype, device):
    compute = Compute(torch.device(device), dtype)
    losses, _ = trained(lambda: step_of(compute=compute), ALL, [batch_of(size=(32, 32))] * 2)
    assert np.isfinite(losses).all()


@pytest.mark.parametrize("name", fused.FUSED_ACTIVATIONS)
def test_the_fused_activations_and_slopes_are_torchs(name):
    z = torch.cat([torch.linspace(-30, 30, 600), torch.tensor([-1e4, 1e4])]).requires_grad_()
    expected = ACTIVATIONS[name](z.clone())
    value, slope = fused.FUSED_ACTIVATIONS[name](z.detach())
    assert torch.allclose(value, expected, rtol=1e-6, atol=1e-6)
    assert torch.allclose(slope, torch.autograd.grad(expected.sum(), z)[0], atol=2e-6)


def test_fused_statistics_stay_exact_under_a_large_mean():
    norm, x = fused.BatchNorm(3), 1000 + torch.randn(4, 3, 20, 30)
    fused.fused_batch_norm(x, norm, "linear", 1)
    assert torch.allclose(norm.running_var, 0.01 * x.double().var((0, 2, 3)).float(), rtol=1e-4)


def fail_to_compile(function, *variant):
    raise RuntimeError("No working C++ compiler found")


def fail_to_capture(function, pool):
    function()
    raise RuntimeError("operation not permitted when stream is capturing")


def capture_nothing(function, pool):
    outputs = function()
    return lambda: outputs


def mix_mini_batches(self, x, mini_batches=1):
    return self._normalise(x)


@pytest.mark.parametrize(
    ("target", "fault", "paths", "message"),
    [
        (
            "nn.compiler.compiled",
            fail_to_compile,
            ALL,
            "compiled batch norm and compiled deltas: building failed .* No working C",
        ),
        (
            "nn.fused._input_gradient",
            lambda d_y, *_: d_y,
            ALL,
            "compiled batch norm: the kernels' gradients differed",
        ),
        ("loss.fused_iou._iou_delta", lambda x, *_: x, ALL, "compiled deltas: .* differed"),
        (
            "nn.cuda_graph.capture",
            fail_to_capture,
            ALL,
            "CUDA graphs: building failed .* not permitted",
        ),
        ("nn.cuda_graph.capture", capture_nothing, ALL, "CUDA graphs: .* differed"),
        (
            "nn.batch_norm.BatchNorm.forward",
            mix_mini_batches,
            FastPaths(10**9),
            "merged mini-batches: .* differed",
        ),
    ],
)
def test_a_faulty_path_is_dropped_with_its_reason_and_the_others_stay(
    monkeypatch, target, fault, paths, message
):
    monkeypatch.setattr(f"darknet_py.{target}", fault)
    step, plain = step_of(), step_of()
    step.use(paths)
    with pytest.warns(DarknetWarning, match=f"training goes on without {message}") as caught:
        loss = step.compute_gradients(1, batch_of())
    dropped = [name for name, value in vars(paths).items() if value != vars(step.fast_paths)[name]]
    # On a CPU, merging goes with the compiled batch norm.
    assert len(dropped) == 1 + message.count(" and ") + message.count("batch norm")
    assert len(caught) == 1
    assert loss == pytest.approx(plain.compute_gradients(1, batch_of()), rel=1e-5)
    got, expected = (x.network.layers[0].conv.weight.grad for x in (step, plain))
    assert (got - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    "region", ["_forward", "_affine_gradients", "_input_gradient", "_iou_delta"]
)
def test_a_miscompiled_region_is_caught_even_where_rounding_hides_it_in_the_network(
    monkeypatch, region
):
    def miscompile(function):
        def wrong(*arguments):
            result = function(*arguments)
            tensors_in(result)[0].mul_(1.1)
            return result

        return wrong if function.__name__ == region else function

    monkeypatch.setattr(compiler, "_compile", miscompile)
    monkeypatch.setattr(compiler, "compiled", cache(COMPILED.__wrapped__))
    monkeypatch.setattr(self_check, "_ALLOWED_ROUNDING_ERRORS", 1000)  # as for yolov4 in bf16
    step = step_of(compute=Compute(torch.device("cpu"), torch.bfloat16))
    step.use(FastPaths(fused_norm=True, fused_deltas=True))
    with pytest.warns(DarknetWarning, match=f"compiled {region[1:]} gives other results"):
        step.compute_gradients(1, batch_of(size=(32, 32)))
    assert step.fast_paths.fused_norm != step.fast_paths.fused_deltas


def test_gradients_that_vanish_are_caught_however_wide_the_tolerance(monkeypatch):
    monkeypatch.setattr(self_check, "_ALLOWED_ROUNDING_ERRORS", 1e9)
    monkeypatch.setattr(fused, "_input_gradient", lambda d_y, *_: 0 * d_y)
    step = step_of()
    step.use(FastPaths(fused_norm=True))
    with pytest.warns(DarknetWarning, match="sizes of the layers' gradients differed"):
        step.compute_gradients(1, batch_of())


def test_a_falling_loss_scale_is_not_taken_for_a_fault_of_merging():
    step = step_of(compute=Compute(torch.device("cpu"), torch.float16))
    step.restore({"scale": np.array(2.0**16)})
    step.use(FastPaths(10**9))
    for iteration in range(1, 7):
        step.compute_gradients(iteration, batch_of(4, size=(32, 32)))
        step.update(iteration, RATE)
    assert step.state()["scale"] <= 2**14
    assert step.fast_paths.pass_pixels


def test_a_path_that_breaks_later_is_dropped_too(monkeypatch):
    step = step_of()
    step.use(replace(ALL, cuda_graphs=False))
    expected = step.compute_gradients(1, batch_of())
    step.discard()
    monkeypatch.setattr(compiler, "compiled", fail_to_compile)
    with pytest.warns(
        DarknetWarning, match="without compiled code, after RuntimeError: No working"
    ):
        assert step.compute_gradients(1, batch_of()) == pytest.approx(expected, rel=1e-5)
    assert step.fast_paths == FastPaths(ALL.pass_pixels, cast_once=True)


def test_a_lack_of_memory_shrinks_the_pass_first_and_keeps_the_result(
    darknet, project, monkeypatch
):
    line = f"{TRAIN} -set net.batch=8 -set net.subdivisions=4 -set shortcut.drop_connect=.3"
    darknet(line)
    expected = floats(FINAL)

    def decide(images, seen, cost):
        if images > 2:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return cost

    fail_in_backward(monkeypatch, decide)
    choose(monkeypatch, replace(ALL, cuda_graphs=False))
    result = darknet(line)
    assert "with 4 mini-batches in a pass; going on with 2" in result.out
    assert "with 2 mini-batches in a pass; going on with 1" in result.out
    assert result.err == ""
    assert np.linalg.norm(floats(FINAL) - expected) < 1e-3 * np.linalg.norm(
        expected - floats("start.weights")
    )


def test_a_mini_batch_that_fits_only_fused_keeps_its_subdivisions(monkeypatch):
    run = Accumulator._forward_backward

    def limited(self, setup, paths, pixels, *more):
        if len(pixels) > (4 if paths.fused_norm else 2):
            raise MemoryError
        return run(self, setup, paths, pixels, *more)

    expected = step_of().compute_gradients(1, batch_of(1, 4))
    monkeypatch.setattr(Accumulator, "_forward_backward", limited)
    step = step_of()
    step.use(FastPaths(fused_norm=True))
    assert step.compute_gradients(1, batch_of(1, 4)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["yolov3", "yolov4", "scaled_v4"])
def test_replayed_passes_give_darknets_weights(darknet, monkeypatch, case, device):
    shutil.copytree(PARITY / "training" / case, ".", dirs_exist_ok=True)
    choose(monkeypatch, ALL)
    assert darknet(f"{TRAIN} -device {device} -precision fp32").err == ""
    got, expected, begun = map(floats, (FINAL, "expected.weights", "start.weights"))
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected - begun)


def test_a_resumed_run_keeps_its_choices_and_ends_with_the_same_bytes(
    darknet, project, monkeypatch
):
    edit("net.data", "backup=", "savelast=7\nbackup=")
    keys = f"{EVERYTHING} -set net.adversarial_lr=0"
    choose(monkeypatch, ALL)
    darknet(f"{TRAIN} {keys}")
    expected, resume = FINAL.read_bytes(), f"detector train net.data net.cfg {LAST} {keys}"
    choose(monkeypatch, PLAIN)
    assert "compiled batch norm" in darknet(resume).out
    assert FINAL.read_bytes() == expected
    assert "Fast paths" not in darknet(f"{resume} -set net.max_batches=13").out  # another run


@pytest.mark.parametrize("device", DEVICES)
def test_the_adversarial_step_works_beside_graphs(device):
    keys, compute = ["net.adversarial_lr=.1", "net.burn_in=1"], Compute(torch.device(device))
    batches = [batch_of(seed=n) for n in range(3)]
    assert_as_plain(lambda: step_of(*keys, compute=compute), replace(ALL, pass_pixels=0), batches)


def test_only_a_long_run_compiles_and_passes_follow_the_memory():
    plan, cpu = step_counts.yolov4(), Hardware("cpu", 2**29, 6e10)

    def on(hardware, steps=500_000, plan=plan):
        return choose_fast_paths(plan, hardware, torch.bfloat16, steps)

    def merged(paths):
        return [paths.mini_batches_per_pass(8, 8 * side**2) for side in (384, 512, 736)]

    assert on(cpu, 1) == FastPaths(cast_once=True)
    assert on(cpu, 100).fused_norm and not on(cpu).cuda_graphs
    assert not on(gpu(78e9, 132), 100).fused_norm
    assert [merged(on(gpu(size, 128))) for size in (78e9, 22e9, 5e9)] == [
        [8, 8, 4],
        [2, 2, 1],
        [1, 1, 1],
    ]
    # A slow GPU does not wait for the host, and a full one has no memory for graphs.
    assert [on(x).cuda_graphs for x in (gpu(78e9, 132), gpu(78e9, 20), gpu(5e9, 128))] == [
        True,
        False,
        False,
    ]
    for key in ("net.adversarial_lr=.1", "4.share_index=2"):
        assert not on(gpu(78e9, 132), plan=plan.with_keys([key])).pass_pixels


@pytest.mark.parametrize("card", step_counts.CARDS)
def test_the_work_of_an_iteration_of_yolov4_stays_down(card):
    """By the same count, the plain step has 21,000 host operations and moves 233 GB."""
    totals = step_counts.count_iteration(step_counts.paths_on(card))
    assert totals["host"] < 150
    assert totals["bytes"] < 0.75 * 233e9
