"""One cut of a model to a given speed: rate, order, time, remove and refit."""

from dataclasses import dataclass

import numpy as np

from darknet_py.nn.network import Network
from darknet_py.pruning.choice import CPU_COSTS, GPU_COSTS, Costs, order_removals
from darknet_py.pruning.cutting import cut_model
from darknet_py.pruning.importance import Importance, as_input, measure_importance
from darknet_py.pruning.recovery import Recovery
from darknet_py.pruning.refit import refitted
from darknet_py.pruning.speed import Stopwatch, least_steps
from darknet_py.pruning.structure import residual_blocks, trace_channels
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model

_LEAST_IMAGES, _IMAGES_PER_CLASS = 64, 4  # to rate the channels on
_RATING_BATCH = 4
_REFIT_PIXELS = 2**22  # of all images together, which pass through the network at once
_MOST_REFIT_IMAGES = 64
_MARGIN = 1.04  # on the last cut's speed, so that a later timing does not fall short by chance


@dataclass(frozen=True)
class Cutter:
    """Cuts the models of one run. All speed-ups are over the stopwatch's original."""

    recovery: Recovery
    stopwatch: Stopwatch

    def most_speedup(self, model: Model[Weights]) -> float:
        """That of the smallest network that pruning can leave."""
        channels = trace_channels(model.plan)
        none = Importance(np.zeros(channels.count), dict.fromkeys(residual_blocks(model.plan), 0))
        removals = order_removals(model.plan, channels, none, self._costs)
        smallest = cut_model(model, removals.cut(len(removals.steps)))
        return self.stopwatch.foresee(smallest, self.stopwatch.box_seconds(model, False), False)

    def cut(
        self, model: Model[Weights], speedup: float, most: float, is_last: bool
    ) -> Model[Weights]:
        recipe, device = self.recovery.recipe(model.plan), self.recovery.compute.device
        network = Network.from_weights(recipe, model.weights).requires_grad_(False).to(device)
        channels, net = trace_channels(model.plan), recipe.net
        images = max(_LEAST_IMAGES, _IMAGES_PER_CLASS * recipe.classes)
        batches = self.recovery.batches(recipe, images, _RATING_BATCH)
        importance = measure_importance(network, channels, residual_blocks(model.plan), batches)
        removals = order_removals(model.plan, channels, importance, self._costs)
        box_seconds = self.stopwatch.box_seconds(model, is_last)

        def speedup_after(steps: int) -> float:
            smaller = cut_model(model, removals.cut(steps))
            return self.stopwatch.foresee(smaller, box_seconds, is_last)

        # On the way to the last cut, a tenth more or less does not matter.
        wanted, tolerance = (speedup * _MARGIN, 0.05) if is_last else (speedup / 1.1, 0.2)
        cut = removals.cut(least_steps(removals.work, speedup_after, wanted, most, tolerance))
        count = min(max(1, _REFIT_PIXELS // (net.width * net.height)), _MOST_REFIT_IMAGES)
        [batch] = self.recovery.batches(recipe, count, count)
        return refitted(cut_model(model, cut), network, cut, as_input(batch, device))

    @property
    def _costs(self) -> Costs:
        return CPU_COSTS if self.recovery.compute.device.type == "cpu" else GPU_COSTS
