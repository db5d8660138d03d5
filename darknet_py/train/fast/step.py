"""Computes a step's gradients by the fast paths that work here, and falls back when one fails."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace

import torch

from darknet_py.errors import DarknetError, first_line, option, warn
from darknet_py.nn.device.checking import warn_of_dropping
from darknet_py.nn.device.cuda_graphs import CudaGraphs
from darknet_py.processes.signals import shielding_subprocesses
from darknet_py.train.fast.check import add_checked_graph, check_path
from darknet_py.train.fast.passes import pass_setup, replaying
from darknet_py.train.fast.paths import PATH_NAMES, PLAIN, FastPaths
from darknet_py.train.loader import IterationBatch
from darknet_py.train.norms import is_synchronised
from darknet_py.train.passes.inputs import PassSetup
from darknet_py.train.step import TrainStep


class FastStep:
    """Wraps a `TrainStep`. Its `paths` lose those that fail, and shrink when memory runs out."""

    def __init__(
        self,
        step: TrainStep,
        paths: FastPaths = PLAIN,
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`note` hears of the choice, and of later changes."""
        self._step, self._note, self._net = step, note, step.network.plan.net
        self._is_synchronised = is_synchronised(self._net, step.ranks)
        if self._is_synchronised:  # the processes would drop paths apart, and fall out of step
            paths = PLAIN
        if self._net.cross_iteration_bn > 1:  # compiled batch norm takes its own statistics
            paths = paths.without("fused_norm")
        self.paths = paths
        self._checked: set[Hashable] = set()
        self._graphs: CudaGraphs[torch.Tensor] = CudaGraphs()  # each has passed its check
        if names := [PATH_NAMES[path] for path in paths.to_check]:
            note(f"Fast paths, each checked against the plain step first: {', '.join(names)}.")
        if self.paths.fused_norm:
            note(f"Compiling takes {'seconds' if step.compute.is_cuda else 'minutes'} at first.")
        if self.paths.cudnn_search:
            note("The run pauses at each new input size, while cuDNN times its algorithms.")

    # If Ctrl-C reached the compiler's subprocess, compiling would be recorded as having failed.
    @shielding_subprocesses()
    def compute_gradients(self, iteration: int, batch: IterationBatch) -> float | None:
        """Returns the loss, or None if even one mini-batch at a time does not fit in memory."""
        loss = self._with_fallbacks(iteration, batch)
        can_widen = self._step.compute.dtype == torch.float16 and not self._is_synchronised
        return self._again_in_fp32(iteration, batch) if can_widen and self._is_lost(loss) else loss

    def _with_fallbacks(self, iteration: int, batch: IterationBatch) -> float | None:
        while True:
            paths, suspect = self.paths, None
            try:
                setup = pass_setup(self._step, iteration, batch, paths)
                for suspect in paths.to_check:
                    if not self._check_once(suspect, iteration, batch, setup):
                        # This batch goes without it. The next one is checked again.
                        paths = paths.before(suspect).without("pass_pixels")
                        setup = pass_setup(self._step, iteration, batch, paths)
                        break
                suspect = None
                return self._run(iteration, batch, setup, paths.cuda_graphs)
            except Exception as error:
                if self._step.compute.is_out_of_memory(error):
                    fallback = self._needing_less_memory(batch)
                elif self.paths == PLAIN:
                    raise
                else:  # if no fast path is to blame, the plain step raises it again in the end
                    fallback = self._without(suspect or self.paths.in_use[-1], error)
            # Only here, outside the handler, have the failed pass's tensors been freed.
            self._start_afresh()
            if fallback is None:
                return None
            self.paths = fallback

    def _check_once(
        self, path: str, iteration: int, batch: IterationBatch, setup: PassSetup
    ) -> bool:
        """Checks the code that `path` runs for this `setup`, unless that has been done."""
        step, graphs = self._step, self._graphs
        if path == "cuda_graphs":
            return setup in graphs or add_checked_graph(step, iteration, batch, setup, graphs)
        case = path, setup.mini_batches > 1, setup.without_gradient  # sizes change no code
        if case not in self._checked and check_path(step, iteration, batch, self.paths, path):
            self._checked.add(case)
        return case in self._checked

    def _run(self, iteration: int, batch: IterationBatch, setup: PassSetup, replays: bool) -> float:
        run_pass = replaying(self._graphs) if replays else None
        return self._step.compute_gradients(iteration, batch, setup, run_pass).item()

    def _again_in_fp32(self, iteration: int, batch: IterationBatch) -> float | None:
        """Some GPUs, such as the GTX 16 series, compute NaN in fp16 where fp32 is sound."""
        paths, self.paths = self.paths, replace(self.paths, pass_pixels=self.paths.pass_pixels // 2)
        self._set_precision(torch.float32)
        loss = self._with_fallbacks(iteration, batch)
        if self._is_lost(loss):  # fp16 is not to blame
            self.paths = paths
            self._set_precision(torch.float16)
        else:
            warn(f"training goes on in fp32, as fp16 gave no finite step at iteration {iteration}")
        return loss

    def _is_lost(self, loss: float | None) -> bool:
        """Whether the step overflowed in a way that a lower loss scale cannot mend."""
        if loss is None:
            return False
        optimizer = self._step.optimizer
        is_unscaled = optimizer.loss_scale.item() <= 1
        return not math.isfinite(loss) or (is_unscaled and not optimizer.gradients.isfinite().all())

    def _without(self, path: str, error: Exception) -> FastPaths:
        if self._step.compute.has_crashed():
            remedy = f"if that happens again after resuming, add {option('-plain', 'plain=True')}"
            raise DarknetError(f"the GPU has crashed with {first_line(error)}; {remedy}") from error
        warn_of_dropping("training", PATH_NAMES[path], error)
        paths = self.paths.without(path)
        if path == "fused_norm":
            # Unfused, a pass needs a third more memory, and on a CPU merging no longer pays.
            pixels = paths.pass_pixels * 3 // 4 if self._step.compute.is_cuda else 0
            return replace(paths, pass_pixels=pixels)
        return paths

    def _needing_less_memory(self, batch: IterationBatch) -> FastPaths | None:
        """The next thing to try that leaves the result as it is."""
        if self._is_synchronised:  # the other processes wait inside their passes
            cause = "out of memory; with sync_bn, raise subdivisions yourself"
            raise DarknetError(cause, self._net.place_of("subdivisions")) from None
        paths, pixels = self.paths, math.prod(batch.images.shape[1:4])
        if (merged := paths.mini_batches_per_pass(batch.subdivisions, pixels)) > 1:
            smaller = replace(paths, pass_pixels=merged * pixels * 3 // 4)
            count = smaller.mini_batches_per_pass(batch.subdivisions, pixels)
            self._note(
                f"Out of memory with {merged} mini-batches in a pass; going on with {count}."
            )
            return smaller
        if paths.cuda_graphs:
            self._note("Out of memory with CUDA graphs; going on without them.")
            return paths.without("cuda_graphs")
        return None

    def _set_precision(self, dtype: torch.dtype) -> None:
        self._step.set_precision(dtype)
        self._checked.clear()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._graphs = CudaGraphs()
        self._step.compute.release_memory()
        self._step.discard()
