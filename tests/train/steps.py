"""Helpers for tests that take single training steps."""

import copy

import torch

from darknet_py import Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.compute import Compute
from darknet_py.train.loader import IterationBatch
from darknet_py.train.step import TrainStep
from tests.support import PARITY

CFG = PARITY / "training/yolov4/net.cfg"
RATE, DECAY = 0.001, 0.05
CPU, META = Compute(torch.device("cpu")), Compute(torch.device("meta"))


def batch_of(subdivisions=2, images=2, size=(96, 64), seed=1):
    """Noise, with another number of truths in each mini-batch."""
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(256, (subdivisions, images, *size[::-1], 3), generator=generator)
    pixels //= torch.arange(1, subdivisions + 1).view(-1, 1, 1, 1, 1)  # and other statistics
    truths = torch.rand(subdivisions, images, subdivisions + 1, 5, generator=generator) / 2 + 0.2
    truths[..., 4] = torch.randint(2, truths.shape[:3], generator=generator)
    counts = tuple(range(2, subdivisions + 2))
    for own, count in zip(truths, counts, strict=True):
        own[:, count:] = 0
    return IterationBatch(pixels.byte(), truths, counts)


def step_of(*keys, compute=CPU, cfg=CFG):
    torch.manual_seed(0)
    return TrainStep(Network(load_plan(cfg, keys)), compute)


def iterate(step, iteration, batch, **setup):
    """One iteration without the checks of `FastStep`, which would read values on the host."""
    loss = step.compute_gradients(
        iteration, batch, step.passes.setup(iteration, batch)._replace(**setup)
    )
    step.update(iteration, RATE)
    return loss


def history(*keys, iterations=1, compute=CPU):
    """The stored tensors of each layer, at the start and after each iteration."""
    step, states = step_of(*keys, compute=compute), []
    for iteration in range(iterations + 1):
        if iteration:
            iterate(step, iteration, batch_of())
        states.append(copy.deepcopy([m.stored_tensors() for m in step.network.layers]))
    return states
