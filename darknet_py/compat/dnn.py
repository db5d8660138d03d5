"""OpenCV 4's Darknet importer: import this and write `dnn` for `cv2.dnn`.

What is not defined here, such as `blobFromImage` and the constants, is OpenCV's own.
"""

from typing import Any

import cv2

from darknet_py.compat.opencv.column import Column
from darknet_py.compat.opencv.models import ClassificationModel, DetectionModel, Model
from darknet_py.compat.opencv.net import Net
from darknet_py.compat.opencv.reading import readNet, readNetFromDarknet

__all__ = [
    "DNN_BACKEND_HALIDE", "ClassificationModel", "DetectionModel", "Model", "NMSBoxes", "Net",
    "readNet", "readNetFromDarknet",
]  # fmt: skip

DNN_BACKEND_HALIDE = 1  # OpenCV 5 has removed it, but scripts list it among their choices


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(cv2.dnn, name)


def NMSBoxes(*arguments: Any, **named: Any) -> Any:
    """OpenCV's own, with indices that can also be read as `i[0]`."""
    kept = cv2.dnn.NMSBoxes(*arguments, **named)
    return Column.of(kept) if len(kept) else kept
