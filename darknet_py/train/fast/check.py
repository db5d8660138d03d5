"""Compares a step with a fast path and without it, on the run's own images.

A check raises if the path fails, and returns False if this batch overflows and so shows nothing.
It changes neither the network nor its gradients.
"""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from darknet_py.errors import DarknetError
from darknet_py.nn.device.checking import Disagreement, Results, compare
from darknet_py.nn.device.cuda_graphs import CudaGraphs
from darknet_py.train.fast.passes import pass_setup, replaying
from darknet_py.train.fast.paths import FastPaths
from darknet_py.train.loader import IterationBatch
from darknet_py.train.passes.inputs import PassInputs, PassSetup
from darknet_py.train.step import RunPass, TrainStep

# The plain step needs more memory than the fast one, so they are compared on a small sample.
_SAMPLE_MINI_BATCHES, _SAMPLE_IMAGES, _SAMPLE_SIDE = 2, 3, 384
_LEAST_JITTER = 1e-5
_MOST_SIZE_RATIO = 4
_SIZES = "the sizes of the layers' gradients"


def check_path(
    step: TrainStep, iteration: int, batch: IterationBatch, paths: FastPaths, path: str
) -> bool:
    """Runs a sample of the batch with `path`, and twice without it."""
    both = paths.through(path), paths.before(path)
    setups = [pass_setup(step, iteration, batch, own) for own in both]
    sample = _sample(step, batch, min(setups[0].mini_batches, _SAMPLE_MINI_BATCHES))
    fast, plain = (
        setup._replace(
            shape=sample.images.shape[1:],
            mini_batches=min(setup.mini_batches, _SAMPLE_MINI_BATCHES),
            cudnn_search=False,
        )
        for setup in setups
    )
    got, expected = (_results(step, iteration, sample, setup) for setup in (fast, plain))
    rounded_anew = _results(step, iteration, _jittered(sample, step.compute.dtype), plain)
    return _agree(got, expected, step.compute.dtype, rounded_anew)


def add_checked_graph(
    step: TrainStep,
    iteration: int,
    batch: IterationBatch,
    setup: PassSetup,
    graphs: CudaGraphs[Tensor],
) -> bool:
    """Runs the first pass twice without a graph, and then as a new one among `graphs`."""

    def record(setup: PassSetup, inputs: PassInputs) -> Tensor:
        graphs.record(setup, lambda *static: step.run_pass(setup, PassInputs(*static)), inputs)
        return torch.zeros(())  # a recording has no loss, and its gradients mean nothing

    first, dtype = replace(batch, images=batch.images[: setup.mini_batches]), step.compute.dtype
    expected = _results(step, iteration, first, setup)
    # A GPU adds gradients up in varying order. Another loss scale rounds them all anew, which
    # shows how far that can move them.
    rounded_anew = _results(step, iteration, first, setup, factor=0.9)
    if not compare(expected, expected, dtype, rounded_anew):  # so no graph goes unchecked
        return False
    _results(step, iteration, first, setup, record)
    got = _results(step, iteration, first, setup, replaying(graphs))
    return _agree(got, expected, dtype, rounded_anew)


def _agree(got: Results, expected: Results, dtype: torch.dtype, rounded_anew: Results) -> bool:
    if not compare(got, expected, dtype, rounded_anew):
        return False
    # Rounding can turn a deep network's gradients any way, but each keeps about its length.
    if _SIZES in got:
        ratios = (got[_SIZES] + 1e-20) / (expected[_SIZES] + 1e-20)
        if (ratios.log().abs() > math.log(_MOST_SIZE_RATIO)).float().mean().item() > 0.25:
            raise Disagreement(f"{_SIZES} differed from the plain code's")
    return True


def _sample(step: TrainStep, batch: IterationBatch, mini_batches: int) -> IterationBatch:
    """A few images, cropped if the network takes that size. Their truths need not fit them."""
    images, truths = (x[:mini_batches, :_SAMPLE_IMAGES] for x in (batch.images, batch.truths))
    plan, (width, height) = step.network.plan, (min(x, _SAMPLE_SIDE) for x in batch.size)
    if plan.heads:
        with suppress(DarknetError):
            plan.at_size(width, height)
            images = images[:, :, :height, :width]
    return replace(batch, images=images.to(step.compute.device), truths=truths)


def _jittered(batch: IterationBatch, dtype: torch.dtype) -> IterationBatch:
    """With each pixel off by about one rounding error."""
    jitter = max(_LEAST_JITTER, torch.finfo(dtype).eps)
    factors = torch.empty_like(batch.images, dtype=torch.float32)
    factors.normal_(1, jitter, generator=torch.Generator(factors.device).manual_seed(0))
    return replace(batch, images=factors.mul_(batch.images))


def _results(
    step: TrainStep,
    iteration: int,
    batch: IterationBatch,
    setup: PassSetup,
    run_pass: RunPass | None = None,
    factor: float = 1,
) -> Results:
    """All that the batch's passes compute or change, with the loss scale times `factor`."""
    try:
        # A merged pass adds its mini-batches up in fp16, where each alone may only just fit.
        with step.optimizer.scaled_by(factor / 4 / len(batch.images)):
            loss = step.compute_gradients(iteration, batch, setup, run_pass)
        step.optimizer.gradients.div_(factor)
        gradients = [x.grad for x in step.parameters if x.grad is not None]
        parts = {
            "the loss": [loss],
            "the kernels' gradients": [x for x in gradients if x.ndim > 1],
            _SIZES: [x.norm() for x in gradients if x.ndim > 1],
            "the biases' and scales' gradients": [x for x in gradients if x.ndim == 1],
            "batch norm's statistics": step.changes_of_statistics(),
        }
        return {name: torch.cat([x.flatten() for x in xs]) for name, xs in parts.items() if xs}
    finally:
        step.discard()
