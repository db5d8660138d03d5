"""Darknet (YOLOv4) in Python and PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darknet_py.errors import DarknetError, DarknetWarning

if TYPE_CHECKING:
    from darknet_py.detections import Detections
    from darknet_py.detector import Detector
    from darknet_py.loss.criterion import DarknetLoss
    from darknet_py.nn.network import Network
    from darknet_py.train.training_set import TrainingSet

__version__ = "0.5.0"
__all__ = [
    "DarknetError",
    "DarknetLoss",
    "DarknetWarning",
    "Detections",
    "Detector",
    "Network",
    "TrainingSet",
]

# Imported on first use, so that commands which need no torch start at once.
_MODULES = {
    "DarknetLoss": "loss.criterion",
    "Detections": "detections",
    "Detector": "detector",
    "Network": "nn.network",
    "TrainingSet": "train.training_set",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
