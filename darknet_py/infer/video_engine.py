"""Runs a recurrent network along a video. Engines themselves keep no state between calls."""

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.keys import is_set
from darknet_py.infer.backends.engine import Engine, RecurrentState


class VideoEngine(Engine):
    """Wraps a shared engine with the state of one video. Each call is that video's next frame.

    The images of a batch are frames of as many videos. A batch of another shape starts afresh.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.plan)
        self._engine = engine
        self._shape: tuple[int, ...] = ()
        self._state: RecurrentState = {}
        self.state_before: RecurrentState = {}  # what the latest frame started from

    def __call__(self, inputs: Floats) -> Floats:
        self.state_before = self._state if inputs.shape == self._shape else {}
        outputs, self._state = self._engine.step(inputs, self.state_before)
        self._shape = inputs.shape
        return outputs

    def forget_frames(self) -> None:
        self._state = {}


def for_video(engine: Engine) -> Engine:
    """An engine for the frames of one new video: the same one, unless the network has state."""
    return VideoEngine(engine) if engine.plan.recurrent_layers else engine


def for_dataset(engine: Engine) -> Engine:
    """An engine for one pass over a dataset's list, which `track=1` declares to be a video."""
    return for_video(engine) if is_set(engine.plan.net.section, "track") else engine
