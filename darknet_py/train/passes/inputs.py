"""Cuts an iteration's batch into the inputs of its passes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.loss.adversarial import attack
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.module import PassContext, size_of
from darknet_py.nn.network import Network
from darknet_py.train.loader import IterationBatch
from darknet_py.train.passes.layer_noise import LayerNoise


class PassSetup(NamedTuple):
    """All that an iteration's passes have in common. The fast paths change the defaults."""

    subdivisions: int
    shape: torch.Size  # of one mini-batch's images
    without_gradient: frozenset[int]  # layers
    is_adversarial: bool
    mini_batches: int = 1  # in one pass
    padding: int | None = None  # the length of the truths; None leaves each pass its own
    fused_norm: bool = False
    fused_deltas: bool = False
    cudnn_search: bool = False


class PassInputs(NamedTuple):
    """The tensors of one pass over N images."""

    pixels: Tensor  # (N, H, W, C) from 0 to 255
    truths: Tensor  # (N, T, 5), or a classifier's (N, classes)
    seen: Tensor  # (N,) the images trained on by the end of each one's mini-batch
    noise: Tensor  # (N, count) for the layers that draw random numbers


class Passes:
    """Knows what the cfg asks of each iteration's passes, and makes their inputs."""

    def __init__(self, network: Network, noise: LayerNoise, delay: int = 0) -> None:
        """Layers thaw `delay` iterations late, in step with a process that is so far behind."""
        self._network, self._plan, self._noise, self._delay = network, network.plan, noise, delay

    def setup(self, iteration: int, batch: IterationBatch) -> PassSetup:
        """The plain step's: one mini-batch in each pass."""
        net = self._plan.net
        return PassSetup(
            batch.subdivisions,
            batch.images.shape[1:],
            self._layers_without_gradient(iteration - self._delay),
            bool(net.adversarial_lr and self._plan.heads and iteration > net.burn_in),
        )

    def inputs(
        self, iteration: int, batch: IterationBatch, setup: PassSetup, compute: Compute
    ) -> Iterator[PassInputs]:
        """Run each pass before taking the next, as the adversarial step uses its statistics."""
        device, count = compute.device, setup.shape[0]
        earlier = (iteration - 1) * self._plan.net.images_per_iteration
        for start in range(0, len(batch.images), setup.mini_batches):
            own = slice(start, start + setup.mini_batches)
            pixels, truths = (
                x[own].flatten(0, 1).to(device, non_blocking=compute.is_cuda)
                for x in (batch.images, batch.truths)
            )
            truths = truths[:, : max(batch.truth_counts[own])]
            if setup.padding:
                truths = F.pad(truths, (0, 0, 0, setup.padding - truths.shape[1]))
            ends = earlier + count * torch.arange(own.start + 1, own.stop + 1, device=device)
            seen = ends[:, None].expand(-1, count).flatten().contiguous()
            if setup.is_adversarial:
                pixels = self._maybe_attacked(pixels.float(), iteration, start, compute)
            noise = self._noise.draw(iteration, range(own.start, own.stop), count, batch.size)
            yield PassInputs(pixels, truths, seen, noise)

    def _maybe_attacked(
        self, pixels: Tensor, iteration: int, mini_batch: int, compute: Compute
    ) -> Tensor:
        """Self-adversarial training changes half of the mini-batches, by the toss of a coin."""
        if not self._noise.coin(iteration, mini_batch):
            return pixels
        net, images = self._plan.net, pixels.permute(0, 3, 1, 2) / 255
        noise = self._noise.draw(
            iteration, [mini_batch], len(images), size_of(images), for_attack=True
        )
        context = PassContext(noise=self._noise.by_layer(noise, size_of(images)))
        rate = net.adversarial_lr * iteration / net.max_batches
        return 255 * attack(self._network, images, rate, compute, context).permute(0, 2, 3, 1)

    def _layers_without_gradient(self, iteration: int) -> frozenset[int]:
        layers = self._plan.layers
        # Darknet compares stopbackward with the iterations already done.
        stops = [x.index for x in layers if x.stopbackward == 1 or x.stopbackward >= iteration]
        skipped = frozenset(layer.index for layer in layers if layer.onlyforward)
        return skipped.union(range(max(stops, default=-1) + 1))
