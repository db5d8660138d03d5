"""One training iteration. Nothing here waits for the device."""

from collections.abc import Iterable

import torch
from torch import Tensor

from darknet_py.loss.rules import training_rule
from darknet_py.nn.compute import Compute
from darknet_py.nn.module import size_of
from darknet_py.nn.network import Network
from darknet_py.train.moving_average import MovingAverage
from darknet_py.train.optimizer import Optimizer, frozen_count


class Learner:
    def __init__(self, network: Network, compute: Compute) -> None:
        self.network = network.to(compute.device).train()
        for module in network.layers[: frozen_count(network.plan)].modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        self._compute = compute
        self._rule = training_rule(network.plan).to(compute.device)
        self._optimizer = Optimizer(network, compute)
        self.average = MovingAverage(network)

    def iterate(
        self, iteration: int, rate: float, mini_batches: Iterable[tuple[Tensor, Tensor]]
    ) -> Tensor:
        """Learn from (B, H, W, C) uint8 images with their truths; return Darknet's loss."""
        images_per_iteration = self.network.plan.net.images_per_iteration
        without_gradient = self._layers_without_gradient(iteration)
        self.network.seen = (iteration - 1) * images_per_iteration
        costs = []
        with self._compute.tuned(repeated=True):
            for mini_batch in mini_batches:
                pixels, truths = (
                    t.to(self._compute.device, non_blocking=self._compute.is_cuda)
                    for t in mini_batch
                )
                self.network.seen += len(pixels)
                costs.append(self._accumulate(pixels, truths, without_gradient))
            self._optimizer.step(iteration, rate)
        self.average.update(iteration)
        self.network.seen = iteration * images_per_iteration
        return torch.stack(costs).sum() / images_per_iteration

    def _accumulate(self, pixels: Tensor, truths: Tensor, without_gradient: set[int]) -> Tensor:
        images = pixels.permute(0, 3, 1, 2) / 255
        with self._compute.autocast():
            outputs = self.network.outputs_of(self._rule.sources, images, without_gradient)
        deltas, cost = self._rule(outputs, truths, size_of(images), self.network.seen)
        per_image = 1 / self.network.plan.net.images_per_iteration
        reached = [i for i, output in enumerate(outputs) if output.requires_grad]
        self._optimizer.backward(
            [outputs[i] for i in reached], [deltas[i] * -per_image for i in reached]
        )
        return cost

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
