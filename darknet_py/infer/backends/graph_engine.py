"""Inference on a CPU, through an ONNX graph and without torch."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from darknet_py.boxes.decoding import decode_rows
from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.plan import Plan
from darknet_py.graph.int8_schemes import Scheme, for_openvino
from darknet_py.graph.models import layers_model
from darknet_py.infer.backends.backend import EngineOptions
from darknet_py.infer.backends.calibration import calibrate
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.backends.graph_steps import GraphSteps
from darknet_py.infer.backends.sessions import SessionFactory, SharedSession, parallel_streams
from darknet_py.media.images import Pixels
from darknet_py.media.resize import network_input
from darknet_py.weights.format import Weights

_SIZES_KEPT = 4


class GraphEngine(Engine):
    """Runs the layers as an ONNX graph, one image at a time, and decodes the boxes in NumPy."""

    def __init__(
        self,
        plan: Plan,
        weights: Weights,
        options: EngineOptions,
        new_session: SessionFactory,
        winograd: bool = False,
        scheme: Scheme = for_openvino,
    ) -> None:
        super().__init__(plan)
        self.streams = parallel_streams()
        int8 = None
        if options.precision == "int8":
            images, letter_box = options.calibration, options.letter_box
            int8 = scheme(plan, calibrate(plan, weights, images, letter_box, new_session, winograd))
            winograd = False  # it needs fp32's precision

        # Runtimes are fastest on a graph of one fixed size, so each input size gets its own.
        @lru_cache(_SIZES_KEPT)
        def at_size(width: int, height: int) -> tuple[Plan, SharedSession]:
            resized = plan.at_size(width, height)
            model = partial(layers_model, resized, weights, plan.raw_outputs, int8, winograd)
            return resized, SharedSession(model, new_session)

        self._at_size = at_size
        self._steps = GraphSteps(plan, weights, int8, new_session)
        at_size(plan.net.width, plan.net.height)  # now, or two threads might each make their own

    def prepare(self) -> None:
        self._at_size(self.plan.net.width, self.plan.net.height)[1].prepare()

    def __call__(self, inputs: Floats) -> Floats:
        return np.stack([self._run(image.transpose(1, 2, 0)) for image in inputs])

    def step(self, inputs: Floats, state: dict[int, Floats]) -> tuple[Floats, dict[int, Floats]]:
        return self._steps(inputs, state)

    def likely_rows(
        self, images: Sequence[Pixels], letter_box: bool, thresh: float
    ) -> list[Floats]:
        size = self.plan.net.width, self.plan.net.height
        return [self._run(network_input(image, size, letter_box), thresh) for image in images]

    def _run(self, pixels: Floats, thresh: float | None = None) -> Floats:
        """One (H, W, C) input to a detector's rows or a classifier's scores."""
        plan, session = self._at_size(pixels.shape[1], pixels.shape[0])
        outputs = session(np.ascontiguousarray(pixels[None], np.float32))
        if plan.heads:
            return decode_rows(plan, outputs, thresh)
        return outputs[0].transpose(0, 3, 1, 2).flatten()
