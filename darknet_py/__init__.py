"""Darknet (YOLOv4) in Python and PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darknet_py.errors import DarknetError, DarknetWarning

if TYPE_CHECKING:
    from darknet_py.detections import Detections
    from darknet_py.infer.detector import Detector
    from darknet_py.nn.network import Network

__all__ = ["DarknetError", "DarknetWarning", "Detections", "Detector", "Network"]

# Imported on first use, so that commands which need no torch start at once.
_MODULES = {"Detections": "detections", "Detector": "infer.detector", "Network": "nn.network"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
