"""The official yolov4-tiny against Darknet's recorded boxes. It needs no third-party test data."""

import numpy as np
import pytest

from darknet_py.cfg.plan import load_plan
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import read_image
from tests.support import BACKEND_NAMES, PARITY, write_photograph


@pytest.mark.parametrize("backend", BACKEND_NAMES)
def test_every_box_is_darknets(tiny_weights, backend):
    image = read_image(write_photograph("photograph.png"), 3)
    for recording, letter_box in (("stretched", 0), ("letterboxed", 1)):
        plan = load_plan("cfg/yolov4-tiny.cfg", [f"net.letter_box={letter_box}"])
        engine = Runtime("cpu", backend=backend).load(plan, tiny_weights)
        [(boxes, scores)] = Predictor(engine)([image], 0.02)
        rows, classes = scores.nonzero()
        found = np.column_stack([classes, scores[rows, classes], boxes[rows]])
        expected = np.loadtxt(PARITY / f"official/{recording}.txt")
        assert len(found) == len(expected)
        assert np.abs(found[:, None] - expected).max(axis=2).min(axis=0).max() < 1e-4
