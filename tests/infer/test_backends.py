from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.cfg.plan import load_plan
from darknet_py.infer import runtime
from darknet_py.infer.backends.table import BACKENDS, Backend
from darknet_py.infer.runtime import Runtime
from tests.support import BACKEND_NAMES, DEVICES, run_python


@pytest.mark.parametrize("backend", BACKEND_NAMES)
def test_threads_may_share_a_detector(project, backend):
    detector = Detector("net.cfg", "start.weights", backend=backend)
    images = list(np.random.default_rng(0).integers(0, 255, (16, 64, 96, 3), np.uint8))
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(detector, images), detector(images), strict=True):
            assert np.array_equal(got.xyxy, expected.xyxy)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("letter_box", [False, True])
def test_resizing_and_thresholding_on_the_device(project, device, letter_box):
    plan, rng = (
        load_plan("net.cfg", [f"net.letter_box={int(letter_box)}"]),
        np.random.default_rng(0),
    )
    engine, reference = (
        Runtime(d, "fp32", "torch").load(plan, "start.weights") for d in (device, "cpu")
    )
    for sides in ([31, 200], [31], [200], [64]):  # on CUDA the last goes through a graph
        images = [rng.integers(0, 255, (side, 70, 3), np.uint8) for side in sides]
        got = engine.likely_rows_on_device(images, 0.5)
        for rows, expected in zip(got, reference.likely_rows(images, 0.5), strict=True):
            np.testing.assert_allclose(rows, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Runtime(backend="tensorrt"), "unknown backend"),
        (Runtime(precision="fp8"), "unknown precision"),
        (Runtime("gpu"), "there is no device 'gpu'"),
        (Runtime("cuda:99"), "there is no device 'cuda:99'"),
        (Runtime("cuda", "int8"), "torch does not run int8; use openvino or onnxruntime"),
        (Runtime("cuda", backend="openvino"), "CPU only"),
        (Runtime(precision="int8", backend="torch"), "torch does not run int8"),
        (Runtime(precision="int8"), "-calibrate"),
    ],
)
def test_what_cannot_run_is_explained(project, settings, message):
    with pytest.raises(DarknetError, match=message):
        settings.load(load_plan("net.cfg"), "start.weights")


@pytest.mark.parametrize(
    ("best_device", "settings", "expected"),
    [
        ("cpu", Runtime(), "openvino"),
        ("cpu", Runtime(precision="fp16"), "torch"),
        ("cpu", Runtime("0,1"), "torch"),
        ("cuda", Runtime(), "torch"),
        ("cuda", Runtime("cpu"), "openvino"),
        ("cuda", Runtime(precision="int8"), "openvino"),
        ("mps", Runtime(backend="openvino"), "openvino"),
    ],
)
def test_auto_takes_the_fastest_that_fits(monkeypatch, best_device, settings, expected):
    monkeypatch.setattr(runtime, "_best_device", lambda: best_device)
    assert settings.chosen_backend() == expected


def test_a_new_back_end_is_chosen_by_what_it_declares(monkeypatch):
    monkeypatch.setattr(runtime, "_best_device", lambda: "cuda")
    monkeypatch.setitem(BACKENDS, "new", Backend("json", ("cuda",), ("int8",)))
    assert Runtime(precision="int8").chosen_backend() == "new"
    monkeypatch.setitem(BACKENDS, "new", BACKENDS["new"]._replace(package="not_installed"))
    with pytest.raises(DarknetError, match="pip install not_installed"):
        Runtime("cuda", backend="new").chosen_backend()


def test_the_table_loads_nothing_slow():
    program = "import sys, darknet_py.infer.backends.table; print(*sys.modules)"
    loaded = set(run_python("-c", program).out.split())
    assert not loaded & {"numpy", "cv2", *(backend.package for backend in BACKENDS.values())}
