"""One training iteration. Nothing here waits for the device."""

from collections.abc import Iterable

import torch
from torch import Tensor

from darknet_py.loss.yolo import YoloDelta
from darknet_py.nn.compute import Compute
from darknet_py.nn.network import Network
from darknet_py.nn.yolo import size_of
from darknet_py.train.optimizer import Optimizer, frozen_count


class Learner:
    def __init__(self, network: Network, compute: Compute) -> None:
        self.network = network.to(compute.device).train()
        for module in network.layers[: frozen_count(network.plan)].modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        self._compute = compute
        self._deltas = [YoloDelta(head).to(compute.device) for head in network.plan.heads]
        self._optimizer = Optimizer(network, compute)

    def iterate(
        self, iteration: int, rate: float, mini_batches: Iterable[tuple[Tensor, Tensor]]
    ) -> Tensor:
        """Learn from (B, H, W, C) uint8 images with their padded truths; return Darknet's loss."""
        images_per_iteration = self.network.plan.net.images_per_iteration
        without_gradient = self._layers_without_gradient(iteration)
        costs = []
        with self._compute.tuned(repeated=True):
            for mini_batch in mini_batches:
                pixels, truths = (
                    t.to(self._compute.device, non_blocking=self._compute.is_cuda)
                    for t in mini_batch
                )
                costs.append(self._accumulate(pixels, truths, without_gradient))
            self._optimizer.step(iteration, rate)
        self.network.seen = iteration * images_per_iteration
        return torch.stack(costs).sum() / images_per_iteration

    def _accumulate(self, pixels: Tensor, truths: Tensor, without_gradient: set[int]) -> Tensor:
        images = pixels.permute(0, 3, 1, 2) / 255
        with self._compute.autocast():
            raw_heads = self.network(images, without_gradient)
        per_image = 1 / self.network.plan.net.images_per_iteration
        outputs, gradients, costs = [], [], []
        for rule, raw in zip(self._deltas, raw_heads, strict=True):
            delta, cost = rule(raw, truths, size_of(images))
            costs.append(cost)
            if raw.requires_grad:
                outputs.append(raw)
                gradients.append(delta * (-rule.layer.delta_normalizer * per_image))
        self._optimizer.backward(outputs, gradients)
        # Darknet sums the heads' deltas but averages their costs.
        return torch.stack(costs).mean()

    def _layers_without_gradient(self, iteration: int) -> set[int]:
        layers = self.network.plan.layers
        # Darknet compares stopbackward with the iterations already done.
        stops = [
            layer.index
            for layer in layers
            if layer.stopbackward == 1 or layer.stopbackward >= iteration
        ]
        skipped = {layer.index for layer in layers if layer.onlyforward}
        return skipped.union(range(max(stops, default=-1) + 1))
