"""The fast paths give the plain step's result, and are dropped if they do not.

On the CPU, compiled functions run here as plain Python, and a CUDA graph's function runs again in
place of a replay. test_compiled.py runs the real compiler, and tests/cuda real graphs.
"""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from darknet_py import DarknetError, DarknetWarning, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device import checking, cuda_graphs
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.nn.norms.fused import function, source
from darknet_py.train import trainer
from darknet_py.train.fast.choice import Hardware, choose_fast_paths
from darknet_py.train.fast.passes import pass_setup
from darknet_py.train.fast.paths import PLAIN, FastPaths
from darknet_py.train.fast.step import FastStep
from darknet_py.train.step import TrainStep
from tests.support import EVERYTHING, PARITY, edit, floats, plan_of, recordings
from tests.train.steps import CPU, RATE, batch_of, step_of
from tests.train.test_faults import FINAL, LAST, TRAIN, fail_in_backward

ALL = FastPaths(10**9, fused_norm=True, cuda_graphs=True)
BF16, FP16 = (replace(CPU, dtype=dtype) for dtype in (torch.bfloat16, torch.float16))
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
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(function, "compiled", lambda own: own)
        monkeypatch.setattr(function, "_fast", cache(function._fast.__wrapped__))
        monkeypatch.setattr(cuda_graphs, "_capture", lambda own, pool: own)


def choose(monkeypatch, paths):
    monkeypatch.setattr(trainer, "choose_fast_paths", lambda *_: paths)


def trained(make_step, paths, batches, first=1):
    """The losses, and the change of every stored value."""
    step, losses = make_step(), []

    def values():
        layers = step.network.as_weights().layers.values()
        return np.concatenate([x.ravel() for own in layers for x in own.values()])

    before = values()
    paths = replace(paths, fused_deltas=paths.fused_norm and step.compute.is_cuda)
    fast = FastStep(step, paths)
    for iteration, batch in enumerate(batches, first):
        losses.append(fast.compute_gradients(iteration, batch))
        step.update(iteration, RATE)
    assert fast.paths == paths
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


