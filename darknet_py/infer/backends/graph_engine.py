"""Inference on a CPU, through an ONNX graph and without torch."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from darknet_py.boxes.decoding import decode_rows
from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.plan import Plan
from darknet_py.graph.int8_schemes import Scheme
from darknet_py.graph.models import layers_model
from darknet_py.infer.backends.calibration import calibrate
from darknet_py.infer.backends.engine import Engine, RecurrentState, input_for
from darknet_py.infer.backends.sessions import SessionFactory, SharedSession, parallel_streams
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import Pixels
from darknet_py.weights.format import Weights

_SIZES_KEPT = 4


class GraphEngine(Engine):
    """Runs the layers as an ONNX graph, one image at a time, and decodes the boxes in NumPy."""

    def __init__(
        self,
        plan: Plan,
        weights: Weights,
        runtime: Runtime,
        new_session: SessionFactory,
        scheme: Scheme,
        winograd: bool = False,
    ) -> None:
        super().__init__(plan)
        self.streams = parallel_streams()
        int8 = None
        if runtime.precision == "int8":
            measured = calibrate(plan, weights, runtime.calibration, new_session, winograd)
            int8 = scheme(plan, measured)
            winograd = False  # it needs fp32's precision

        # Runtimes are fastest on a graph of one fixed size, so each input size gets its own.
        @lru_cache(_SIZES_KEPT)
        def at_size(width: int, height: int) -> tuple[Plan, SharedSession]:
            resized = plan.at_size(width, height)
            model = partial(layers_model, resized, weights, plan.raw_outputs, int8, winograd)
            return resized, SharedSession(model, new_session)

        self._at_size = at_size
        at_size(plan.net.width, plan.net.height)  # now, or two threads might each make their own

    def prepare(self) -> None:
        self._at_size(self.plan.net.width, self.plan.net.height)[1].prepare()

    def __call__(self, inputs: Floats) -> Floats:
        return self.step(inputs, {})[0]

    def step(self, inputs: Floats, state: RecurrentState) -> tuple[Floats, RecurrentState]:
        runs = [
            self._run(image.transpose(1, 2, 0), [x[number, None] for x in state.values()])
            for number, image in enumerate(inputs)
        ]
        outputs, *after = zip(*runs, strict=True)
        numbers = [layer.index for layer in self.plan.recurrent_layers]
        return np.stack(outputs), dict(zip(numbers, map(np.concatenate, after), strict=True))

    def likely_rows(self, images: Sequence[Pixels], thresh: float) -> list[Floats]:
        return [self._run(input_for(self.plan, image), [], thresh)[0] for image in images]

    def _run(
        self, pixels: Floats, state: list[Floats], thresh: float | None = None
    ) -> list[Floats]:
        """From one (H, W, C) input: the rows or the scores, then each recurrent layer's state."""
        plan, session = self._at_size(pixels.shape[1], pixels.shape[0])
        state = state or [np.zeros((1, *x.state_shape), np.float32) for x in plan.recurrent_layers]
        outputs = session(np.ascontiguousarray(pixels[None], np.float32), *state)
        count = len(plan.raw_outputs)
        raws, after = outputs[:count], [x.copy() for x in outputs[count:]]
        if plan.heads:
            return [decode_rows(plan, raws, thresh), *after]
        return [raws[0].transpose(0, 3, 1, 2).flatten(), *after]
