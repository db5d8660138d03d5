"""OpenCV 4's Darknet importer: import this and write `dnn` for `cv2.dnn`.

What is not defined here, such as `blobFromImage` and the constants, is OpenCV's own.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from darknet_py.cfg.layers.heads import FIRST_CLASS
from darknet_py.compat.indices import Indices
from darknet_py.compat.model import Model
from darknet_py.compat.opencv_net import ON_CPU, Net
from darknet_py.errors import DarknetError

_OPENCV_EPSILON = 1e-6  # a tenth of Darknet's; scripts were tuned on the scores that this gives


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(cv2.dnn, name)


def readNetFromDarknet(cfgFile: Any, darknetModel: Any = None) -> Net:
    """Each argument is a path, or a file's contents as bytes or a uint8 array."""
    if darknetModel is None or (isinstance(darknetModel, str) and not darknetModel):
        raise DarknetError("give the .weights file as well as the cfg")
    with TemporaryDirectory() as folder:
        paths = []
        for given, name in ((cfgFile, "buffer.cfg"), (darknetModel, "buffer.weights")):
            paths.append(Path(given) if _is_path(given) else Path(folder, name))
            if not _is_path(given):
                paths[-1].write_bytes(bytes(given))
        return Net(Model(paths[0], paths[1], ON_CPU, _OPENCV_EPSILON))


def readNet(model: Any, config: Any = "", framework: Any = "") -> Any:
    """The cfg and the weights may come in either order. Other formats go to OpenCV."""
    if isinstance(model, str) and model.lower() == "darknet":  # then the weights' and cfg's bytes
        return readNetFromDarknet(framework, config)
    suffixes = [Path(x).suffix.lower() if _is_path(x) else "" for x in (model, config)]
    if not {".cfg", ".weights"} & set(suffixes) and str(framework).lower() != "darknet":
        return cv2.dnn.readNet(model, config, framework)
    is_cfg_first = suffixes[0] == ".cfg" or suffixes[1] == ".weights"
    return readNetFromDarknet(*((model, config) if is_cfg_first else (config, model)))


def NMSBoxes(*arguments: Any, **named: Any) -> Any:
    kept = cv2.dnn.NMSBoxes(*arguments, **named)
    return Indices.of(kept) if len(kept) else kept


class DetectionModel:
    """For `cv2.dnn.DetectionModel` and `cv2.dnn_DetectionModel`. Takes a net, or its two files."""

    def __init__(self, model: Any, config: Any = "") -> None:
        net = readNet(model, config) if _is_path(model) else model
        if not isinstance(net, Net):
            raise DarknetError("this is not a Darknet model; use cv2.dnn.DetectionModel for it")
        net.plan.require_detector()
        net.suppresses = False
        self._net = net
        self._across_classes = False
        self._settings: dict[str, Any] = {}
        self.setInputParams()

    def setInputParams(
        self,
        scale: float = 1.0,
        size: Any = None,
        mean: Any = (0, 0, 0),
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        size = tuple(size or (self._net.plan.net.width, self._net.plan.net.height))
        self._set(scalefactor=scale, size=size, mean=mean, swapRB=swapRB, crop=crop)

    def setInputSize(self, size: Any, height: int | None = None) -> "DetectionModel":
        return self._set(size=tuple(size) if height is None else (size, height))

    def setInputScale(self, scale: Any) -> "DetectionModel":
        return self._set(scalefactor=float(np.ravel(scale)[0]))

    def setInputMean(self, mean: Any) -> "DetectionModel":
        return self._set(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> "DetectionModel":
        return self._set(swapRB=swapRB)

    def setInputCrop(self, crop: bool) -> "DetectionModel":
        return self._set(crop=crop)

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def setPreferableBackend(self, backendId: int) -> "DetectionModel":
        return self

    def setPreferableTarget(self, targetId: int) -> "DetectionModel":
        self._net.setPreferableTarget(targetId)
        return self

    def predict(self, frame: Any) -> Any:
        if not isinstance(frame, np.ndarray) or not frame.size:
            raise DarknetError("the frame is empty; was its file read?")
        self._net.setInput(cv2.dnn.blobFromImage(frame, **self._settings))
        return self._net.forward(self._net.getUnconnectedOutLayersNames())

    def detect(self, frame: Any, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> Any:
        """Class numbers, confidences, and boxes of left, top, width and height in whole pixels."""
        rows = np.concatenate(self.predict(frame))
        rows = rows[rows[:, FIRST_CLASS:].max(axis=1) >= np.float32(confThreshold)]
        classes, scores = rows[:, FIRST_CLASS:].argmax(axis=1), rows[:, FIRST_CLASS:].max(axis=1)
        sides = np.array(frame.shape[1::-1])
        # OpenCV truncates at every step, and keeps a box's size when it moves its corner inside.
        centre, size = np.split((rows[:, :4] * np.tile(sides, 2).astype("f4")).astype(int), 2, 1)
        corner = (centre - size // 2).clip(0, sides - 1)
        boxes = np.hstack([corner, size.clip(1, sides - corner)]).astype(np.int32)

        kept = np.arange(len(rows))
        if nmsThreshold and len(kept):
            groups = np.zeros_like(classes) if self._across_classes else classes
            survivors = []
            for own in (np.flatnonzero(groups == group) for group in np.unique(groups)):
                candidates = boxes[own].tolist(), scores[own].tolist()
                survivors += [
                    own[i] for i in cv2.dnn.NMSBoxes(*candidates, confThreshold, nmsThreshold)
                ]
            kept = np.array(survivors)
        if not len(kept):
            return (), (), ()
        return classes[kept].astype(np.int32), scores[kept], boxes[kept]

    def _set(self, **settings: Any) -> "DetectionModel":
        self._settings.update(settings)
        return self


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)
