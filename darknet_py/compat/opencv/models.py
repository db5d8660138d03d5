"""OpenCV's high-level classes, which prepare a frame, run a net and read its outputs."""

from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np

from darknet_py.cfg.layers.heads import FIRST_CLASS
from darknet_py.compat.opencv.column import Column
from darknet_py.compat.opencv.net import Net
from darknet_py.compat.opencv.reading import are_darknet_files, readNet
from darknet_py.errors import DarknetError

Self = TypeVar("Self", bound="Model")


class Model:
    """For `cv2.dnn.Model`. It takes a net, or that net's two files.

    For a model that is not Darknet's, this and its subclasses give OpenCV's own object.
    """

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        given = (*arguments, *named.values())
        if are_darknet_files(*given) or any(isinstance(one, Net) for one in given):
            return super().__new__(cls)
        return getattr(cv2.dnn, cls.__name__)(*arguments, **named)

    def __init__(self, model: Any = None, config: Any = "", *, network: Net | None = None) -> None:
        self._net: Net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._output_names = self._net.getUnconnectedOutLayersNames()
        self._settings: dict[str, Any] = {}  # the arguments of blobFromImage
        self.setInputParams()

    def setInputParams(
        self,
        scale: float = 1.0,
        size: Any = None,
        mean: Any = (0, 0, 0),
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """Without a size, the cfg's is used."""
        net = self._net.plan.net
        size = (net.width, net.height) if size is None else tuple(size)
        self._set(scalefactor=scale, size=size, mean=mean, swapRB=swapRB, crop=crop)

    def setInputSize(
        self: Self, size: Any = None, height: int | None = None, *, width: int | None = None
    ) -> Self:
        """Takes (width, height) as one argument or as two."""
        return self._set(size=tuple(size) if height is None else (width or size, height))

    def setInputScale(self: Self, scale: Any) -> Self:
        """One factor, or one for each channel."""
        return self._set(scalefactor=scale)

    def setInputMean(self: Self, mean: Any) -> Self:
        return self._set(mean=mean)

    def setInputSwapRB(self: Self, swapRB: bool) -> Self:
        return self._set(swapRB=swapRB)

    def setInputCrop(self: Self, crop: bool) -> Self:
        return self._set(crop=crop)

    def setOutputNames(self: Self, outNames: Sequence[str]) -> Self:
        self._output_names = tuple(outNames)
        return self

    def setPreferableBackend(self: Self, backendId: int) -> Self:
        return self

    def setPreferableTarget(self: Self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self: Self, useWinograd: bool) -> Self:
        return self

    def predict(self, frame: Any, outs: Any = None) -> Any:
        """The output of each of the net's last layers, for one BGR frame."""
        if not isinstance(frame, np.ndarray) or not frame.size:
            raise DarknetError("the frame is empty; was its file read?")
        blob = cv2.dnn.blobFromImage(frame, **{**self._settings, "scalefactor": 1.0})
        scales = np.ravel(self._settings["scalefactor"])[: blob.shape[1]].astype(np.float32)
        # As in OpenCV, one factor holds for all channels, and several are in the blob's order.
        scales = scales if scales[1:].any() else scales[:1]
        self._net.setInput(blob * scales[:, None, None])
        return self._net.forward(self._output_names)

    def _set(self: Self, **settings: Any) -> Self:
        self._settings.update(settings)
        return self


class ClassificationModel(Model):
    """For `cv2.dnn.ClassificationModel`."""

    _applies_softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> "ClassificationModel":
        self._applies_softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._applies_softmax

    def classify(self, frame: Any) -> tuple[int, float]:
        """The best class's number and its score."""
        self._net.plan.require_classifier()
        scores = self.predict(frame)[0].ravel()
        best = 1 / np.exp(scores - scores.max()).sum() if self._applies_softmax else scores.max()
        return int(scores.argmax()), float(best)


class DetectionModel(Model):
    """For `cv2.dnn.DetectionModel` and `cv2.dnn_DetectionModel`."""

    def __init__(self, model: Any = None, config: Any = "", *, network: Net | None = None) -> None:
        super().__init__(model, config, network=network)
        self._net.plan.require_detector()
        self._net.heads_run_nms = False  # OpenCV turns it off too, in favour of `detect`'s
        self._across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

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
            for rows_of_group in (np.flatnonzero(groups == group) for group in np.unique(groups)):
                candidates = boxes[rows_of_group].tolist(), scores[rows_of_group].tolist()
                chosen = cv2.dnn.NMSBoxes(*candidates, confThreshold, nmsThreshold)
                survivors += [rows_of_group[index] for index in chosen]
            kept = np.array(survivors)
        if not len(kept):
            return (), (), ()
        return Column.of(classes[kept]), Column.of(scores[kept], np.float32), boxes[kept]
