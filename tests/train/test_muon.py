import numpy as np
import pytest
import torch

from darknet_py.nn.device.compute import Compute
from darknet_py.train.muon import Muon, blank_state
from tests.support import DEVICES
from tests.train.steps import META, RATE, batch_of, history, iterate, step_of


def optimizer_of(*kernels, rate=0.01, momentum=0.9):
    group = {"params": list(kernels), "lr": rate, "momentum": momentum, "weight_decay": 0}
    optimizer = Muon([group])
    optimizer.state.update({kernel: blank_state(kernel) for kernel in kernels})
    return optimizer


def steps_for(kernels, gradients, optimizer=None):
    before = [kernel.clone() for kernel in kernels]
    for kernel, gradient in zip(kernels, gradients, strict=True):
        kernel.grad = torch.empty_like(kernel).copy_(gradient)
    (optimizer or optimizer_of(*kernels)).step()
    return [old - new for old, new in zip(before, kernels, strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_a_step_keeps_the_gradients_directions_and_makes_their_lengths_alike(seed):
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    filters, inputs = rng.choice([8, 24, 64]), rng.choice([1, 3, 40])
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    kernel = torch.randn(filters, inputs, 3, 3).to(memory_format=layout)
    left, lengths, right = torch.linalg.svd(torch.randn(filters, inputs * 9), full_matrices=False)
    lengths = torch.logspace(0, -1.5, len(lengths)) * 10.0 ** rng.integers(-6, 6)
    even = 0.01 * kernel.norm() / len(lengths) ** 0.5

    [step] = steps_for([kernel], [(left * lengths @ right).view(kernel.shape)])

    along = left.T @ step.flatten(1) @ right.T / even
    assert along.diag().min() > 0.65 and along.diag().max() < 1.25
    assert (along - along.diag().diag()).abs().max() < 0.02


def test_layers_and_blocks_that_are_computed_together_do_not_affect_each_other():
    torch.manual_seed(0)
    kernels = [torch.ones(filters, 16, 3, 3) for filters in (128, 64, 72, 67)]
    gradients = [torch.randn_like(x) * 10**i for i, x in enumerate(kernels)]
    together = steps_for([x.clone() for x in kernels], gradients)
    for kernel, gradient, step in zip(kernels, gradients, together, strict=True):
        torch.testing.assert_close(steps_for([kernel.clone()], [gradient])[0], step)
    [half] = steps_for([kernels[0][:64].clone()], [gradients[0][:64]])
    torch.testing.assert_close(half, together[0][:64])


def test_a_kernel_of_zeros_learns_and_one_without_a_gradient_stays():
    kernels = [torch.zeros(8, 4, 3, 3), torch.ones(8, 4, 3, 3)]
    learnt, stayed = steps_for(kernels, [torch.ones(8, 4, 3, 3), torch.zeros(8, 4, 3, 3)])
    assert (learnt > 0).all() and not stayed.any()


def test_a_gradient_too_large_to_square_is_dropped():
    assert not steps_for([torch.ones(8, 4, 3, 3)], [torch.full((8, 4, 3, 3), 1e25)])[0].any()


def test_a_step_that_overflowed_in_fp16_changes_nothing():
    kernel = torch.ones(8, 4, 3, 3)
    optimizer = optimizer_of(kernel)
    steps_for([kernel], [torch.randn_like(kernel)], optimizer)
    momentum = optimizer.state[kernel]["muon_momentum"].clone()
    optimizer.found_inf = torch.ones(())
    assert not steps_for([kernel], [torch.randn_like(kernel)], optimizer)[0].any()
    assert torch.equal(optimizer.state[kernel]["muon_momentum"], momentum)


@pytest.mark.parametrize("device", DEVICES)
def test_only_kernels_before_a_batch_norm_learn_by_it_each_by_a_share_of_its_norm(device):
    keys, compute = ("net.adam=1", "net.decay=0"), Compute(torch.device(device))
    before, after = history(*keys, "net.muon=5", compute=compute)
    by_adam = history(*keys, compute=compute)[1]
    shares = []
    for old, new, other in zip(before, after, by_adam, strict=True):
        for name in old:
            if name == "kernel" and "scale" in old:
                shares.append(((new[name] - old[name]).norm() / old[name].norm()).item())
            else:
                torch.testing.assert_close(new[name], other[name])
    assert min(shares) > 0.4 * 5 * RATE and max(shares) < 1.2 * 5 * RATE


def test_it_never_reads_a_value_on_the_host():
    assert iterate(step_of("net.muon=5", compute=META), 1, batch_of()).is_meta
