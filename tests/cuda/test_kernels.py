"""The Triton kernels' numbers: on a GPU, or with TRITON_INTERPRET=1 in Triton's interpreter."""

import copy
import os
import re
import shutil

import numpy as np
import pytest
import torch

from darknet_py.loss import iou
from darknet_py.nn.layers.activations import ACTIVATIONS
from darknet_py.nn.norms.batch import BatchNorm, CrossMiniBatchNorm
from darknet_py.nn.norms.fused import function, source
from darknet_py.train import trainer
from darknet_py.train.fast.paths import FastPaths
from tests.support import PARITY, floats
from tests.train.test_faults import FINAL, TRAIN

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
pytestmark = [] if IS_INTERPRETED else [pytest.mark.cuda]


@pytest.fixture(autouse=True)
def kernels_on_any_device(monkeypatch):
    pytest.importorskip("triton")
    from darknet_py.nn.norms.fused import cuda

    monkeypatch.setattr(function, "_fast", lambda own, *_: getattr(cuda, own.__name__))


def both_ways(shape, activation, mini_batches=1, dtype=torch.float32, kind=BatchNorm, wider=0):
    """All that the kernels compute, each beside torch's own batch norm in 64 bits.

    The gradient is a slice of pixels that are so many channels `wider`, as a route's is.
    """
    torch.manual_seed(0)
    images, channels, height, width = shape
    norm = kind(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    if kind is CrossMiniBatchNorm:
        norm.restart(mini_batches)
    x = 2 * torch.randn(images, height, width, channels) + 3 * torch.randn(channels)
    x = (x + torch.arange(images).view(-1, 1, 1, 1)).to(dtype)
    pull = torch.randn(images, height, width, wider + channels).to(dtype)

    def results(forward, *to):
        own = copy.deepcopy(norm).to(to[0], torch.promote_types(to[1], torch.float32))
        inputs = x.to(*to).permute(0, 3, 1, 2).requires_grad_()
        y, d_y = forward(inputs, own), pull.to(*to)[..., wider:].permute(0, 3, 1, 2)
        gradients = torch.autograd.grad(y, [inputs, own.weight, own.bias], d_y)
        changes = [new.cpu() - old for new, old in zip(own.state, norm.state, strict=True)]
        return [tensor.detach().cpu().double() for tensor in (y, *gradients, *changes)]

    def fused(inputs, own):
        return function.fused_batch_norm(inputs, own, activation, mini_batches)

    def plain(inputs, own):
        return ACTIVATIONS[activation](own(inputs, mini_batches))

    exact = torch.float32 if kind is CrossMiniBatchNorm else torch.float64
    return zip(results(fused, DEVICE, dtype), results(plain, "cpu", exact), strict=True)


def assert_close(pairs, tolerance=2e-5):
    for got, expected in pairs:
        assert (got - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("activation", source.FUSED_ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_activation_in_each_precision(activation, dtype):
    tolerance = max(2e-5, torch.finfo(dtype).eps)
    assert_close(both_ways((4, 32, 9, 6), activation, 2, dtype), tolerance)


@pytest.mark.parametrize("channels", [1, 3, 12, 24, 58, 64, 72])
@pytest.mark.parametrize(("images", "height", "width"), [(8, 9, 8), (3, 7, 5)])
@pytest.mark.parametrize("wider", [0, 8, 3])
def test_any_width_and_any_slice_of_a_gradient(channels, images, height, width, wider):
    mini_batches = 3 if images == 3 else 2
    assert_close(both_ways((images, channels, height, width), "mish", mini_batches, wider=wider))


def test_cmbn():
    assert_close(both_ways((6, 24, 5, 4), "leaky", 3, kind=CrossMiniBatchNorm))


def test_statistics_stay_exact_under_a_large_mean():
    norm, x = BatchNorm(3).to(DEVICE), 1000 + torch.randn(4, 3, 20, 30, device=DEVICE)
    function.fused_batch_norm(x, norm, "linear", 1)
    assert torch.allclose(norm.running_var, 0.01 * x.double().var((0, 2, 3)).float(), rtol=1e-4)


@pytest.mark.parametrize("activation", source.FUSED_ACTIVATIONS)
def test_extreme_values_stay_finite_and_nan_stays_nan(activation):
    norm, x = BatchNorm(8).to(DEVICE), torch.randn(2, 8, 4, 4, device=DEVICE)
    norm.weight.data.fill_(1e4)
    x[0, 0, 1, 1] = torch.nan
    y = function.fused_batch_norm(x.requires_grad_(), norm, activation, 1)
    for tensor in (y, *torch.autograd.grad(y, x, torch.ones_like(y))):
        assert tensor[:, 0].isnan().all() and tensor[:, 1:].isfinite().all()


@pytest.mark.parametrize(("slots", "count"), [(1, 1), (300, 7), (1024, 35)])
def test_each_slot_finds_the_truth_that_it_overlaps_most(slots, count):
    from darknet_py.loss import fused_iou

    torch.manual_seed(0)
    boxes, truths = torch.rand(3, slots, 4), torch.rand(3, count, 4)
    truths[1, count // 2 :] = 0  # padding
    truths[2, -1] = truths[2, 0]  # a tie
    boxes[1, 0], boxes[2, -1, 2] = 0, torch.inf
    got = fused_iou._best_truths(boxes.to(DEVICE), truths.to(DEVICE))
    overlaps, numbers = iou.best_truths(boxes, truths)
    assert torch.allclose(got[0].cpu(), overlaps, atol=1e-6)
    assert torch.equal(got[1].cpu(), numbers)


def test_training_through_the_kernels_gives_darknets_weights(darknet, monkeypatch):
    shutil.copytree(PARITY / "training/yolov4", ".", dirs_exist_ok=True)
    paths = FastPaths(10**9, fused_norm=True, fused_deltas=True)
    monkeypatch.setattr(trainer, "choose_fast_paths", lambda *_: paths)
    assert darknet(f"{TRAIN} -device {DEVICE} -precision fp32").err == ""
    got, expected, begun = map(floats, (FINAL, "expected.weights", "start.weights"))
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected - begun)


@pytest.mark.cuda
@pytest.mark.cuda_runtime
@pytest.mark.parametrize("channels", [3, 24, 58, 256])
def test_16_bit_values_move_128_bits_at_a_time_at_any_width(monkeypatch, channels):
    from triton.runtime.jit import JITFunction

    launch, loads = JITFunction.run, {}

    def read_loads(kernel, *arguments, **options):
        ptx = launch(kernel, *arguments, **options).asm["ptx"]
        loads[kernel.__name__] = re.findall(r"(?:ld|st)\.global\S*\.v4\.b32", ptx)

    monkeypatch.setattr(JITFunction, "run", read_loads)
    x = torch.randn(8, 13, 13, channels, dtype=torch.float16, device="cuda").permute(0, 3, 1, 2)
    y = function.fused_batch_norm(x.requires_grad_(), BatchNorm(channels).cuda(), "mish", 1)
    y.backward(torch.ones_like(y))
    # A thread moves two vectors of each tensor at a time.
    tensors = {"sum_moments": 1, "normalise": 2, "sum_gradients": 2, "input_gradient": 3}
    assert all(len(loads[name]) >= 2 * count for name, count in tensors.items()), loads
