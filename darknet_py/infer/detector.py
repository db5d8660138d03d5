"""The Python interface to a trained detector."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, overload

from darknet_py.cfg.data_file import class_numbers, read_names
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.detections import Detections
from darknet_py.errors import DarknetError, warn
from darknet_py.files import StrPath
from darknet_py.infer.predictor import NMS_THRESH, Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import ImageSource, image_size, load_image

if TYPE_CHECKING:
    import torch

Names = StrPath | Sequence[str] | Mapping[int, str]


class Detector:
    """Finds the boxes that `darknet detector test` finds.

    >>> detector = Detector("cfg/yolov4.cfg", "yolov4.weights", names="data/coco.names")
    >>> found = detector("dog.jpg", conf=0.25)

    `names` is a .names file or the names themselves; without it classes go by number.
    """

    def __init__(
        self,
        cfg: StrPath,
        weights: StrPath,
        names: Names | None = None,
        *,
        device: "str | torch.device" = "auto",
        backend: str = "auto",
        precision: str = "auto",
        letter_box: bool = False,
        calibrate: StrPath | None = None,
    ) -> None:
        plan = load_plan(cfg)
        plan.require_detector()
        engine = Runtime(
            str(device), precision, backend, Path(calibrate) if calibrate else None
        ).load(plan, weights)
        self._predictor = Predictor(engine, letter_box)
        self.names = _fitting_names(names, plan)

    @overload
    def __call__(self, source: ImageSource, conf: float = ..., nms: float = ...) -> Detections: ...

    @overload
    def __call__(
        self,
        source: list[ImageSource] | tuple[ImageSource, ...],
        conf: float = ...,
        nms: float = ...,
    ) -> list[Detections]: ...

    def __call__(
        self,
        source: ImageSource | list[ImageSource] | tuple[ImageSource, ...],
        conf: float = 0.25,
        nms: float = NMS_THRESH,
    ) -> Detections | list[Detections]:
        """Detect in a path, a BGR array or a PIL image. A list of them gives a list."""
        if not (0 <= conf <= 1 and 0 <= nms <= 1):
            raise DarknetError(f"conf and nms lie between 0 and 1; they are {conf} and {nms}")
        if not isinstance(source, list | tuple):
            return self([source], conf, nms)[0]
        results = []
        step, channels = self._predictor.engine.batch_size, self._predictor.plan.net.channels
        for start in range(0, len(source), step):
            images = [load_image(item, channels) for item in source[start : start + step]]
            for image, found in zip(images, self._predictor(images, conf, nms), strict=True):
                results.append(Detections.from_scored(found, *image_size(image), self.names))
        return results


def _fitting_names(names: Names | None, plan: Plan) -> list[str]:
    if names is None:
        return class_numbers(plan)
    if isinstance(names, Mapping):
        names = [names[number] for number in sorted(names)]
    listed = read_names(names) if isinstance(names, str | os.PathLike) else list(names)
    if len(listed) != plan.classes:
        cause = f"classes={plan.classes}, but there are {len(listed)} names; using class numbers"
        warn(cause, plan.heads[-1].place_of("classes"))
        return class_numbers(plan)
    return listed
