"""How a step's passes run with given fast paths, whether or not those have been checked."""

import math

from torch import Tensor

from darknet_py.nn.device.cuda_graphs import CudaGraphs
from darknet_py.train.fast.paths import FastPaths
from darknet_py.train.loader import IterationBatch
from darknet_py.train.passes.inputs import PassSetup
from darknet_py.train.step import RunPass, TrainStep

# A graph's truths are padded to this length, or to 3, 9... times it, so that few graphs are needed.
_SHORTEST_PADDING = 35


def pass_setup(
    step: TrainStep, iteration: int, batch: IterationBatch, paths: FastPaths
) -> PassSetup:
    """The plain step's setup, as `paths` change it. Each distinct one needs its own graph."""
    heads, pixels, padding = step.network.plan.heads, batch.images.shape[1:4], None
    if heads and paths.cuda_graphs:
        padding, needed = _SHORTEST_PADDING, max(batch.truth_counts)
        while padding < needed:
            padding = min(3 * padding, max(needed, heads[-1].max))
    return step.passes.setup(iteration, batch)._replace(
        mini_batches=paths.mini_batches_per_pass(batch.subdivisions, math.prod(pixels)),
        padding=padding,
        fused_norm=paths.fused_norm,
        fused_deltas=paths.fused_deltas,
        cudnn_search=paths.cudnn_search,
    )


def replaying(graphs: CudaGraphs[Tensor]) -> RunPass:
    """Each pass's loss is copied, as the next replay overwrites the original."""
    return lambda setup, inputs: graphs.replay(setup, inputs).clone()
