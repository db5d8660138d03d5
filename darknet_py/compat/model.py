"""The network behind both stand-ins."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layer import array_kind
from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON
from darknet_py.cfg.plan import load_plan
from darknet_py.files.io import StrPath
from darknet_py.infer.backends.engine import Engine, RecurrentState
from darknet_py.infer.runtime import Runtime
from darknet_py.infer.video_engine import VideoEngine, for_video
from darknet_py.weights.format import LayerArrays, Weights, read_weights

if TYPE_CHECKING:
    from darknet_py.nn.network import Network


class Run(NamedTuple):
    """One call of the engine, with all that is needed to work out its inner layers later."""

    inputs: Floats
    state: RecurrentState  # that the recurrent layers started from
    outputs: Floats


class LoadedNetwork:
    """A cfg with its weights. The engine is built on first use, and again if `runtime` changes.

    Like the originals, it takes the cfg at its word, so it does not go through `load_model`.
    """

    def __init__(
        self, cfg: StrPath, weights: StrPath, runtime: Runtime, epsilon: float = BATCH_NORM_EPSILON
    ) -> None:
        """`epsilon` is what batch norm adds to each variance."""
        self.plan = plan = load_plan(cfg)
        for head in plan.heads:
            head.check_anchors()
        if plan.tree_layer:
            plan.tree_layer.hierarchy.require()
        self.weights = read_weights(weights, plan)
        self.weights.require(plan)
        self.runtime, self._epsilon = runtime, epsilon
        self._engines: dict[Runtime, Engine] = {}

    @property
    def engine(self) -> Engine:
        if self.runtime not in self._engines:
            # As in Darknet, a recurrent network's state follows the calls on one loaded network.
            engine = for_video(self.runtime.build(self.plan, self._weights_to_run()))
            self._engines = {self.runtime: engine}
        return self._engines[self.runtime]

    def run(self, inputs: Floats) -> Run:
        """Runs (images, channels, height, width) inputs. To a recurrent network it is one frame."""
        engine = self.engine
        outputs = engine(inputs)
        return Run(inputs, engine.state_before if isinstance(engine, VideoEngine) else {}, outputs)

    def forget_frames(self) -> None:
        if isinstance(engine := self._engines.get(self.runtime), VideoEngine):
            engine.forget_frames()

    def layer_output(self, index: int, run: Run) -> Floats:
        """Any layer's output in an earlier run.

        Engines give only final results, so this takes the slower way through torch.
        """
        import torch

        from darknet_py.nn.module import PassContext

        context = PassContext(state={i: torch.tensor(x) for i, x in run.state.items()})
        with torch.inference_mode():
            [output] = self._network.outputs_of([index], torch.tensor(run.inputs), context=context)
        return output.contiguous().numpy()

    @cached_property
    def _network(self) -> "Network":
        from darknet_py.nn.network import Network

        return Network.from_weights(self.plan, self._weights_to_run())

    def _weights_to_run(self) -> Weights:
        """The engines add Darknet's epsilon, so the variances make up for any other."""
        shift = np.float32(self._epsilon - BATCH_NORM_EPSILON)
        layers: dict[int, LayerArrays] = {
            index: {n: x + shift if array_kind(n) == "variance" else x for n, x in arrays.items()}
            for index, arrays in self.weights.layers.items()
        }
        return replace(self.weights, layers=layers)