class Operations(TorchDispatchMode):
    """Lists what a CUDA graph would record: each operation, with its shapes and its numbers."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        self.calls.append((operator, tree_map_only(torch.Tensor, np.shape, (arguments, named))))
        return operator(*arguments, **(named or {}))


@pytest.mark.parametrize("body", BODIES)
def test_a_pass_runs_the_same_operations_in_every_iteration(body):
    """Or a graph would go on replaying the numbers of the iteration in which it was recorded."""
    keys = ["yolo.train_rule=yolov5"] if body == "yolov5" else []
    step = TrainStep(Network(plan_of(f"{STEM} {BODIES[body]} {HEAD}", *keys)), CPU)
    setup, lists = pass_setup(step, 3, batch_of(), replace(ALL, pass_pixels=0)), []

    def listed(*arguments):
        with Operations() as operations:
            loss = step.run_pass(*arguments)
        lists.append(operations.calls)
        return loss

    for iteration in (3, 4, 5):
        step.compute_gradients(iteration, batch_of(seed=iteration), setup, listed)
        step.update(iteration, RATE)
    assert all(calls == lists[-1] for calls in lists[1:])  # the first also checks the fused code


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


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_in_16_bits_is_not_taken_for_a_fault(dtype, device):
    compute = Compute(torch.device(device), dtype)
    losses, _ = trained(lambda: step_of(compute=compute), ALL, [batch_of(size=(32, 32))] * 2)
    assert np.isfinite(losses).all()


@pytest.mark.parametrize("name", source.FUSED_ACTIVATIONS)
def test_the_fused_activations_and_slopes_are_torchs(name):
    z = torch.cat([torch.linspace(-30, 30, 600), torch.tensor([-1e4, 1e4])]).requires_grad_()
    expected = ACTIVATIONS[name](z.clone())
    value, slope = source.FUSED_ACTIVATIONS[name](z.detach())
    assert torch.allclose(value, expected, rtol=1e-6, atol=1e-6)
    assert torch.allclose(slope, torch.autograd.grad(expected.sum(), z)[0], atol=2e-6)


def test_fused_statistics_stay_exact_under_a_large_mean():
    norm, x = BatchNorm(3), 1000 + torch.randn(4, 3, 20, 30)
    function.fused_batch_norm(x, norm, "linear", 1)
    assert torch.allclose(norm.running_var, 0.01 * x.double().var((0, 2, 3)).float(), rtol=1e-4)


def fail_to_compile(*_):
    raise RuntimeError("No working C++ compiler found")


def fail_to_capture(function, pool):
    function()
    raise RuntimeError("operation not permitted when stream is capturing")


def capture_nothing(function, pool):
    outputs = function()
    return lambda: outputs


def mix_mini_batches(self, x, mini_batches=1):
    return self._normalise(x)


def passing_through(d_y, *_):
    return d_y


@pytest.mark.parametrize(
    ("target", "fault", "message", "kept"),
    [
        (
            "norms.fused.function.compiled",
            fail_to_compile,
            "compiled batch norm: it failed .* No working C",
            ["cuda_graphs"],  # on a CPU, merging goes with the compiled batch norm
        ),
        (
            "norms.fused.source.input_gradient",
            passing_through,
            "compiled batch norm: the kernels' gradients differed",
            ["cuda_graphs"],
        ),
        (
            "device.cuda_graphs._capture",
            fail_to_capture,
            "CUDA graphs: it failed .* not permitted",
            ["pass_pixels", "fused_norm"],
        ),
        (
            "device.cuda_graphs._capture",
            capture_nothing,
            "CUDA graphs: .* differed",
            ["pass_pixels", "fused_norm"],
        ),
        (
            "norms.batch.BatchNorm.forward",
            mix_mini_batches,
            "merged mini-batches: .* differed",
            ["fused_norm", "cuda_graphs"],
        ),
    ],
)
def test_a_faulty_path_is_dropped_with_its_reason_and_the_others_stay(
    monkeypatch, target, fault, message, kept
):
    monkeypatch.setattr(f"darknet_py.nn.{target}", fault)
    step, plain = step_of(), step_of()
    fast = FastStep(step, ALL)
    with pytest.warns(DarknetWarning, match=f"training goes on without {message}") as caught:
        loss = fast.compute_gradients(1, batch_of())
    assert (fast.paths.in_use, len(caught)) == (kept, 1)
    assert loss == pytest.approx(plain.compute_gradients(1, batch_of()).item(), rel=1e-5)
    got, expected = (x.network.layers[0].conv.weight.grad for x in (step, plain))
    assert (got - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("name", ["normalise", "affine_gradients", "input_gradient"])
def test_a_miscompiled_function_is_caught_even_where_rounding_hides_it_in_the_network(
    monkeypatch, name
):
    def miscompile(own):
        def wrong(*arguments):
            result = own(*arguments)
            (result[0] if name == "normalise" else result).mul_(1.1)
            return result

        return wrong if own.__name__ == name else own

    monkeypatch.setattr(function, "compiled", miscompile)
    fast = FastStep(step_of(compute=BF16), FastPaths(fused_norm=True))
    with pytest.warns(DarknetWarning, match=f"the result of {name} differed"):
        fast.compute_gradients(1, batch_of(size=(32, 32)))
    assert fast.paths == PLAIN


def test_gradients_that_vanish_are_caught_however_wide_the_tolerance(monkeypatch):
    monkeypatch.setattr(checking, "_ALLOWED_ROUNDING_ERRORS", 1e9)
    monkeypatch.setattr(source, "input_gradient", lambda d_y, *_: 0 * d_y)
    with pytest.warns(DarknetWarning, match="sizes of the layers' gradients differed"):
        FastStep(step_of(), FastPaths(fused_norm=True)).compute_gradients(1, batch_of())


def test_gradients_that_vary_from_run_to_run_are_not_taken_for_a_fault_of_a_graph():
    step = step_of()

    def shake(module, inputs, output):
        output.register_hook(lambda gradient: gradient * torch.randn_like(gradient).mul(0.1).add(1))

    step.network.layers[18].register_forward_hook(shake)
    fast = FastStep(step, FastPaths(cuda_graphs=True))
    fast.compute_gradients(1, batch_of())
    assert fast.paths.cuda_graphs


def test_a_falling_loss_scale_is_not_taken_for_a_fault_of_merging():
    step = step_of(compute=FP16)
    step.restore({"scale": np.array(2.0**16)})
    fast = FastStep(step, FastPaths(10**9))
    for iteration in range(1, 7):
        fast.compute_gradients(iteration, batch_of(4, size=(32, 32)))
        step.update(iteration, RATE)
    assert step.state()["scale"] <= 2**14
    assert fast.paths.pass_pixels


def with_nan(step, dtypes):
    """As a GTX 1660's convolutions give in fp16."""
    step.network.layers[3].register_forward_hook(
        lambda module, inputs, x: x * np.nan if x.dtype in dtypes else x
    )
    return step


def test_a_gpu_that_computes_nan_in_fp16_goes_on_in_fp32_and_resumes_there():
    step, batch = with_nan(step_of(compute=FP16), [torch.float16]), batch_of(size=(32, 32))
    fast, plain = FastStep(step, ALL), step_of()
    with pytest.warns(DarknetWarning, match="goes on in fp32"):
        loss = fast.compute_gradients(1, batch)
    assert loss == pytest.approx(plain.compute_gradients(1, batch).item(), rel=1e-4)
    assert fast.paths.in_use == ALL.in_use
    for own in (step, plain):
        own.update(1, RATE)
    assert torch.allclose(*(x.network.layers[0].conv.weight for x in (step, plain)), atol=1e-4)
    (resumed := step_of(compute=FP16)).restore(step.state())
    assert resumed.compute == CPU


