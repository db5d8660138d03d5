"""Inference in PyTorch."""

import torch
from torch import Tensor

from darknet_py.boxes import Floats
from darknet_py.infer.engine import Engine
from darknet_py.nn.compute import Compute
from darknet_py.nn.module import size_of
from darknet_py.nn.network import Network


class TorchEngine(Engine):
    def __init__(self, network: Network, compute: Compute) -> None:
        """Takes `network` over and folds its batch norm."""
        super().__init__(network.plan)
        self.compute = compute
        self.network = network.fold_batch_norm().to(compute.device)
        self.batch_size = 1 if compute.device.type == "cpu" else 8

    @torch.inference_mode()
    def __call__(self, inputs: Floats) -> Floats:
        images = torch.from_numpy(inputs).to(self.compute.device)
        outputs = self._outputs(images)
        if not self.plan.heads:
            return outputs[0].flatten(1).float().cpu().numpy()
        heads = zip(self.network.heads, outputs, strict=True)
        return torch.cat([head.rows(raw, size_of(images)) for head, raw in heads], 1).cpu().numpy()

    def _outputs(self, images: Tensor) -> list[Tensor]:
        with self.compute.tuned(repeated=False):
            with self.compute.autocast():
                outputs = self.network(images)
            # A barely trained network can overflow fp16, because its variances start at 0.
            if self.compute.dtype == torch.float16 and not all(x.isfinite().all() for x in outputs):
                outputs = self.network(images)
        return outputs
