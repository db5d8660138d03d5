"""PyTorch, the back end for GPUs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from darknet_py.infer.backends.backend import Backend, EngineOptions

if TYPE_CHECKING:
    from darknet_py.cfg.plan import Plan
    from darknet_py.infer.backends.engine import Engine
    from darknet_py.weights.format import Weights


def build(plan: Plan, weights: Weights, options: EngineOptions) -> Engine:
    from darknet_py.cfg.layers import XnorConvolutional
    from darknet_py.infer.backends.torch_engine import TorchEngine
    from darknet_py.nn.device.choice import choose_compute

    # Rounding to 16 bits flips signs, and each flip changes many of the next layer's.
    has_xnor = any(isinstance(layer, XnorConvolutional) for layer in plan.layers)
    precision = "fp32" if has_xnor and options.precision == "auto" else options.precision
    compute = choose_compute(options.device, precision, training=False)
    return TorchEngine(plan, weights, compute)


BACKEND = Backend(
    "torch", devices=("cpu", "cuda", "mps"), precisions=("fp32", "bf16", "fp16"), build=build
)