def test_nan_in_fp16s_backward_pass_alone_also_leads_to_fp32_where_the_scale_stays():
    step, batch = step_of(compute=FP16), batch_of(size=(32, 32))

    def spoil(module, inputs, output):
        output.register_hook(lambda x: x * np.nan if x.dtype == torch.float16 else x)

    step.network.layers[3].register_forward_hook(spoil)
    step.restore({"scale": np.array(2.0), "growth_tracker": np.array(0)})
    fast = FastStep(step)
    fast.compute_gradients(1, batch)  # so far, the scale may be to blame
    step.update(1, RATE)
    with pytest.warns(DarknetWarning, match="goes on in fp32"):
        fast.compute_gradients(2, batch)
    assert step.optimizer.gradients.isfinite().all()
    assert step.state()["growth_interval"] > 10**9


def test_a_gpu_that_has_crashed_names_the_flag_that_turns_fast_paths_off(
    darknet, project, monkeypatch
):
    monkeypatch.setattr(cuda_graphs, "_capture", fail_to_capture)
    monkeypatch.setattr(Compute, "has_crashed", lambda _: True)
    with pytest.raises(DarknetError, match="add -plain"):
        FastStep(step_of(), ALL).compute_gradients(1, batch_of())
    choose(monkeypatch, ALL)
    assert "Fast paths" not in darknet(f"{TRAIN} -plain").out


def test_a_loss_that_is_not_finite_in_fp32_either_leaves_fp16_on():
    step = with_nan(step_of(compute=FP16), [torch.float16, torch.float32])
    fast = FastStep(step, ALL)
    assert np.isnan(fast.compute_gradients(1, batch_of(size=(32, 32))))
    assert (step.compute, fast.paths) == (FP16, ALL)


def test_a_path_that_breaks_later_is_dropped_too(monkeypatch):
    step = step_of()
    fast = FastStep(step, ALL.without("cuda_graphs"))
    expected = fast.compute_gradients(1, batch_of())
    step.discard()
    monkeypatch.setattr(function, "_fast", fail_to_compile)
    with pytest.warns(DarknetWarning, match="without compiled batch norm: .* No working"):
        assert fast.compute_gradients(1, batch_of()) == pytest.approx(expected, rel=1e-5)
    assert fast.paths == PLAIN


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
    run = TrainStep.run_pass

    def limited(self, setup, inputs):
        if len(inputs.pixels) > (4 if setup.fused_norm else 3):
            raise MemoryError
        return run(self, setup, inputs)

    expected = step_of().compute_gradients(1, batch_of(1, 4)).item()
    monkeypatch.setattr(TrainStep, "run_pass", limited)
    fast = FastStep(step_of(), FastPaths(fused_norm=True))
    assert fast.compute_gradients(1, batch_of(1, 4)) == pytest.approx(expected, rel=1e-5)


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


def test_only_a_long_run_compiles_or_searches_and_passes_follow_the_memory():
    plan = load_plan("cfg/yolov4.cfg", ["net.width=512", "net.height=512"])
    cpu = Hardware("cpu", 2**29, 6e10)
    large, medium, small = (Hardware("cuda", size, 1e14) for size in (70e9, 19e9, 5e9))

    def on(hardware, steps=500_000, plan=plan):
        return choose_fast_paths(plan, hardware, torch.bfloat16, steps)

    def merged(paths):
        return [paths.mini_batches_per_pass(8, 8 * side**2) for side in (384, 512, 736)]

    assert on(cpu, 1) == PLAIN
    assert on(cpu, 100).in_use == ["pass_pixels", "fused_norm"]
    assert on(large, 100).in_use == ["pass_pixels", "cuda_graphs"]
    assert on(large, 1000).fused_norm and not on(large._replace(can_compile=False)).fused_norm
    # `random` has cuDNN search at every size, so it takes a longer run to repay that.
    fixed = plan.with_keys(["yolo.random=0"])
    searches = [on(large, 1000, fixed), on(large, 1000), on(large)]
    assert [paths.cudnn_search for paths in searches] == [True, False, True]
    assert [merged(on(x)) for x in (large, medium, small)] == [[8, 8, 4], [2, 2, 1], [2, 1, 1]]
    assert [on(x).cuda_graphs for x in (large, medium, small)] == [True, True, False]
    for key in ("net.adversarial_lr=.1", "4.share_index=2"):
        assert not on(large, plan=plan.with_keys([key])).pass_pixels
