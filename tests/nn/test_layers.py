"""Layers that no recording covers, against computations of their own."""

import warnings

import pytest
import torch
from torch.nn import functional as F

from darknet_py import DarknetError, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.compute import Compute
from darknet_py.train.loader import IterationBatch
from darknet_py.train.step import TrainStep
from tests.support import UNRECORDED_LAYERS, plan_of

NET = "[net] width=8 height=8 channels=4"
IMAGES = torch.rand(2, 4, 8, 8, generator=torch.Generator().manual_seed(0))


def run(layers):
    network = Network(plan_of(f"{NET} {layers}")).eval()
    return network, network(IMAGES)[0]


def test_local_with_one_kernel_everywhere_is_a_convolution():
    network, _ = run("[local] filters=3 size=3 pad=1 activation=linear")
    kernel = network.layers[0].kernel.data
    kernel[:] = kernel[0].clone()
    expected = F.conv2d(IMAGES, kernel[0].view(3, 4, 3, 3), padding=1)
    assert torch.allclose(network(IMAGES)[0], expected, atol=1e-6)


def test_implicit_scales_channels_by_its_own_values():
    network, output = run("[empty] [implicit] filters=4 mean=1 [scale_channels] from=0")
    assert torch.equal(output, IMAGES * network.layers[1].values)


def test_normalization_follows_darknets_running_sum():
    squares = IMAGES.square()
    running = [squares[:, 0]]
    for channel in range(1, 4):
        entering = squares[:, channel + 1] if channel < 3 else 0
        running.append(running[-1] + entering - (squares[:, channel - 2] if channel > 1 else 0))
    expected = IMAGES * (2 + 0.1 * torch.stack(running, 1)) ** -0.75
    assert torch.allclose(run("[lrn] size=3 alpha=.1 kappa=2")[1], expected)


@pytest.mark.parametrize(("first", "second"), [("reorg", "reorg3d"), ("reorg3d", "reorg")])
def test_each_reversed_reorg_undoes_the_other(first, second):
    assert torch.equal(run(f"[{first}] stride=2 [{second}] stride=2 reverse=1")[1], IMAGES)


def test_zero_nonmax_keeps_only_local_maxima():
    peaks = F.max_pool2d(IMAGES, 3, 1, 1) == IMAGES
    assert torch.equal(run("[max] size=3 maxpool_zero_nonmax=1")[1], IMAGES * peaks)


def test_a_shortcut_from_a_larger_map_samples_it():
    output = run("[empty] [max] stride=2 [shortcut] from=0")[1]
    assert torch.equal(output, F.max_pool2d(IMAGES, 2) + IMAGES[..., ::2, ::2])


def test_crop_takes_the_centre_and_in_training_other_parts():
    network, output = run("[crop] crop_width=4 crop_height=4")
    assert torch.equal(output, 2 * IMAGES[..., 2:6, 2:6] - 1)
    ramp = torch.linspace(0, 1, 8).expand(200, 4, 8, 8)
    lefts = (network.train()(ramp)[0][:, 0, 0, 0] + 1) / 2 * 7
    assert [lefts.min().item(), lefts.max().item()] == pytest.approx([0, 4], abs=0.2)


@pytest.mark.parametrize("layers", UNRECORDED_LAYERS)
def test_training_moves_every_stored_array(layers):
    torch.manual_seed(0)
    top = "[connected] output=2 activation=linear [softmax]"
    network = Network(plan_of(f"{NET} batch=2 decay=0 [conv] filters=4 {layers} {top}"))

    def arrays():
        return [t.clone() for m in network.layers for t in m.stored_tensors().values()]

    before, pixels = arrays(), (255 * IMAGES).byte().permute(0, 2, 3, 1)
    step = TrainStep(network, Compute(torch.device("cpu")))
    step.compute_gradients(1, IterationBatch(pixels[None], torch.eye(2)[None], (2,)))
    step.update(1, 0.1)
    assert not any(map(torch.equal, before, arrays()))


def test_official_cfgs_without_a_recording_run_or_name_their_line(testdata):
    recorded = {path.stem for path in testdata.glob("parity/zoo/*.npz")}
    refused = []
    for path in sorted(testdata.glob("darknet-cfg/*.cfg")):
        if path.stem in recorded:
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                plan = load_plan(path)
        except DarknetError as error:
            assert error.where.line and "not supported" in error.cause, error
            refused.append(path.stem)
            continue
        with torch.device("meta"):
            raws = Network(plan)(torch.empty(1, *plan.layers[0].previous))
        assert [raw.shape[1:] for raw in raws] == [plan.shapes[i] for i in plan.raw_outputs]
        assert plan.heads or plan.classes == 1000
    assert refused == ["crnn.train", "gru", "lstm.train", "rnn", "rnn.train"]  # the text models
