"""Inference in PyTorch. On a GPU only bytes go in, and only the likely rows come back."""

import copy
import os
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layers import XnorConvolutional
from darknet_py.cfg.layers.heads import OBJECTNESS
from darknet_py.cfg.plan import Plan
from darknet_py.infer.backends.cuda_graphs import Forward, GraphedForward
from darknet_py.infer.backends.engine import Engine, RecurrentState
from darknet_py.infer.backends.locks import fork_safe_lock
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import Pixels, image_size
from darknet_py.media.resize import letterboxed_size
from darknet_py.nn.device.choice import choose_compute
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.module import size_of
from darknet_py.nn.network import Network
from darknet_py.weights.format import Weights

_LOCK = fork_safe_lock()  # cuDNN's settings are global, and a CUDA graph has one set of buffers
_GPU_BATCH_SIZE = 8
_MOST_BYTES_TO_MOVE = 50 * 10**6  # a larger image is resized on the CPU, to spare the GPU's memory

if hasattr(os, "register_at_fork"):  # Windows does not fork
    # OpenMP's threads do not survive a fork, and torch would wait for them for ever. So a child
    # computes on one thread, as the workers of torch's own DataLoader do.
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def build(plan: Plan, weights: Weights, runtime: Runtime) -> Engine:
    # Rounding to 16 bits flips signs, and each flip changes many of the next layer's.
    has_xnor = any(isinstance(layer, XnorConvolutional) for layer in plan.layers)
    precision = "fp32" if has_xnor and runtime.precision == "auto" else runtime.precision
    compute = choose_compute(runtime.first_device, precision, training=False)
    return TorchEngine(plan, weights, compute)


class TorchEngine(Engine):
    """Runs the torch network, with batch norm folded into its convolutions."""

    def __init__(self, plan: Plan, weights: Weights, compute: Compute) -> None:
        super().__init__(plan)
        self.compute = compute
        self.batch_size = 1 if compute.device.type == "cpu" else _GPU_BATCH_SIZE
        network = Network.from_weights(plan, weights)
        network.fold_batch_norm().to(compute.device, memory_format=compute.memory_format)  # type: ignore[call-overload]
        self._fp32_network = network
        if compute.dtype != torch.float32:
            # The kernels are converted once, or autocast would convert them for every image.
            network = copy.deepcopy(network)
            for module in network.modules():
                if isinstance(module, torch.nn.Conv2d):
                    module.to(compute.dtype)

        self._forward: Forward = partial(_forward, network, compute)
        if compute.is_cuda:
            self._forward = GraphedForward(self._forward, (1, self.batch_size), compute.dtype)

    @torch.no_grad()
    def __call__(self, inputs: Floats) -> Floats:
        with _LOCK:
            return self._run(torch.from_numpy(inputs).to(self.compute.device)).cpu().numpy()

    @torch.no_grad()
    def step(self, inputs: Floats, state: RecurrentState) -> tuple[Floats, RecurrentState]:
        # In fp32 and without a CUDA graph, since the state carries rounding from frame to frame.
        device = self.compute.device
        with _LOCK, self.compute.tuned():
            tensors = {index: torch.from_numpy(x).to(device) for index, x in state.items()}
            images = torch.from_numpy(inputs).to(device)
            outputs, _ = _forward(self._fp32_network, Compute(device), images, tensors)
            return outputs.cpu().numpy(), {i: x.cpu().numpy() for i, x in tensors.items()}

    @torch.no_grad()
    def likely_rows(self, images: Sequence[Pixels], thresh: float) -> list[Floats]:
        if self.compute.device.type == "cpu" or max(x.size for x in images) > _MOST_BYTES_TO_MOVE:
            return super().likely_rows(images, thresh)
        return self.likely_rows_on_device(images, thresh)

    @torch.no_grad()
    def likely_rows_on_device(self, images: Sequence[Pixels], thresh: float) -> list[Floats]:
        """As `likely_rows`, with the resizing and the threshold on the device too."""
        with _LOCK:
            rows = self._run(torch.cat([self._resized(image) for image in images]))
            places = (rows[..., OBJECTNESS] > thresh).nonzero()
            found = torch.cat([places[:, :1], rows[places[:, 0], places[:, 1]]], 1).cpu().numpy()
        return [found[found[:, 0] == number, 1:] for number in range(len(images))]

    def _resized(self, image: Pixels) -> Tensor:
        """An (H, W, C) image of bytes as a (1, C, height, width) input on the device."""
        size = self.plan.net.width, self.plan.net.height
        width, height = (
            letterboxed_size(image_size(image), size) if self.plan.net.letter_box else size
        )
        pixels = torch.from_numpy(np.require(image, requirements=["C", "W"])).to(
            self.compute.device
        )
        planes = pixels[None].permute(0, 3, 1, 2) / 255
        resized = F.interpolate(planes, (height, width), mode="bilinear", align_corners=True)
        x, y = size[0] - width, size[1] - height
        return (
            F.pad(resized, (x // 2, x - x // 2, y // 2, y - y // 2), value=0.5)
            if x or y
            else resized
        )

    def _run(self, images: Tensor) -> Tensor:
        with self.compute.tuned():
            outputs, is_finite = self._forward(images)
            # A barely trained network can overflow fp16, because its variances start at 0.
            if self.compute.dtype == torch.float16 and not is_finite:
                outputs, _ = _forward(self._fp32_network, Compute(self.compute.device), images)
        return outputs


def _forward(
    network: Network, compute: Compute, images: Tensor, state: dict[int, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The outputs as `Engine` gives them, and a scalar that says if the raw ones were finite."""
    with compute.autocast(cache=False):
        raws = network(images, state)
    is_finite = torch.stack([raw.sum(dtype=torch.float32) for raw in raws]).sum().isfinite()
    if not network.plan.heads:
        return raws[0].flatten(1).float(), is_finite
    heads = zip(network.heads, raws, strict=True)
    return torch.cat([head.rows(raw, size_of(images)) for head, raw in heads], 1), is_finite
