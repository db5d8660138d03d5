import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from darknet_py import DarknetError, Network
from darknet_py.nn.norms.batch import CrossMiniBatchNorm
from tests.support import floats, plan_of

NET = "[net] width=12 height=10 channels=8 max_batches=100"


def network_of(layers):
    torch.manual_seed(0)
    return Network(plan_of(f"{NET} {layers}"))


def test_cmbns_last_mini_batch_takes_the_whole_iterations_statistics():
    network = network_of("subdivisions=3 [conv] filters=2 batch_normalize=2 activation=linear")
    for _ in range(2):
        parts = [torch.randn(40, 8, 10, 12) + shift for shift in (0, 1, 3)]
        last = [network(part)[0] for part in parts][-1]
        whole = F.batch_norm(network.layers[0].conv(torch.cat(parts)), None, None, training=True)
        assert torch.allclose(last, whole[-40:], atol=5e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cmbn_back_propagates_by_the_ordinary_formula(dtype):
    torch.manual_seed(0)
    norm = CrossMiniBatchNorm(2)
    norm.restart(2)
    first, x, gradient = (torch.randn(3, 4, 2, 5, 5) + 1).to(dtype)
    norm(first)
    normalised = norm(x.requires_grad_())
    normalised.backward(gradient)
    both, axes, normalised, gradient = (
        torch.cat([first, x]).float(),
        (0, 2, 3),
        normalised.float(),
        gradient.float(),
    )
    variance = both.square().mean(axes, True) * 100 / 99 - both.mean(axes, True) ** 2
    centred = (
        gradient - gradient.mean(axes, True) - normalised * (gradient * normalised).mean(axes, True)
    )
    assert torch.allclose(
        x.grad.float(), centred / (variance + 1e-5).sqrt(), atol=8 * torch.finfo(dtype).eps
    )


@pytest.mark.parametrize(
    ("iteration", "ramp", "side"), [(0, 0, 1), (51, 0.6, 3), (85, 1, 5), (99, 1, 5)]
)
def test_dropblock_grows_and_drops_one_square_in_a_channel(iteration, ramp, side):
    network, ones = (
        network_of("[dropout] dropblock=1 dropblock_size_abs=5 probability=.2"),
        torch.ones(300, 8, 10, 12),
    )
    network.begin_iteration(iteration)
    [output] = network(ones)
    dropped = (output == 0).flatten(0, 1)
    fired = dropped[dropped.any((1, 2))]
    assert len(fired) / len(dropped) == pytest.approx(
        1 - (1 - 0.2 * ramp / side**2) ** 120, abs=0.03
    )
    assert all((fired.any(axis).sum(1) == side).all() for axis in (1, 2))
    assert (fired.sum((1, 2)) == side**2).all()
    assert torch.allclose(output.mean((1, 2, 3)), torch.ones(300))
    assert network.eval()(ones)[0].equal(ones)


def test_dropblock_moves_a_block_that_overhangs_to_the_near_edge():
    network = network_of("[dropout] dropblock=1 dropblock_size_abs=5 probability=1")
    columns = (network(torch.ones(1500, 8, 10, 12))[0] == 0).any(2).flatten(0, 1)
    starts = columns[columns.any(1)].int().argmax(1).bincount()
    # Of the 12 columns, 8 to 11 overhang and become 1 to 4.
    assert (12 * starts / starts.sum()).tolist() == pytest.approx(
        [1, 2, 2, 2, 2, 1, 1, 1], abs=0.15
    )


def test_spatial_dropout_drops_whole_channels():
    [output] = network_of("[dropout] spatial=1 probability=.5")(torch.ones(9, 8, 10, 12))
    assert set(output.mean((2, 3)).flatten().tolist()) == {0, 2}


def test_drop_connect_drops_the_branch_of_whole_images():
    network, ones = (
        network_of("[empty] [empty] [shortcut] from=0 drop_connect=.5"),
        torch.ones(20, 8, 10, 12),
    )
    assert set(network(ones)[0].mean((1, 2, 3)).tolist()) == {1, 3}
    assert network.eval()(ones)[0].equal(2 * ones)


def test_hard_swish():
    x = 4 * torch.randn(1, 8, 10, 12)
    assert torch.allclose(
        network_of("[activation] activation=hard_swish")(x)[0], x * (x + 3).clamp(0, 6) / 6
    )


def test_prelus_slopes_act_below_zero_and_end_the_layers_arrays():
    network, x = network_of("[conv] filters=2 activation=prelu"), torch.randn(1, 8, 10, 12)
    slopes = network.layers[0].prelu.weight.data.copy_(torch.tensor([0.5, -2]))
    linear = network.layers[0].conv(x)
    assert torch.allclose(
        network(x)[0], torch.where(linear > 0, linear, linear * slopes[:, None, None])
    )
    network.save_weights("net.weights")
    assert np.array_equal(floats("net.weights")[18:], slopes)
    with pytest.raises(DarknetError, match="can have prelu"):
        network_of("[activation] activation=prelu")


def test_the_bias_prior_expects_8_objects_at_640():
    bias = network_of("[conv] filters=8 stride=2 [yolo] classes=3 bias_prior=1").layers[0].conv.bias
    assert bias.tolist() == pytest.approx(
        [0] * 4 + [math.log(8 / 320**2)] + [math.log(0.6 / 2.01)] * 3
    )
