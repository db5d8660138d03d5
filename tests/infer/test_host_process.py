"""Detection leaves the program that calls it as it was."""

import pytest

from tests.media.clips import make_clip, moving
from tests.support import BACKEND_NAMES, linux_only, run_python

STATE = """
import os, random, sys
import numpy as np
import torch
from darknet_py import Detector

def state():
    draws = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    return {**os.environ, "draws": hash(str(draws)), "threads": torch.get_num_threads()}.items()

before = state()
detector = Detector("net.cfg", "start.weights", backend=sys.argv[1])
detector("image.png")
print(dict(state() ^ before))
"""

FORK = """
import gc, os, signal, sys, threading
import numpy as np
import torch
from darknet_py import Detector

torch.set_num_threads(2)
count = 4 * min(16, os.cpu_count())  # enough images to run side by side
detector = Detector("net.cfg", "start.weights", device="cpu", backend=sys.argv[1])
expected = detector(["image.png"] * count)[0].xyxy
unused = Detector("net.cfg", "start.weights", device="cpu", backend=sys.argv[1])
Detector("net.cfg", "start.weights", device="cpu", backend=sys.argv[1])("image.png")

def keep_detecting():
    while not done.is_set():
        detector("image.png")

done = threading.Event()
busy = threading.Thread(target=keep_detecting)
busy.start()
frames = detector.stream("clip.mp4")
next(frames)
for drops_them in (False, True, False):
    if (child := os.fork()) == 0:
        signal.alarm(20)  # ends a child that hangs
        found = [detector("image.png"), *detector(["image.png"] * count), unused("image.png")]
        if drops_them:
            del detector, unused, frames
            gc.collect()
        sys.exit(0 if all(np.allclose(x.xyxy, expected, atol=0.01) for x in found) else 1)
    print(os.waitpid(child, 0)[1], end=" ")
done.set()
frames.close()
busy.join()
print(torch.get_num_threads())
"""


@pytest.mark.parametrize("backend", BACKEND_NAMES)
def test_the_environment_and_the_random_generators_are_unchanged(project, backend):
    assert run_python("-c", STATE, backend).out == "{}\n"


@linux_only
@pytest.mark.parametrize("backend", BACKEND_NAMES)
def test_a_forked_child_can_use_its_parents_detector_and_exit(project, backend):
    make_clip("clip.mp4", moving(60), codec="h264")
    assert run_python("-c", FORK, backend).out == "0 0 0 2\n"
