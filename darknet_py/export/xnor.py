"""The outputs that the export of an xnor network is compared with.

An xnor layer reads only signs. Of millions of values a few lie within rounding of 0, where two
correct runtimes may choose different signs, and each such choice changes many signs of the next
layer. So torch takes the other runtime's sign for those few values, and its own for all the rest.
The outputs must then agree as closely as those of any network.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layers import XnorConvolutional
from darknet_py.cfg.plan import Plan
from darknet_py.export.formats import ExportFormat
from darknet_py.graph.interface import Interface
from darknet_py.graph.lowering import lower
from darknet_py.graph.opsets import AnyOpsetGraph
from darknet_py.infer.backends.torch import TorchEngine
from darknet_py.nn.device.compute import Compute
from darknet_py.weights.format import Weights

_ROUNDING = 1e-5  # of a tensor's largest value: about what a long sum in fp32 can be off by


def outputs_with_runtimes_signs(
    plan: Plan, weights: Weights, inputs: Floats, file_format: ExportFormat, opset: int
) -> Floats:
    """What an engine gives for (B, C, H, W) inputs."""
    binary = [layer for layer in plan.layers if isinstance(layer, XnorConvolutional)]
    graph = AnyOpsetGraph(opset=opset)
    images = graph.input("images", np.float32, (1, *inputs.shape[1:]))
    values = lower(plan, weights, images, [layer.sources[0] for layer in binary])
    for layer, value in zip(binary, values, strict=True):
        graph.output(f"signs_{layer.index}", (value > 0).cast(np.float32), (1, *layer.previous))
    _, session = file_format.convert(plan, Interface.of(plan, []), graph.serialised(), False)

    engine, outputs = _SignFollowingEngine(plan, weights, binary), []
    for image in inputs[:, None]:
        engine.positive = dict(zip((x.index for x in binary), session(image), strict=True))
        outputs.append(engine(image))
    return np.concatenate(outputs)


class _SignFollowingEngine(TorchEngine):
    """Runs the torch network, and looks up the sign of any xnor input that is all but 0."""

    def __init__(self, plan: Plan, weights: Weights, binary: list[XnorConvolutional]) -> None:
        super().__init__(plan, weights, Compute(torch.device("cpu")))
        self.positive: dict[int, Floats] = {}  # by layer, (1, C, H, W) with 1 where its input is
        for layer in binary:
            hook = partial(self._follow, layer.index)
            self._fp32_network.layers[layer.index].register_forward_pre_hook(hook)

    def _follow(self, index: int, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        [x] = inputs
        is_doubtful = x.abs() <= _ROUNDING * x.abs().max()
        return torch.where(is_doubtful, torch.tensor(self.positive[index]), x)
