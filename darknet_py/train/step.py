"""One training step: an iteration's gradients, and the update of the weights."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from darknet_py.errors import DarknetError, first_line, warn
from darknet_py.nn.device.compute import Compute, copy_to_host
from darknet_py.nn.network import Network
from darknet_py.system.signals import shielding_subprocesses
from darknet_py.train.checkpoint.state import Arrays
from darknet_py.train.distributed.ranks import ALONE, Ranks
from darknet_py.train.ema import MovingAverage
from darknet_py.train.loader import IterationBatch
from darknet_py.train.norms import histories, is_synchronised, replace_norms, usable_paths
from darknet_py.train.optimizer import Optimizer
from darknet_py.train.passes.accumulator import Accumulator
from darknet_py.train.passes.fast_paths import PATH_NAMES, PLAIN, FastPaths
from darknet_py.train.passes.self_check import SelfCheck


class TrainStep:
    """Holds the network on its device, with the optimiser and the weights' moving average."""

    def __init__(
        self, network: Network, compute: Compute, ranks: Ranks = ALONE, seed: int = 0
    ) -> None:
        replace_norms(network, ranks)
        self.network = network.to(compute.device, memory_format=compute.memory_format)  # type: ignore[call-overload]
        self._compute, self._ranks = compute, ranks
        self._optimizer = Optimizer(network, compute)
        # With sync_bn all processes must run the same passes, though their iterations differ.
        self._is_synchronised = is_synchronised(network.plan.net, ranks)
        delay = ranks.rank if self._is_synchronised else 0
        self.accumulator = Accumulator(network, self._optimizer, compute, seed, delay)
        self.average = MovingAverage(network)
        self._self_check = SelfCheck(self.accumulator, self._optimizer, compute)
        self.fast_paths = PLAIN  # it loses those that fail, and shrinks when memory runs out
        self._note: Callable[[str], None] = lambda _: None

    def use(self, paths: FastPaths, note: Callable[[str], None] = lambda _: None) -> None:
        """Take these fast paths from now on. `note` hears of the choice, and of later changes."""
        paths = usable_paths(paths, self.network.plan.net, self._ranks)
        self.fast_paths, self._note = paths, note
        if names := [PATH_NAMES[name] for name, value in vars(paths).items() if value]:
            note(f"Fast paths, each checked against the plain step first: {', '.join(names)}.")

    # If Ctrl-C reached the compiler's subprocess, compiling would be recorded as having failed.
    @shielding_subprocesses()
    def compute_gradients(self, iteration: int, batch: IterationBatch) -> float | None:
        """Returns the loss, or None if even one mini-batch at a time does not fit in memory."""
        while True:
            if self.fast_paths.fused_norm and self._self_check.is_new(
                self.fast_paths, iteration, batch
            ):
                self._note("Compiling the training step. This iteration can take a few minutes.")
            try:
                paths = self._self_check.verified_paths(self.fast_paths, iteration, batch)
                self.fast_paths = paths or self.fast_paths
                return self.accumulator.accumulate(iteration, batch, paths or PLAIN).item()
            except Exception as error:
                if self._compute.is_out_of_memory(error):
                    if self._is_synchronised:  # the other processes wait inside their passes
                        cause = "out of memory; with sync_bn, raise subdivisions yourself"
                        place = self.network.plan.net.place_of("subdivisions")
                        raise DarknetError(cause, place) from None
                    fallback = self._needing_less_memory(batch)
                elif self.fast_paths == PLAIN:
                    raise
                else:  # if the fast paths are not to blame, the plain step raises it again
                    fallback, dropped = _safer(self.fast_paths)
                    warn(f"training goes on without {dropped}, after {first_line(error)}")
            # Only here, outside the handler, have the failed pass's tensors been freed.
            self.accumulator.drop_graphs()
            self._compute.release_memory()
            self.discard()
            if fallback is None:
                return None
            self.fast_paths = fallback

    def discard(self) -> None:
        """Forget all that has been computed since the last update."""
        self.accumulator.discard()

    def average_over_ranks(self) -> None:
        """Average the processes' gradients. As in Darknet, the first one's statistics count."""
        self._ranks.average(self._optimizer.gradients)
        self._ranks.broadcast(self.accumulator.statistics)

    def update(self, iteration: int, rate: float) -> None:
        with self._compute.tuned(repeated=True):
            self._optimizer.step(iteration, rate)
        self.average.update(iteration - self._ranks.size, iteration)
        self.accumulator.commit()

    def state(self) -> Arrays:
        """A copy of the optimiser's and the average's tensors."""
        return copy_to_host(self._state_tensors()) | self._optimizer.scaler_state()

    def restore(self, arrays: Arrays) -> None:
        """What the cfg has gained since they were saved, such as an unfrozen layer, starts anew."""
        if any(name.startswith("average/") for name in arrays):
            self.average.start()
        for name, tensor in self._state_tensors().items():
            if name in arrays and arrays[name].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(arrays[name]))
        self._optimizer.restore_scaler(arrays)
        self.accumulator.commit()

    def _state_tensors(self) -> dict[str, Tensor]:
        tensors = self._optimizer.tensors | self.average.tensors | histories(self.network)
        if self.network.plan.net.precise_bn:  # the weights file then holds other statistics
            tensors |= {f"statistics/{i}": x for i, x in enumerate(self.accumulator.statistics)}
        return tensors

    def _needing_less_memory(self, batch: IterationBatch) -> FastPaths | None:
        """The next thing to try that leaves the result as it is."""
        paths, pixels = self.fast_paths, math.prod(batch.images.shape[1:4])
        if (merged := paths.mini_batches_per_pass(batch.subdivisions, pixels)) > 1:
            smaller = replace(paths, pass_pixels=merged * pixels * 3 // 4)
            count = smaller.mini_batches_per_pass(batch.subdivisions, pixels)
            self._note(
                f"Out of memory with {merged} mini-batches in a pass; going on with {count}."
            )
            return smaller
        if paths.cuda_graphs:
            self._note("Out of memory with CUDA graphs; going on without them.")
            return replace(paths, cuda_graphs=False)
        return None


def _safer(paths: FastPaths) -> tuple[FastPaths, str]:
    """`paths` without those that are likeliest to have caused an error, and their name."""
    if paths.cuda_graphs:
        return replace(paths, cuda_graphs=False), PATH_NAMES["cuda_graphs"]
    if paths.fused_norm or paths.fused_deltas:
        return replace(paths, fused_norm=False, fused_deltas=False), "compiled code"
    return PLAIN, "fast paths"
