"""Compares a step with a fast path and without it, on the run's own images."""

import math
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import torch

from darknet_py.errors import DarknetError
from darknet_py.nn.device.checking import Disagreement, Results, compare
from darknet_py.train.fast.passes import FastPasses
from darknet_py.train.fast.paths import FastPaths
from darknet_py.train.loader import IterationBatch
from darknet_py.train.passes.inputs import PassSetup
from darknet_py.train.step import RunPass, TrainStep

# The plain step needs more memory than the fast one, so they are compared on a small sample.
_SAMPLE_MINI_BATCHES, _SAMPLE_IMAGES, _SAMPLE_SIDE = 2, 3, 384
_LEAST_JITTER = 1e-5
_MOST_SIZE_RATIO = 4
_SIZES = "the sizes of the layers' gradients"


class PathCheck:
    """Remembers what has been checked. A check changes neither the network nor its gradients."""

    def __init__(self, step: TrainStep, passes: FastPasses) -> None:
        self._step, self._passes = step, passes
        self._checked: set[Hashable] = set()

    def pending(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> list[str]:
        """Those of `paths` that would run code which has not been checked yet."""
        setup = self._passes.setup(iteration, batch, paths)
        ours = paths.without("cudnn_search").in_use  # the search only picks among cuDNN's kernels
        return [path for path in ours if _case(path, setup) not in self._checked]

    def check(self, path: str, iteration: int, batch: IterationBatch, paths: FastPaths) -> bool:
        """Raises if `path` fails. Returns False if this batch overflows, and so shows nothing."""
        setup = self._passes.setup(iteration, batch, paths)
        if path == "cuda_graphs":
            got, expected, rounded_anew = self._replayed(iteration, batch, setup)
        else:
            got, expected, rounded_anew = self._sampled(path, iteration, batch, paths)
        if not compare(got, expected, self._step.compute.dtype, rounded_anew):
            return False
        # Rounding can turn a deep network's gradients any way, but each keeps about its length.
        if _SIZES in got:
            ratios = (got[_SIZES] + 1e-20) / (expected[_SIZES] + 1e-20)
            if (ratios.log().abs() > math.log(_MOST_SIZE_RATIO)).float().mean().item() > 0.25:
                raise Disagreement(f"{_SIZES} differed from the plain code's")
        self._checked.add(_case(path, setup))
        return True

    def forget_graphs(self) -> None:
        self._checked = {case for case in self._checked if not isinstance(case, PassSetup)}

    def _replayed(
        self, iteration: int, batch: IterationBatch, setup: PassSetup
    ) -> tuple[Results, Results, Results]:
        """The first pass as a new graph, and twice without one."""
        first = replace(batch, images=batch.images[: setup.mini_batches])
        expected = self._results(iteration, first, setup)
        # A GPU adds gradients up in varying order. Another loss scale rounds them all anew, which
        # shows how far that can move them.
        rounded_anew = self._results(iteration, first, setup, factor=0.9)
        self._results(iteration, first, setup, self._passes.record)
        return self._results(iteration, first, setup, self._passes.replay), expected, rounded_anew

    def _sampled(
        self, path: str, iteration: int, batch: IterationBatch, paths: FastPaths
    ) -> tuple[Results, Results, Results]:
        """A sample of the batch with `path`, and twice without it."""
        setups = [
            self._passes.setup(iteration, batch, own)
            for own in (paths.through(path), paths.before(path))
        ]
        sample = self._sample(batch, min(setups[0].mini_batches, _SAMPLE_MINI_BATCHES))
        fast, plain = (
            setup._replace(
                shape=sample.images.shape[1:],
                mini_batches=min(setup.mini_batches, _SAMPLE_MINI_BATCHES),
                cudnn_search=False,
            )
            for setup in setups
        )
        return (
            self._results(iteration, sample, fast),
            self._results(iteration, sample, plain),
            self._results(iteration, self._jittered(sample), plain),
        )

    def _sample(self, batch: IterationBatch, mini_batches: int) -> IterationBatch:
        """A few images, cropped if the network takes that size. Their truths need not fit them."""
        images, truths = (x[:mini_batches, :_SAMPLE_IMAGES] for x in (batch.images, batch.truths))
        plan, (width, height) = self._step.network.plan, (min(x, _SAMPLE_SIDE) for x in batch.size)
        if plan.heads:
            with suppress(DarknetError):
                plan.at_size(width, height)
                images = images[:, :, :height, :width]
        return replace(batch, images=images.to(self._step.compute.device), truths=truths)

    def _jittered(self, batch: IterationBatch) -> IterationBatch:
        """With each pixel off by about one rounding error."""
        jitter = max(_LEAST_JITTER, torch.finfo(self._step.compute.dtype).eps)
        factors = torch.empty_like(batch.images, dtype=torch.float32)
        factors.normal_(1, jitter, generator=torch.Generator(factors.device).manual_seed(0))
        return replace(batch, images=factors.mul_(batch.images))

    def _results(
        self,
        iteration: int,
        batch: IterationBatch,
        setup: PassSetup,
        run_pass: RunPass | None = None,
        factor: float = 1,
    ) -> Results:
        """All that the batch's passes compute or change, with the loss scale times `factor`."""
        step = self._step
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


def _case(path: str, setup: PassSetup) -> Hashable:
    """What decides which code a path runs. Only a graph depends on the sizes."""
    if path == "cuda_graphs":
        return setup
    return path, setup.mini_batches > 1, setup.without_gradient
