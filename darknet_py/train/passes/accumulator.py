"""Runs an iteration's forward and backward passes, and adds up their gradients.

Nothing here waits for the device or reads a value from it.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.loss.adversarial import attack
from darknet_py.loss.rules import training_rule
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.module import PassContext, size_of
from darknet_py.nn.network import Network
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.train.loader import IterationBatch
from darknet_py.train.optimizer import Optimizer
from darknet_py.train.passes.fast_paths import PLAIN, FastPaths
from darknet_py.train.passes.graphs import PassGraphs
from darknet_py.train.passes.kernel_cast import KernelCast
from darknet_py.train.passes.layer_noise import LayerNoise

# Compiled code and graphs get truths padded to this length, or to 3, 9... times it. A batch or a
# grid is unlikely to have such a size. The compiler assumes that equal sizes always stay equal.
_SHORTEST_PADDING = 35


class PassSetup(NamedTuple):
    """All that an iteration's passes have in common. Each distinct one needs its own CUDA graph."""

    mini_batches: int  # in one pass
    subdivisions: int
    shape: torch.Size  # of one mini-batch's images
    padding: int | None  # the length of the truths; None leaves each pass its own
    without_gradient: frozenset[int]  # layers
    is_adversarial: bool


class PassInputs(NamedTuple):
    """The tensors of one pass over N images."""

    pixels: Tensor  # (N, H, W, C) from 0 to 255
    truths: Tensor  # (N, T, 5), or a classifier's (N, classes)
    seen: Tensor  # (N,) the images trained on by the end of each one's mini-batch
    noise: Tensor  # (N, count) for the layers that draw random numbers


