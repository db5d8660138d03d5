"""`precise_bn`: batch norm's statistics, estimated afresh for the weights as they are now.

Darknet's running statistics average the last hundred mini-batches or so. While the weights move
quickly those describe an earlier network, and a checkpoint scores far below what it has learnt.
See Wu and Johnson, "Rethinking 'Batch' in BatchNorm" (arXiv 2105.07576).
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from darknet_py.cfg.plan import Plan
from darknet_py.data.loading.batches import BatchMaker, Request
from darknet_py.media.images import Pixels
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.network import Network
from darknet_py.nn.norms.batch import BatchNorm, mean_and_variance
from darknet_py.weights.format import Weights

_IMAGES_PER_PASS = 16  # unless a mini-batch is larger
_MOST_BYTES_KEPT = 2**28


class PreciseStatistics:
    """Estimates the statistics for one run's weights, on the same training samples every time."""

    def __init__(self, batches: BatchMaker[Any], plan: Plan) -> None:
        self._batches, self._plan = batches, plan
        self._kept: dict[int, Pixels] = {}  # by the number of the first sample

    @torch.no_grad()
    def applied_to(self, weights: Weights, compute: Compute) -> Weights:
        """`weights` with the statistics that they give on the samples, except in frozen layers."""
        network = Network.from_weights(self._plan, weights)
        network.to(compute.device, memory_format=compute.memory_format)  # type: ignore[call-overload]
        moments: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)

        def record(norm: nn.Module, inputs: tuple[Any, ...]) -> None:
            moments[norm].append(mean_and_variance(inputs[0].float()))

        trained = network.layers[self._plan.frozen_count :].modules()
        norms = [module for module in trained if isinstance(module, BatchNorm)]
        with ExitStack() as hooks, compute.tuned(), compute.autocast():
            for norm in norms:
                hooks.enter_context(norm.train().register_forward_pre_hook(record))
            for pixels in self._images():
                network(torch.from_numpy(pixels).to(compute.device).permute(0, 3, 1, 2) / 255)

        for norm in filter(moments.__contains__, norms):
            means, variances = map(torch.stack, zip(*moments[norm], strict=True))
            norm.running_mean.copy_(means.mean(0))
            norm.running_var.copy_(variances.mean(0) + means.var(0, correction=0))
        return replace(weights, layers=network.as_weights().layers)

    def _images(self) -> Iterator[Pixels]:
        """(B, H, W, C) batches of at least `precise_bn` samples in all.

        They are augmented, because the weights have learnt to expect the statistics of such images.
        """
        net = self._plan.net
        step = max(net.mini_batch, _IMAGES_PER_PASS)
        for first in range(0, net.precise_bn, step):
            if (images := self._kept.get(first)) is None:
                request = Request(1, range(first, first + step), (net.width, net.height))
                images = self._batches(request).images
                if (len(self._kept) + 1) * images.nbytes <= _MOST_BYTES_KEPT:
                    self._kept[first] = images
            yield images
