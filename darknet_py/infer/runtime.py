"""Chooses and builds the engine."""

from dataclasses import dataclass

import torch

from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, excerpt
from darknet_py.files import StrPath
from darknet_py.infer.engine import Engine
from darknet_py.infer.torch_engine import TorchEngine
from darknet_py.nn.compute import choose_compute
from darknet_py.nn.network import Network
from darknet_py.weights import Weights, read_weights


@dataclass(frozen=True)
class Runtime:
    device: str = "auto"
    precision: str = "auto"
    backend: str = "auto"

    @classmethod
    def preferring_gpu(cls, index: int, precision: str = "auto") -> "Runtime":
        """That CUDA GPU, or on a machine without any the CPU in fp32."""
        return cls(f"cuda:{index}", precision) if torch.cuda.is_available() else cls("cpu")

    def load(self, plan: Plan, path: StrPath) -> Engine:
        weights = read_weights(path, plan)
        weights.require(plan)
        return self.build(plan, weights)

    def build(self, plan: Plan, weights: Weights) -> Engine:
        if self.backend not in ("auto", "torch"):
            raise DarknetError(f"unknown backend {excerpt(self.backend)}; use auto or torch")
        compute = choose_compute(self.device, self.precision, training=False)
        network = Network(plan)
        network.load_weights(weights)
        return TorchEngine(network, compute)
