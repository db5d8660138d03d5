"""One training step: forward, deltas, backward and update. `train/fast/` wraps it in speed-ups.

Nothing here waits for the device, or reads a value from it, except to save a run's state.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from darknet_py.loss.rules import training_rule
from darknet_py.nn.device.compute import Compute, copy_to_host
from darknet_py.nn.module import PassContext, size_of
from darknet_py.nn.network import Network
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.train.checkpoint.state import Arrays
from darknet_py.train.distributed.ranks import ALONE, Ranks
from darknet_py.train.ema import MovingAverage
from darknet_py.train.loader import IterationBatch
from darknet_py.train.norms import histories, is_synchronised, replace_norms
from darknet_py.train.optimizer import Optimizer
from darknet_py.train.passes.inputs import Passes, PassInputs, PassSetup
from darknet_py.train.passes.kernel_cast import KernelCast
from darknet_py.train.passes.layer_noise import LayerNoise

RunPass = Callable[[PassSetup, PassInputs], Tensor]


class TrainStep:
    """Holds the network on its device, with the optimiser and the weights' moving average."""

    def __init__(
        self, network: Network, compute: Compute, ranks: Ranks = ALONE, seed: int = 0
    ) -> None:
        replace_norms(network, ranks)
        self.network = network.to(compute.device, memory_format=compute.memory_format)  # type: ignore[call-overload]
        self.compute = self._first_compute = compute
        self.ranks = ranks
        self.optimizer = Optimizer(network, compute)
        self.average = MovingAverage(network)
        self._rules = {
            fused: training_rule(network.plan, fused).to(compute.device) for fused in (False, True)
        }
        self._kernels = KernelCast(network, compute.dtype)
        self._noise = LayerNoise(network, compute.device, seed)
        # With sync_bn all processes must run the same passes, though their iterations differ.
        delay = ranks.rank if is_synchronised(network.plan.net, ranks) else 0
        self.passes = Passes(network, self._noise, delay)
        self.parameters: list[Tensor] = [x for x in network.parameters() if x.requires_grad]
        norms = [module for module in network.modules() if isinstance(module, BatchNorm)]
        self._statistics = [x for norm in norms for x in norm.state]
        self._updated_statistics = [x.clone() for x in self._statistics]  # as of the last update
        network.train_unfrozen()

    def compute_gradients(
        self,
        iteration: int,
        batch: IterationBatch,
        setup: PassSetup | None = None,
        run_pass: RunPass | None = None,
    ) -> Tensor:
        """Returns Darknet's loss. A fast path brings its own `setup`, or its way to run a pass."""
        setup, run_pass = setup or self.passes.setup(iteration, batch), run_pass or self.run_pass
        with self.compute.tuned(setup.cudnn_search):
            self.network.begin_iteration(iteration, setup.subdivisions)
            self._kernels.refresh()
            passes = self.passes.inputs(iteration, batch, setup, self.compute)
            return torch.stack([run_pass(setup, inputs) for inputs in passes]).sum()

    def run_pass(self, setup: PassSetup, inputs: PassInputs) -> Tensor:
        """Adds one pass's gradients to the optimiser's, and returns its share of the loss."""
        images, rule = inputs.pixels.permute(0, 3, 1, 2) / 255, self._rules[setup.fused_deltas]
        noise = self._noise.by_layer(inputs.noise, size_of(images))
        context = PassContext(setup.mini_batches, self._kernels.by_layer, noise, setup.fused_norm)

        # Forward
        with self.compute.autocast():
            outputs = self.network.outputs_of(rule.sources, images, setup.without_gradient, context)

        # Darknet's deltas, which are negative gradients summed over the images
        deltas, cost = rule(outputs, inputs.truths, size_of(images), inputs.seen)
        per_image = 1 / (setup.shape[0] * setup.subdivisions)
        scale = self.optimizer.loss_scale * -per_image

        # Backward, from the heads that stopbackward has not cut off
        if reached := [i for i, output in enumerate(outputs) if output.requires_grad]:
            gradients = torch.autograd.grad(
                [outputs[i] for i in reached],
                [self._kernels.copies.get(x, x) for x in self.parameters],
                [self._as_gradient(deltas[i], scale, outputs[i]) for i in reached],
                allow_unused=True,
            )
            self.optimizer.add_gradients(self.parameters, gradients)
        return cost * per_image

    def update(self, iteration: int, rate: float) -> None:
        with self.compute.selected():
            self.optimizer.step(iteration, rate)
        self.average.update(iteration - self.ranks.size, iteration)
        _copy(self._updated_statistics, self._statistics)

    def average_over_ranks(self) -> None:
        """Average the processes' gradients. As in Darknet, the first one's statistics count."""
        self.ranks.average(self.optimizer.gradients)
        self.ranks.broadcast(self._statistics)

    def discard(self) -> None:
        """Forget the gradients and the changes to batch norm's statistics since the update."""
        self.optimizer.gradients.zero_()
        _copy(self._statistics, self._updated_statistics)

    def changes_of_statistics(self) -> list[Tensor]:
        """Since the last update."""
        return [x - old for x, old in zip(self._statistics, self._updated_statistics, strict=True)]

    def set_precision(self, dtype: torch.dtype) -> None:
        """Run the convolutions in `dtype` from now on."""
        self.optimizer.let_loss_scale_grow(dtype == torch.float16)
        self.compute = replace(self.compute, dtype=dtype)
        self._kernels = KernelCast(self.network, dtype)

    def state(self) -> Arrays:
        """A copy of the optimiser's and the average's tensors."""
        arrays = copy_to_host(self._state_tensors()) | self.optimizer.scaler_state()
        return arrays | ({} if self.compute == self._first_compute else {"left_fp16": np.array(1)})

    def restore(self, arrays: Arrays) -> None:
        """What the cfg has gained since they were saved, such as an unfrozen layer, starts anew."""
        if any(name.startswith("average/") for name in arrays):
            self.average.start()
        for name, tensor in self._state_tensors().items():
            if name in arrays and arrays[name].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(arrays[name]))
        self.optimizer.restore_scaler(arrays)
        if "left_fp16" in arrays and self.compute.dtype == torch.float16:
            self.set_precision(torch.float32)
        _copy(self._updated_statistics, self._statistics)

    def _as_gradient(self, delta: Tensor, scale: Tensor, output: Tensor) -> Tensor:
        """Scaled, and in the output's precision and the network's layout, by one operation."""
        gradient = torch.empty_like(output, memory_format=self.compute.memory_format)
        return torch.mul(delta, scale, out=gradient)

    def _state_tensors(self) -> dict[str, Tensor]:
        tensors = self.optimizer.tensors | self.average.tensors | histories(self.network)
        if self.network.plan.net.precise_bn:  # the weights file then holds other statistics
            tensors |= {f"statistics/{i}": x for i, x in enumerate(self._statistics)}
        return tensors


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
