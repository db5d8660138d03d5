"""Runs a step's passes by given fast paths, whether or not those have been checked."""

import math

import torch
from torch import Tensor

from darknet_py.nn.device.cuda_graphs import CudaGraphs
from darknet_py.train.fast.paths import FastPaths
from darknet_py.train.loader import IterationBatch
from darknet_py.train.passes.inputs import PassInputs, PassSetup
from darknet_py.train.step import TrainStep

# A graph's truths are padded to this length, or to 3, 9... times it, so that few graphs are needed.
_SHORTEST_PADDING = 35


class FastPasses:
    """Turns fast paths into a `PassSetup`, and keeps a CUDA graph for each distinct one."""

    def __init__(self, step: TrainStep) -> None:
        self._step = step
        self._graphs: CudaGraphs[Tensor] = CudaGraphs()

    def setup(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> PassSetup:
        heads, pixels, padding = self._step.network.plan.heads, batch.images.shape[1:4], None
        if heads and paths.cuda_graphs:
            padding, needed = _SHORTEST_PADDING, max(batch.truth_counts)
            while padding < needed:
                padding = min(3 * padding, max(needed, heads[-1].max))
        return self._step.passes.setup(iteration, batch)._replace(
            mini_batches=paths.mini_batches_per_pass(batch.subdivisions, math.prod(pixels)),
            padding=padding,
            fused_norm=paths.fused_norm,
            fused_deltas=paths.fused_deltas,
            cudnn_search=paths.cudnn_search,
        )

    def compute_gradients(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> Tensor:
        run_pass = self.replay if paths.cuda_graphs else None
        setup = self.setup(iteration, batch, paths)
        return self._step.compute_gradients(iteration, batch, setup, run_pass)

    def record(self, setup: PassSetup, inputs: PassInputs) -> Tensor:
        """Records a pass as a graph. It leaves gradients that mean nothing, and no loss."""

        def run(*static: Tensor) -> Tensor:
            return self._step.run_pass(setup, PassInputs(*static))

        self._graphs.record(setup, run, inputs)
        return torch.zeros(())

    def replay(self, setup: PassSetup, inputs: PassInputs) -> Tensor:
        return self._graphs.replay(setup, inputs).clone()  # the next replay overwrites the original

    def drop_graphs(self) -> None:
        self._graphs = CudaGraphs()
