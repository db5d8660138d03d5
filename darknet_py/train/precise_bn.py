"""`precise_bn`: batch norm's statistics, estimated afresh for the weights as they are now.

Darknet's running statistics average the last hundred mini-batches or so. While the weights move
quickly those describe an earlier network, and a checkpoint scores far below what it has learnt.
See Wu and Johnson, "Rethinking 'Batch' in BatchNorm" (arXiv 2105.07576).
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import Plan
from darknet_py.data.loading.batches import BatchMaker, Request
from darknet_py.media.images import Pixels
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.network import Network
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.weights.format import Weights

_IMAGES_PER_PASS = 16  # unless a mini-batch is larger


@torch.no_grad()
def with_precise_statistics(
    batches: BatchMaker[Any], plan: Plan, compute: Compute, weights: Weights
) -> Weights:
    """`weights` with the statistics that they give on training images, except in frozen layers."""
    with torch.random.fork_rng(devices=[]):  # the calling program keeps its own seed
        network = Network(plan).eval()
    network.load_weights(weights)
    network.to(compute.device, memory_format=compute.memory_format)  # type: ignore[call-overload]
    moments: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def record(norm: nn.Module, inputs: tuple[Any, ...]) -> None:
        x = inputs[0].float()
        mean = x.mean((0, 2, 3))
        moments[norm].append((mean, (x - mean[:, None, None]).square_().mean((0, 2, 3))))

    norms = [x for x in network.layers[plan.frozen_count :].modules() if isinstance(x, BatchNorm)]
    for norm in norms:
        norm.train().register_forward_pre_hook(record)
    with compute.tuned(repeated=False), compute.autocast():
        for pixels in _images(batches, plan.net):
            network(torch.from_numpy(pixels).to(compute.device).permute(0, 3, 1, 2) / 255)

    for norm in filter(moments.__contains__, norms):
        means, variances = map(torch.stack, zip(*moments[norm], strict=True))
        norm.running_mean.copy_(means.mean(0))
        norm.running_var.copy_(variances.mean(0) + means.var(0, correction=0))
    return replace(weights, layers=network.as_weights().layers)


def _images(batches: BatchMaker[Any], net: Net) -> Iterator[Pixels]:
    """(B, H, W, C) batches of at least `precise_bn` samples in all.

    They are augmented, because the weights have learnt to expect the statistics of such images.
    """
    step = max(net.mini_batch, _IMAGES_PER_PASS)
    for first in range(0, net.precise_bn, step):
        yield batches(Request(1, range(first, first + step), (net.width, net.height))).images
