"""Imports OpenVINO and ONNX Runtime in such a way that neither reports usage to its maker.

Both start reporting while they are being imported, before any function of theirs can turn it off.
So nothing else in the package may import them. `tests/infer/test_telemetry.py` fails when a new
release changes what these functions rely on. A library that the host program has imported already
is left as it is.
"""

import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

from darknet_py.processes.environment import default_variables

OPENVINO_CONVERTER = "openvino.tools.ovc"
ONNXRUNTIME_SWITCH = "ORT_DISABLE_TELEMETRY"

_IMPORTING = threading.Lock()


def import_openvino() -> ModuleType:
    """Imports OpenVINO without its model converter, which sends an event when it is imported."""
    with _IMPORTING:
        if "openvino" not in sys.modules:
            # None makes the converter's import fail, which OpenVINO allows for.
            sys.modules[OPENVINO_CONVERTER] = None  # type: ignore[assignment]
            try:
                vars(import_module("openvino"))["convert_model"] = _convert_model
            finally:
                del sys.modules[OPENVINO_CONVERTER]
    return import_module("openvino")


def _convert_model(*arguments: Any, **named: Any) -> Any:
    """Keeps `openvino.convert_model` working for the host program, by importing it when called."""
    return import_module(OPENVINO_CONVERTER).convert_model(*arguments, **named)


def import_onnxruntime() -> ModuleType:
    """Imports ONNX Runtime with its off switch set. It reads the variable once, as it loads."""
    with _IMPORTING:
        if "onnxruntime" not in sys.modules:
            with default_variables({ONNXRUNTIME_SWITCH: "1"}):
                import_module("onnxruntime").disable_telemetry_events()  # the switch on Windows
    return import_module("onnxruntime")
