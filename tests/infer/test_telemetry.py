"""Neither CPU runtime reports usage, and what keeps them from it still fits their releases."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from darknet_py.infer.backends.telemetry import ONNXRUNTIME_SWITCH, OPENVINO_CONVERTER
from tests.support import needs_onnxruntime, run_python

USE_BOTH = """
import sys
def watch(event, _):
    # On Windows, Python's own platform.machine() asks for this machine's name.
    if event.startswith(("socket.", "urllib.")) and event != "socket.gethostname":
        print(event)
sys.addaudithook(watch)
from darknet_py import Detector
from darknet_py.infer.backends.table import BACKENDS
for backend in ("openvino", "onnxruntime"):
    if BACKENDS[backend].is_installed:
        Detector("net.cfg", "start.weights", device="cpu", backend=backend)("image.png")
print(*(x for x in sys.modules if x == "torch" or x.startswith("openvino_telemetry")), end="")
"""

# The real converter would send an event, so a stand-in takes its place.
STAND_IN_CONVERTER = f"""
import sys, types
converter = sys.modules["{OPENVINO_CONVERTER}"] = types.ModuleType("converter")
converter.convert_model = lambda model: "converted " + model
"""


def use_both_runtimes(*wrapper):
    """As on a desktop: both runtimes keep quiet by themselves where they see a CI variable."""
    Path("home").mkdir()
    kept = {x: os.environ[x] for x in ("PATH", "PYTHONPATH", "SYSTEMROOT") if x in os.environ}
    homes = dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(Path("home").resolve()))
    return run_python("-c", USE_BOTH, wrapper=wrapper, env=kept | homes)


def test_no_runtime_reports_usage_or_keeps_an_identity_or_needs_torch(project):
    assert use_both_runtimes().out == ""
    assert list(Path("home").rglob("*")) == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace to watch native code")
def test_native_code_opens_no_socket_either(project):
    use_both_runtimes("strace", "-f", "-e", "trace=network", "-o", "calls.txt")
    calls = Path("calls.txt").read_text()
    assert "exited with 0" in calls
    assert "AF_INET" not in calls


def test_openvino_still_imports_the_converter_that_we_hold_back():
    program = STAND_IN_CONVERTER + "import openvino; print(openvino.convert_model('x'))"
    assert run_python("-c", program).out == "converted x\n"


def test_the_host_can_still_convert_models_after_our_import():
    ours = "from darknet_py.infer.backends.telemetry import import_openvino; import_openvino()"
    program = ours + STAND_IN_CONVERTER + "import openvino; print(openvino.convert_model('x'))"
    assert run_python("-c", program).out == "converted x\n"


@needs_onnxruntime
def test_an_onnxruntime_that_knows_a_collector_also_knows_the_switch():
    folder = Path(find_spec("onnxruntime").origin).parent
    libraries = [x.read_bytes() for x in folder.rglob("*") if x.suffix in (".so", ".pyd", ".dylib")]
    assert libraries
    for library in libraries:
        has_collector = b"events.data.microsoft.com" in library
        assert ONNXRUNTIME_SWITCH.encode() in library or not has_collector
