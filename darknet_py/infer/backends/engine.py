"""The interface that every back end gives a loaded network."""

from collections.abc import Callable, Sequence

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layers.heads import OBJECTNESS
from darknet_py.cfg.plan import Plan
from darknet_py.media.images import Pixels
from darknet_py.media.resize import centre_crop, network_input

# A compiled ONNX model, from its inputs to its outputs. Those are valid until the same thread's
# next call.
Session = Callable[..., list[Floats]]
# (B, C, H, W) for each recurrent layer, by its number. It is empty before the first frame.
RecurrentState = dict[int, Floats]


class Engine:
    """A network with its weights, ready to run on one device. Threads may share it."""

    batch_size = 1  # images to pass at once. A CPU is fastest with one, which fits its cache
    streams = 1  # calls that are worth running side by side. With 1, a list is run in order

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def prepare(self) -> None:
        """Does now what would slow this thread's first call down, such as compiling."""

    def __call__(self, inputs: Floats) -> Floats:
        """Runs (B, C, H, W) inputs, RGB from 0 to 1, of any size that the cfg allows.

        A classifier gives (B, classes) scores. A detector gives (B, slots, 5 + classes) rows,
        where a slot is one anchor in one cell, ordered by head, cell and anchor. A row holds the
        box's centre and size in fractions of the input, the objectness, and the class
        probabilities. A class's score is its probability times the objectness.
        """
        raise NotImplementedError

    def step(self, inputs: Floats, state: RecurrentState) -> tuple[Floats, RecurrentState]:
        """As a call, but the recurrent layers start from `state`, and their new state is returned.

        A plain call starts them from zero, as does an empty `state`.
        """
        raise NotImplementedError

    def likely_rows(self, images: Sequence[Pixels], thresh: float) -> list[Floats]:
        """Resizes and runs each image, and gives its rows with an objectness above `thresh`."""
        inputs = np.stack([input_for(self.plan, image) for image in images])
        return [rows[rows[:, OBJECTNESS] > thresh] for rows in self(inputs.transpose(0, 3, 1, 2))]


def input_for(plan: Plan, image: Pixels) -> Floats:
    """An image as the network's (H, W, C) input. A classifier gets the centre of it."""
    net = plan.net
    size = net.width, net.height
    return network_input(image, size, net.letter_box) if plan.heads else centre_crop(image, size)
