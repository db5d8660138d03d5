import pytest
import torch

from darknet_py import Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.compute import Compute
from darknet_py.train.loader import IterationBatch
from darknet_py.train.step import TrainStep
from tests.support import recordings
from tests.train.steps import CPU, DECAY, META, RATE, batch_of, history, iterate, step_of


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def only_decayed(before, after):
    decayed = torch.allclose(
        after["kernel"], before["kernel"] * (1 - RATE * DECAY), rtol=1e-6, atol=0
    )
    return decayed and changed(before, after) == {"kernel", "mean", "variance"}


@pytest.mark.parametrize("path", recordings("heads"))
def test_a_whole_step_never_reads_a_value_on_the_host(path):
    """Tensors on the meta device have no values, so any synchronisation raises."""
    step = step_of("0.clip=1", "0.batch_normalize=1", compute=META, cfg=path.with_suffix(".cfg"))
    assert iterate(step, 1, batch_of(), mini_batches=2).is_meta


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("muon", [0, 3])
def test_a_step_on_cuda_does_not_synchronise(dtype, muon):
    step, batch = (
        step_of(f"net.muon={muon}", compute=Compute(torch.device("cuda:0"), dtype)),
        batch_of(),
    )
    batch = IterationBatch(batch.images.cuda(), batch.truths.cuda(), batch.truth_counts)
    iterate(step, 1, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = iterate(step, 2, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_on_apples_gpus_every_convolution_gets_channels_first_tensors(monkeypatch):
    """Batch norm's backward pass is wrong there for channels-last ones."""
    assert Compute(torch.device("mps")).memory_format == torch.contiguous_format
    for module in ("device.compute", "network"):
        monkeypatch.setattr(
            f"darknet_py.nn.{module}.memory_format_on", lambda _: torch.contiguous_format
        )
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    step, layouts = TrainStep(Network(load_plan("cfg/yolov4-tiny.cfg")), CPU), []

    def watch(module, inputs, output):
        layouts.append(output.stride(3))
        output.register_hook(lambda gradient: layouts.append(gradient.stride(3)))

    for module in step.network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(watch)
    iterate(step, 1, batch_of(1))
    assert layouts == [1] * 2 * 21


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_takes_nearly_the_same_step(device, dtype):
    def step(compute):
        before, after = history(compute=compute)
        return (after[18]["kernel"] - before[18]["kernel"]).cpu()

    expected = step(CPU)
    assert (step(Compute(torch.device(device), dtype)) - expected).norm() < 0.1 * expected.norm()


def test_stopbackward_1_freezes_earlier_layers_and_their_statistics():
    before, after = history("1.stopbackward=1")
    assert not changed(before[0], after[0])
    assert only_decayed(before[1], after[1])
    assert "bias" in changed(before[3], after[3])


def test_stopbackward_n_only_cuts_the_gradient_for_n_iterations():
    states = history("6.stopbackward=2", iterations=3)
    assert only_decayed(states[0][0], states[1][0])
    for layer in (0, 6):
        assert [bool(state[layer]["bias"].any()) for state in states] == [False, False, False, True]


def test_onlyforward_cuts_one_layer():
    before, after = history("11.onlyforward=1")
    assert only_decayed(before[11], after[11])
    assert "bias" in changed(before[10], after[10])


def test_train_only_bn_moves_nothing_but_statistics():
    before, after = history("1.train_only_bn=1")
    assert changed(before[0], after[0]) == changed(before[1], after[1]) == {"mean", "variance"}
    assert "kernel" in changed(before[3], after[3])


@pytest.mark.parametrize("key", ["dont_update=2", "burnin_update=1"])
def test_held_updates_pile_up_and_arrive_at_once(key):
    start, one_step = (state[19]["bias"] for state in history())
    biases = [state[19]["bias"] for state in history(f"conv.{key}", iterations=3)]
    assert torch.equal(biases[2], start)
    assert torch.allclose(biases[3] - start, 3 * (one_step - start), atol=1e-7)


@pytest.mark.parametrize("key", ["19.learning_rate=.25", "20.delta_normalizer=.25"])
def test_factors_on_one_layers_step(key):
    expected = history()[1][19]["bias"] / 4
    assert torch.allclose(history(key)[1][19]["bias"], expected, atol=1e-8)


def test_clip_bounds_the_kernel():
    assert history("0.clip=.125")[1][0]["kernel"].abs().max() == 0.125


def test_a_gradient_that_is_not_finite_is_dropped():
    step = step_of()
    kernel = step.network.layers[0].conv.weight
    kernel.register_hook(lambda gradient: gradient / 0)
    iterate(step, 1, batch_of())
    assert kernel.isfinite().all()
