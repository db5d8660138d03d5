"""Compares each fast path with the plain step, on the run's own batch, before it is trusted.

Most of them cannot be tried on every GPU, driver and version of torch that users have. This
compares whole passes; `nn/device/compiler.py` also checks each compiled region on its own.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from darknet_py.errors import first_line, warn
from darknet_py.nn.device.compute import Compute
from darknet_py.train.loader import IterationBatch
from darknet_py.train.optimizer import Optimizer
from darknet_py.train.passes.accumulator import Accumulator, PassSetup
from darknet_py.train.passes.fast_paths import PATH_NAMES, PLAIN, FastPaths

PassResults = dict[str, Tensor]  # all that a pass computes or changes, by name

_LEAST_TOLERANCE = 2e-3
_ALLOWED_ROUNDING_ERRORS = 4
_MOST_SIZE_RATIO = 4
_LEAST_JITTER = 1e-5
_SIZES = "the sizes of the layers' gradients"


class SelfCheck:
    """Remembers what has been checked. A check changes neither the network nor its gradients."""

    def __init__(self, accumulator: Accumulator, optimizer: Optimizer, compute: Compute) -> None:
        self._accumulator, self._optimizer, self._compute = accumulator, optimizer, compute
        self._epsilon = torch.finfo(compute.dtype).eps
        self._least_tolerance = max(_LEAST_TOLERANCE, _ALLOWED_ROUNDING_ERRORS * self._epsilon)
        self._checked: set[Hashable] = set()

    def is_new(self, paths: FastPaths, iteration: int, batch: IterationBatch) -> bool:
        """Whether this iteration runs code that has not been compiled and checked yet."""
        return _case(self._accumulator.setup(iteration, batch, paths)) not in self._checked

    def verified_paths(
        self, paths: FastPaths, iteration: int, batch: IterationBatch
    ) -> FastPaths | None:
        """`paths` without those that fail, or None if this batch overflows and so shows nothing."""
        setup = self._accumulator.setup(iteration, batch, paths)
        if (case := _case(setup)) not in self._checked:
            passed = self._check_arithmetic(paths, iteration, batch, setup.mini_batches)
            if passed is None:
                return None
            paths = passed
            self._checked.add(case)
        if paths.cuda_graphs and not self._accumulator.has_graph(iteration, batch, paths):
            return self._check_new_graph(paths, iteration, batch)
        return paths

    def _check_arithmetic(
        self, paths: FastPaths, iteration: int, batch: IterationBatch, mini_batches: int
    ) -> FastPaths | None:
        wanted = {name: x for name, x in vars(paths).items() if x and name != "cuda_graphs"}
        if not wanted:
            return paths
        try:
            return self._compare(paths, wanted, iteration, batch, mini_batches)
        except (RuntimeError, MemoryError) as error:
            if not self._compute.is_out_of_memory(error):
                raise
        # The plain step needs more memory than the fast one, which may well fit.
        self._compute.release_memory()
        few = replace(batch, images=batch.images[:, :2], truths=batch.truths[:, :2])
        return self._compare(paths, wanted, iteration, few, mini_batches)

    def _compare(
        self,
        paths: FastPaths,
        wanted: dict[str, int],
        iteration: int,
        batch: IterationBatch,
        mini_batches: int,
    ) -> FastPaths | None:
        if "pass_pixels" in wanted:  # exactly one pass, also of fewer images
            wanted = wanted | {"pass_pixels": mini_batches * math.prod(batch.images.shape[1:4])}
        results = partial(self._results, iteration, mini_batches)
        expected = results(batch, PLAIN)
        # A deep network magnifies rounding errors, by a factor that depends on its weights. So
        # the tolerance follows from how far the plain step moves when its images are rounded anew.
        rounding_errors = _distances(results(self._jittered(batch, mini_batches), PLAIN), expected)
        if not all(distance < torch.inf for distance in rounding_errors.values()):
            return None
        tolerances = {
            name: self._least_tolerance + _ALLOWED_ROUNDING_ERRORS * x
            for name, x in rounding_errors.items()
        }

        def fault(**chosen: int) -> str | None:
            return self._fault(partial(results, batch, FastPaths(**chosen)), expected, tolerances)  # type: ignore[arg-type]

        if fault(**wanted) is None:
            return paths
        passed: dict[str, int] = {}
        failed: dict[str, list[str]] = {}
        for name, value in wanted.items():
            if reason := fault(**passed, **{name: value}):
                failed.setdefault(reason, []).append(PATH_NAMES[name])
                paths = self._without(paths, name)
            else:
                passed[name] = value
        for reason, names in failed.items():
            warn(f"training goes on without {' and '.join(names)}: {reason}")
        return paths

    def _without(self, paths: FastPaths, name: str) -> FastPaths:
        if name == "fused_norm":
            # Unfused, a pass needs a third more memory, and on a CPU merging no longer pays.
            paths = replace(paths, pass_pixels=self._compute.is_cuda * paths.pass_pixels * 3 // 4)
        return replace(paths, **{name: getattr(PLAIN, name)})

    def _check_new_graph(
        self, paths: FastPaths, iteration: int, batch: IterationBatch
    ) -> FastPaths | None:
        accumulator, eager = self._accumulator, replace(paths, cuda_graphs=False)
        results = partial(
            self._results, iteration, accumulator.setup(iteration, batch, paths).mini_batches, batch
        )
        expected = results(eager)
        if not all(x.isfinite().all() for x in expected.values()):
            return None

        def replayed() -> PassResults:
            accumulator.record_graph(iteration, batch, paths)
            return results(paths)

        if reason := self._fault(
            replayed, expected, dict.fromkeys(expected, self._least_tolerance)
        ):
            warn(f"training goes on without {PATH_NAMES['cuda_graphs']}: {reason}")
            accumulator.drop_graphs()
            return eager
        return paths

    def _fault(
        self, run: Callable[[], PassResults], expected: PassResults, tolerances: dict[str, float]
    ) -> str | None:
        """Why `run` cannot be trusted, or None if it can."""
        try:
            got = run()
        except Exception as error:
            if self._compute.is_out_of_memory(error):
                raise
            return f"building failed with {first_line(error)}"
        for name, distance in _distances(got, expected).items():
            if not math.isfinite(distance):
                return f"{name} overflowed, unlike the plain step's"
            if not distance <= tolerances[name]:
                return f"{name} differed from the plain step's by {distance:.1%}"
        # Rounding can turn a deep network's gradients any way, but each keeps about its length.
        if _SIZES in got:
            ratios = (got[_SIZES] + 1e-20) / (expected[_SIZES] + 1e-20)
            if (ratios.log().abs() > math.log(_MOST_SIZE_RATIO)).float().mean() > 0.25:
                return f"{_SIZES} differed from the plain step's"
        return None

    def _results(
        self, iteration: int, mini_batches: int, batch: IterationBatch, paths: FastPaths
    ) -> PassResults:
        accumulator = self._accumulator
        try:
            # A merged pass adds its mini-batches up in fp16, where each alone may only just fit.
            with self._optimizer.lowered_loss_scale(4 * mini_batches):
                loss = accumulator.accumulate(iteration, batch, paths, mini_batches)
            gradients = [x.grad for x in accumulator.parameters if x.grad is not None]
            parts = {
                "the loss": [loss],
                "the kernels' gradients": [x for x in gradients if x.ndim > 1],
                _SIZES: [x.norm() for x in gradients if x.ndim > 1],
                "the biases' and scales' gradients": [x for x in gradients if x.ndim == 1],
                "batch norm's statistics": accumulator.changes_of_statistics(),
            }
            return {name: torch.cat([x.flatten() for x in xs]) for name, xs in parts.items() if xs}
        finally:
            accumulator.discard()

    def _jittered(self, batch: IterationBatch, mini_batches: int) -> IterationBatch:
        """The first mini-batches, with each pixel off by about one rounding error."""
        images = batch.images[:mini_batches].to(self._compute.device)
        generator = torch.Generator(images.device).manual_seed(0)
        factors = torch.empty_like(images, dtype=torch.float32)
        factors.normal_(1, max(_LEAST_JITTER, self._epsilon), generator=generator)
        return replace(batch, images=factors.mul_(images))


def _case(setup: PassSetup) -> Hashable:
    """What decides which code runs. Other sizes run the same code."""
    return setup.mini_batches > 1, setup.without_gradient


def _distances(got: PassResults, expected: PassResults) -> dict[str, float]:
    """Each one's relative error. It is not finite if either side is not."""
    return {
        name: ((got[name] - x).norm() / x.norm().clamp(min=1e-20)).item()
        for name, x in expected.items()
    }