class Accumulator:
    """Puts an iteration's gradients in the optimiser's buffer, by the plain step or a fast one."""

    def __init__(
        self, network: Network, optimizer: Optimizer, compute: Compute, seed: int, delay: int = 0
    ) -> None:
        """Layers thaw `delay` iterations late, in step with a process that is so far behind."""
        self._delay = delay
        self._network, self._optimizer, self._compute = network, optimizer, compute
        self._plan = network.plan
        self._rules = {
            fused: training_rule(network.plan, fused).to(compute.device) for fused in (False, True)
        }
        self._cast = KernelCast(network, compute.dtype)
        self._noise = LayerNoise(network, compute.device, seed)
        self._graphs = PassGraphs()
        self.parameters: list[Tensor] = [x for x in network.parameters() if x.requires_grad]
        norms = [module for module in network.modules() if isinstance(module, BatchNorm)]
        self.statistics = [x for norm in norms for x in norm.state]
        self._committed = [x.clone() for x in self.statistics]
        network.train_unfrozen()

    def accumulate(
        self,
        iteration: int,
        batch: IterationBatch,
        paths: FastPaths = PLAIN,
        first: int | None = None,
    ) -> Tensor:
        """Run the batch's mini-batches, or only the `first` so many. Returns Darknet's loss."""
        setup, costs = self._begin(iteration, batch, paths), []
        run: Callable[..., Tensor] = partial(self._forward_backward, setup, paths)
        with self._compute.tuned(repeated=True):
            for inputs in self._passes(iteration, batch, setup, first or setup.subdivisions):
                costs.append(
                    self._graphs.replay(setup, inputs) if paths.cuda_graphs else run(*inputs)
                )
        return torch.stack(costs).sum()

    def commit(self) -> None:
        """After an update: `discard` now goes back to here."""
        _copy(self._committed, self.statistics)

    def discard(self) -> None:
        """Forget the gradients and the changes to batch norm's statistics since `commit`."""
        self._optimizer.gradients.zero_()
        _copy(self.statistics, self._committed)

    def changes_of_statistics(self) -> list[Tensor]:
        """Since the last update."""
        return [x - before for x, before in zip(self.statistics, self._committed, strict=True)]

    def setup(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> PassSetup:
        net, shape, padding = self._plan.net, batch.images.shape[1:], None
        if self._plan.heads and (paths.fused_deltas or paths.cuda_graphs):
            padding, needed = _SHORTEST_PADDING, max(batch.truth_counts)
            while padding < needed:
                padding = min(3 * padding, max(needed, self._plan.heads[-1].max) | 1)
        return PassSetup(
            paths.mini_batches_per_pass(batch.subdivisions, math.prod(shape[:3])),
            batch.subdivisions,
            shape,
            padding,
            self._layers_without_gradient(iteration - self._delay),
            bool(net.adversarial_lr and self._plan.heads and iteration > net.burn_in),
        )

    def has_graph(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> bool:
        return self.setup(iteration, batch, paths) in self._graphs

    def record_graph(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> None:
        """Record the graph that `accumulate` needs for this batch. Call it between iterations."""
        setup = self._begin(iteration, batch, paths)
        try:
            with self._compute.tuned(repeated=True):
                [inputs] = self._passes(iteration, batch, setup, setup.mini_batches)
                self._graphs.record(setup, partial(self._forward_backward, setup, paths), inputs)
        finally:
            self.discard()

    def drop_graphs(self) -> None:
        self._graphs = PassGraphs()

    def _begin(self, iteration: int, batch: IterationBatch, paths: FastPaths) -> PassSetup:
        self._network.begin_iteration(iteration, batch.subdivisions)
        if paths.cast_once:
            self._cast.refresh()
        return self.setup(iteration, batch, paths)

    def _passes(
        self, iteration: int, batch: IterationBatch, setup: PassSetup, end: int
    ) -> Iterator[PassInputs]:
        """The inputs of each pass over the mini-batches before `end`. Run each before the next."""
        net, device, count = self._plan.net, self._compute.device, setup.shape[0]
        earlier = (iteration - 1) * net.images_per_iteration
        for start in range(0, end, setup.mini_batches):
            own = slice(start, start + setup.mini_batches)
            pixels, truths = (
                x[own].flatten(0, 1).to(device, non_blocking=self._compute.is_cuda)
                for x in (batch.images, batch.truths)
            )
            truths = truths[:, : max(batch.truth_counts[own])]
            if setup.padding:
                truths = F.pad(truths, (0, 0, 0, setup.padding - truths.shape[1]))
            ends = earlier + count * torch.arange(own.start + 1, own.stop + 1, device=device)
            seen = ends[:, None].expand(-1, count).flatten().contiguous()
            if setup.is_adversarial:
                pixels = self._maybe_attacked(pixels.float(), iteration, start)
            noise = self._noise.draw(iteration, range(own.start, own.stop), count, batch.size)
            yield PassInputs(pixels, truths, seen, noise)

    def _forward_backward(self, setup: PassSetup, paths: FastPaths, *tensors: Any) -> Tensor:
        """One pass. Adds its gradients to the buffer, and returns its share of the loss."""
        inputs = PassInputs(*tensors)
        images = inputs.pixels.permute(0, 3, 1, 2) / 255
        kernels = self._cast.copies if paths.cast_once else self._cast.convert()
        context = PassContext(
            setup.mini_batches,
            self._cast.by_layer(kernels),
            self._noise.by_layer(inputs.noise, size_of(images)),
            paths.fused_norm,
        )
        rule = self._rules[paths.fused_deltas]
        with self._compute.autocast():
            outputs = self._network.outputs_of(
                rule.sources, images, setup.without_gradient, context
            )
        deltas, cost = rule(outputs, inputs.truths, size_of(images), inputs.seen)

        per_image = 1 / (setup.shape[0] * setup.subdivisions)
        scale = self._optimizer.loss_scale * -per_image  # a delta is a negative gradient
        # stopbackward may cut off some of the heads, or all.
        if reached := [i for i, output in enumerate(outputs) if output.requires_grad]:
            layout = self._compute.memory_format
            gradients = torch.autograd.grad(
                [outputs[i] for i in reached],
                [kernels.get(parameter, parameter) for parameter in self.parameters],
                [(deltas[i] * scale).contiguous(memory_format=layout) for i in reached],
                allow_unused=True,
            )
            self._optimizer.add_gradients(self.parameters, gradients)
        return cost * per_image

    def _maybe_attacked(self, pixels: Tensor, iteration: int, mini_batch: int) -> Tensor:
        """Self-adversarial training changes half of the mini-batches, by the toss of a coin."""
        if not self._noise.coin(iteration, mini_batch):
            return pixels
        net, images = self._plan.net, pixels.permute(0, 3, 1, 2) / 255
        noise = self._noise.draw(
            iteration, [mini_batch], len(images), size_of(images), for_attack=True
        )
        context = PassContext(noise=self._noise.by_layer(noise, size_of(images)))
        rate = net.adversarial_lr * iteration / net.max_batches
        return 255 * attack(self._network, images, rate, self._compute, context).permute(0, 2, 3, 1)

    def _layers_without_gradient(self, iteration: int) -> frozenset[int]:
        layers = self._plan.layers
        # Darknet compares stopbackward with the iterations already done.
        stops = [x.index for x in layers if x.stopbackward == 1 or x.stopbackward >= iteration]
        skipped = frozenset(layer.index for layer in layers if layer.onlyforward)
        return skipped.union(range(max(stops, default=-1) + 1))


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
