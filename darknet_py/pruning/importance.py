"""Estimates how much the loss would change without each channel and each residual block.

A channel gets a factor of 1 wherever a convolution reads it. The loss's gradient by that factor,
squared and summed over images, is its importance (Molchanov et al., arXiv 1906.10771).
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from darknet_py.data.loading.batches import MiniBatch
from darknet_py.loss.rules import DetectorRule
from darknet_py.nn.module import size_of
from darknet_py.nn.network import Network
from darknet_py.pruning.structure import Block, Channels, mixing_convolutions


class Importance(NamedTuple):
    """What a network would lose. Both kinds are on one scale."""

    channels: NDArray[np.float64]  # by id
    blocks: dict[Block, float]


def measure_importance(
    network: Network, channels: Channels, blocks: Sequence[Block], batches: Iterable[MiniBatch]
) -> Importance:
    """`network` is in eval mode, so that each image's gradient is its own."""
    device = next(network.parameters()).device
    rule = DetectorRule(network.plan).to(device)
    readers = [layer.index for layer in mixing_convolutions(network.plan)]
    ids = np.concatenate([np.zeros(0, np.intp), *(channels.ids[index - 1] for index in readers)])
    of_channels, of_blocks = np.zeros(channels.count), dict.fromkeys(blocks, 0.0)
    for batch in batches:
        images = as_input(batch, device)
        truths = torch.from_numpy(batch.truths).to(device)
        slopes = _slopes(network, rule, images, truths, [*readers, *(x.shortcut for x in blocks)])
        # A channel goes from all of its readers at once, so their slopes add up before squaring.
        for own in np.hstack([np.zeros((len(images), 0)), *(slopes[x] for x in readers)]):
            of_channels += np.bincount(ids, own, channels.count) ** 2
        for block in blocks:
            of_blocks[block] += float(np.square(slopes[block.shortcut].sum(axis=1)).sum())
    return Importance(of_channels, of_blocks)


def as_input(batch: MiniBatch, device: torch.device) -> Tensor:
    """(B, C, H, W) images from 0 to 1."""
    return torch.from_numpy(batch.images).to(device).permute(0, 3, 1, 2) / 255


@torch.enable_grad()
def _slopes(
    network: Network, rule: DetectorRule, images: Tensor, truths: Tensor, readers: Sequence[int]
) -> dict[int, NDArray[np.float32]]:
    """For each of these layers, the (B, C) gradient by factors on its first input's channels."""
    changes: dict[int, Tensor] = {}

    def scale(index: int, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        x, *others = inputs
        changes[index] = x.new_zeros(*x.shape[:2], 1, 1, requires_grad=True)
        # The other channels can stand in for a mean, so only what varies round it counts.
        varying = x.detach() - x.detach().mean((0, 2, 3), keepdim=True)
        return torch.addcmul(x, varying, changes[index]), *others

    hooks = [network.layers[x].register_forward_pre_hook(partial(scale, x)) for x in readers]
    outputs = network(images)
    for hook in hooks:
        hook.remove()
    deltas, _ = rule(outputs, truths, size_of(images))
    slopes = torch.autograd.grad(outputs, [*changes.values()], deltas, materialize_grads=True)
    pairs = zip(changes, slopes, strict=True)
    return {index: slope.flatten(1).nan_to_num(0, 0, 0).cpu().numpy() for index, slope in pairs}
