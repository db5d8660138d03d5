import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.cfg.plan import load_plan
from darknet_py.infer.runtime import Runtime
from tests.support import DEVICES

USE = """
import sys
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.")) and print(event))
from darknet_py import Detector
for backend in ("openvino", "onnxruntime"):
    Detector("net.cfg", "start.weights", backend=backend)("image.png")
print(*(name for name in sys.modules if "telemetry" in name or name == "torch"), end="")
"""


def use_both_runtimes(*wrapper):
    """As on a desktop: both runtimes keep quiet by themselves where they see a CI variable."""
    Path("home").mkdir()
    kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    environment = {**kept, "HOME": str(Path("home").resolve())}
    command = [*wrapper, sys.executable, "-c", USE]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_no_runtime_reports_usage_or_keeps_an_identity_or_needs_torch(project):
    assert use_both_runtimes().stdout == ""
    assert list(Path("home").rglob("*")) == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace to watch native code")
def test_native_code_opens_no_socket_either(project):
    use_both_runtimes("strace", "-f", "-e", "trace=network", "-o", "calls.txt")
    calls = Path("calls.txt").read_text()
    assert "exited with 0" in calls
    assert "AF_INET" not in calls


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "torch"])
def test_threads_may_share_a_detector(project, backend):
    detector = Detector("net.cfg", "start.weights", backend=backend)
    images = list(np.random.default_rng(0).integers(0, 255, (16, 64, 96, 3), np.uint8))
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(detector, images), detector(images), strict=True):
            assert np.array_equal(got.xyxy, expected.xyxy)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("letter_box", [False, True])
def test_resizing_and_thresholding_on_the_device(project, device, letter_box):
    plan, rng = load_plan("net.cfg"), np.random.default_rng(0)
    engine, reference = (
        Runtime(d, "fp32", "torch").load(plan, "start.weights") for d in (device, "cpu")
    )
    for _ in range(3):  # on CUDA: eagerly, while recording, and from the graph
        images = [rng.integers(0, 255, (side, 70, 3), np.uint8) for side in (31, 200)]
        got = engine.likely_rows_on_device(images, letter_box, 0.5)
        for rows, expected in zip(got, reference.likely_rows(images, letter_box, 0.5), strict=True):
            np.testing.assert_allclose(rows, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        (Runtime(backend="tensorrt"), "unknown backend"),
        (Runtime("cuda", backend="openvino"), "CPU only"),
        (Runtime(precision="int8", backend="torch"), "torch does not run int8"),
        (Runtime(precision="int8"), "-calibrate"),
    ],
)
def test_what_cannot_run_is_explained(project, runtime, message):
    with pytest.raises(DarknetError, match=message):
        runtime.load(load_plan("net.cfg"), "start.weights")
