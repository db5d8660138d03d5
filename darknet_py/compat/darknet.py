"""Darknet's `darknet.py`: write `from darknet_py.compat import darknet` for `import darknet`.

Names and arguments are the original's. Where it would crash, this raises a DarknetError.
"""

import os
import random
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, Array, c_char_p, c_float, c_int, cast, pointer, string_at
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from darknet_py.boxes.geometry import Floats, to_corners
from darknet_py.boxes.hierarchy import labelled_rows
from darknet_py.boxes.nms import suppress, suppressed_pairs, survivors
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.layers import TreeRegion
from darknet_py.cfg.layers.heads import OBJECTNESS
from darknet_py.compat import structures
from darknet_py.compat.model import LoadedNetwork
from darknet_py.compat.structures import BOX, DETECTION, DETNUMPAIR, IMAGE, METADATA, planes_of
from darknet_py.errors import DarknetError
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import Size, read_image
from darknet_py.media.resize import network_input, undo_letterbox

__all__ = [
    "BOX", "DETECTION", "DETNUMPAIR", "IMAGE", "METADATA", "POINTER", "bbox2points", "c_char_p",
    "c_float", "c_int", "class_colors", "copy_image_from_bytes", "decode_detection",
    "detect_image", "do_nms_obj", "do_nms_sort", "draw_boxes", "free_batch_detections",
    "free_detections", "free_image", "free_network_ptr", "free_ptrs", "get_network_boxes",
    "init_cpu", "letterbox_image", "load_image", "load_meta", "load_net", "load_net_custom",
    "load_network", "make_image", "make_network_boxes", "network_height", "network_predict",
    "network_predict_batch", "network_width", "non_max_suppression_fast", "pointer", "predict",
    "predict_image", "predict_image_letterbox", "print_detections", "remove_negatives",
    "remove_negatives_faster", "reset_rnn", "rgbgr_image", "set_gpu",
]  # fmt: skip

AnyPath = str | bytes | os.PathLike[str]
Box = tuple[float, float, float, float]  # centre and size
Found = tuple[str, Any, Box]  # name, confidence, box
Colour = tuple[int, ...]

_MAPPED_CLASSES = 200
_runtime = Runtime()


class _Prediction:
    """One run of a network. Indexing it reads the last layer's floats."""

    def __init__(self, model: LoadedNetwork, inputs: Floats) -> None:
        self._model, self._run = model, model.run(inputs)
        self.outputs = self._run.outputs

    def __getitem__(self, index: int | slice) -> Any:
        return self._last_layer[index].tolist()

    @cached_property
    def _last_layer(self) -> Floats:
        plan = self._model.plan
        if not plan.heads:
            return self.outputs.ravel()
        return self._model.layer_output(len(plan.layers) - 1, self._run).ravel()


class _Network:
    """What scripts hold in place of the C pointer. It remembers its latest prediction."""

    def __init__(self, model: LoadedNetwork) -> None:
        self.model = model
        self.size = model.plan.net.width, model.plan.net.height
        self.latest: _Prediction | None = None

    def run(self, inputs: Floats) -> _Prediction:
        self.latest = latest = _Prediction(self.model, inputs)
        return latest

    def fitted(self, image: IMAGE, letter_box: bool) -> Floats:
        """The image at the network's size, as (1, channels, height, width)."""
        if not isinstance(image, IMAGE):
            raise DarknetError("give an IMAGE, from load_image or make_image")
        if image.c != (channels := self.model.plan.net.channels):
            raise DarknetError(f"the image has {image.c} channels; the network takes {channels}")
        return _resized(planes_of(image), self.size, letter_box)[None]

    def batch_at(self, data: Any, count: int) -> Floats:
        """A copy of the (count, channels, height, width) floats that a C pointer points to."""
        return np.ctypeslib.as_array(data, (count, *self.model.plan.layers[0].previous)).copy()

    def candidates(
        self,
        rows: Floats,
        size: Size,
        thresh: float,
        hier: float,
        class_map: Any = None,
        relative: int = 0,
        letter: int = 0,
    ) -> tuple[ScoredBoxes, Floats]:
        """The boxes before NMS, and their objectness. `hier` and `class_map` are for a tree."""
        self.model.plan.require_detector()
        head = self.model.plan.heads[-1]
        if isinstance(head, TreeRegion):
            head = replace(head, hier=hier, chosen_classes=_mapped_classes(class_map, head.classes))
        rows = labelled_rows(head, rows[rows[:, OBJECTNESS] > head.least_objectness(thresh)])
        boxes, scores = ScoredBoxes.from_rows(rows, thresh)
        boxes = undo_letterbox(boxes, size, self.size) if letter else boxes
        boxes = boxes if relative else boxes * np.array(size * 2, np.float32)
        return ScoredBoxes(boxes, scores), rows[:, OBJECTNESS]


def _mapped_classes(class_map: Any, classes: int) -> tuple[int, ...]:
    """The numbers in a ctypes array, or behind a pointer, of which Darknet reads the first 200."""
    chosen = tuple(class_map[: min(_MAPPED_CLASSES, classes)]) if class_map else ()
    if not all(0 <= number < classes for number in chosen):
        raise DarknetError(f"map must hold class numbers from 0 to {classes - 1}")
    return chosen


def set_gpu(index: int) -> None:
    """Choose the GPU of networks loaded from now on. Without a GPU they run on the CPU."""
    global _runtime
    _runtime = Runtime("cpu") if index < 0 else Runtime.preferring_gpu(index)


def init_cpu() -> None:
    """The original looks for AVX here. Our runtimes do that themselves."""


def load_net(cfg: AnyPath, weights: AnyPath, clear: int = 0) -> _Network:
    return _Network(LoadedNetwork(os.fsdecode(cfg), os.fsdecode(weights), _runtime))


def load_net_custom(cfg: AnyPath, weights: AnyPath, clear: int = 0, batch: int = 1) -> _Network:
    """`batch` is ignored, as every network takes a batch of any size."""
    return load_net(cfg, weights, clear)


def load_meta(data_file: AnyPath) -> METADATA:
    names = [name.encode() for name in load_data_file(os.fsdecode(data_file)).names()]
    return METADATA(len(names), (c_char_p * len(names))(*names))


def load_network(
    config_file: AnyPath, data_file: AnyPath, weights: AnyPath, batch_size: int = 1
) -> tuple[_Network, list[str], dict[str, Colour]]:
    network = load_net(config_file, weights)
    names = load_data_file(os.fsdecode(data_file)).class_names(network.model.plan)
    return network, names, class_colors(names)


def network_width(net: _Network) -> int:
    return net.size[0]


def network_height(net: _Network) -> int:
    return net.size[1]


def make_image(w: int, h: int, c: int) -> IMAGE:
    return structures.image_of(np.zeros((c, h, w), np.float32))


def load_image(path: AnyPath, w: int = 0, h: int = 0) -> IMAGE:
    planes = read_image(Path(os.fsdecode(path))).transpose(2, 0, 1).astype(np.float32)
    planes /= 255
    return structures.image_of(_resized(planes, (w, h), letter_box=False) if w and h else planes)


def letterbox_image(im: IMAGE, w: int, h: int) -> IMAGE:
    return structures.image_of(_resized(planes_of(im), (w, h), letter_box=True))


def copy_image_from_bytes(im: IMAGE, data: Any) -> None:
    """`data` is interleaved 8-bit RGB: bytes, or a c_char_p into an array."""
    if isinstance(data, c_char_p):
        data = string_at(data, im.h * im.w * im.c)
    values = np.frombuffer(data, np.uint8)
    if len(values) != im.h * im.w * im.c:
        raise DarknetError(f"{len(values)} bytes do not fit an image of {im.w}x{im.h}x{im.c}")
    interleaved = values.reshape(im.h, im.w, im.c)
    np.divide(interleaved.transpose(2, 0, 1), np.float32(255), out=planes_of(im))


def rgbgr_image(im: IMAGE) -> None:
    planes_of(im)[:] = planes_of(im)[::-1].copy()


def predict_image(net: _Network, im: IMAGE) -> _Prediction:
    return net.run(net.fitted(im, letter_box=False))


def predict_image_letterbox(net: _Network, im: IMAGE) -> _Prediction:
    return net.run(net.fitted(im, letter_box=True))


def network_predict(net: _Network, data: Any) -> _Prediction:
    return net.run(net.batch_at(data, 1))


predict = network_predict


def reset_rnn(net: _Network) -> None:
    """Make a recurrent network forget the frames so far."""
    net.model.forget_frames()


def make_network_boxes(net: _Network, thresh: float = 0, pnum: Any = None) -> "Array[DETECTION]":
    """As many blank detections as `get_network_boxes` would give."""
    rows = net.latest.outputs[0] if net.latest else np.zeros((0, OBJECTNESS + 1), np.float32)
    count, classes = np.count_nonzero(rows[:, OBJECTNESS] > thresh), net.model.plan.classes
    _store(pnum, int(count))
    blank = ScoredBoxes(np.zeros((count, 4), np.float32), np.zeros((count, classes), np.float32))
    return structures.detections_of(blank, np.zeros(count, np.float32))


def _store(pnum: Any, count: int) -> None:
    if pnum is not None:
        cast(pointer(pnum) if isinstance(pnum, c_int) else pnum, POINTER(c_int))[0] = count


def get_network_boxes(
    net: _Network,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    pnum: Any,
    letter: int = 0,
) -> "Array[DETECTION]":
    if net.latest is None:
        raise DarknetError("call predict_image before get_network_boxes")
    candidates = net.candidates(net.latest.outputs[0], (w, h), thresh, hier, map, relative, letter)
    detections = structures.detections_of(*candidates)
    _store(pnum, len(detections))
    return detections


def network_predict_batch(
    net: _Network,
    im: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """`im` points to `batch` images of the network's size, whatever its own size says."""
    each = (
        structures.detections_of(*net.candidates(rows, (w, h), thresh, hier, map, relative, letter))
        for rows in net.run(net.batch_at(im.data, batch)).outputs
    )
    return [DETNUMPAIR(len(detections), detections) for detections in each]


def do_nms_sort(dets: Any, num: int, classes: int, thresh: float) -> None:
    if not num:
        return
    scores = [structures.scores_of(dets[index], classes) for index in range(num)]
    found = ScoredBoxes(structures.boxes_of(dets, num), np.array(scores))
    for row, class_id in zip(*suppressed_pairs(found, thresh), strict=True):
        scores[row][class_id] = 0


def do_nms_obj(dets: Any, num: int, classes: int, thresh: float) -> None:
    objectness = np.array([dets[index].objectness for index in range(num)], np.float32)
    kept = survivors(structures.boxes_of(dets, num), objectness, thresh)
    for index in np.delete(np.arange(num), kept).tolist():
        dets[index].objectness = 0
        structures.scores_of(dets[index], classes)[:] = 0


def detect_image(
    network: _Network,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Found]:
    """With `load_meta`'s result it is the form from before 2020: bytes, fractions, best first."""
    is_old_form = isinstance(class_names, METADATA)
    names: Any = class_names
    names = names.names[: names.classes] if is_old_form else names
    [rows] = predict_image(network, image).outputs
    found, _ = network.candidates(rows, (image.w, image.h), thresh, hier_thresh)
    # The original uses plain NMS whatever the cfg says.
    boxes, scores = suppress(found, nms) if nms else found
    named = [
        (names[class_id], float(scores[row, class_id]), tuple(boxes[row].tolist()))
        for row, class_id in np.argwhere(scores[:, : len(names)]).tolist()
    ]
    if is_old_form:
        return sorted(named, key=lambda found: -found[1])
    # It sorts the percentages as text, so "100.0" comes before "25.1".
    return sorted(decode_detection(named), key=lambda found: found[1])


def non_max_suppression_fast(detections: Sequence[Any], overlap_thresh: float) -> list[Any]:
    """Drops each box of which a kept one covers over `overlap_thresh`. A box ends each detection.

    As in the original, classes and scores play no part: the box that reaches lowest wins.
    """
    corners = to_corners(np.array([found[-1] for found in detections], float).reshape(-1, 4))
    starts, ends = corners[:, :2], corners[:, 2:] + 1  # it counts the pixels of both edges
    areas = (ends - starts).prod(axis=1)
    kept, is_free = [], np.ones(len(corners), bool)
    for row in np.argsort(ends[:, 1], kind="stable")[::-1].tolist():
        if is_free[row]:
            kept.append(detections[row])
            shared = np.minimum(ends, ends[row]) - np.maximum(starts, starts[row])
            is_free &= shared.clip(0).prod(axis=1) / areas <= overlap_thresh
    return kept


def remove_negatives(detections: Any, class_names: Sequence[str], num: int) -> list[Found]:
    named = []
    for index, box in enumerate(structures.boxes_of(detections, num).tolist()):
        scores = structures.scores_of(detections[index], len(class_names))
        for class_id in np.flatnonzero(scores > 0).tolist():
            named.append((class_names[class_id], float(scores[class_id]), tuple(box)))
    return named


def remove_negatives_faster(detections: Any, class_names: Sequence[str], num: int) -> list[Found]:
    """Only each box's best class."""
    boxes = structures.boxes_of(detections, num).tolist()
    return [
        (class_names[best], detections[index].prob[best], tuple(box))
        for index, box in enumerate(boxes)
        if (best := detections[index].best_class_idx) >= 0
    ]


def decode_detection(detections: Iterable[Found]) -> list[Found]:
    return [(str(name), str(round(score * 100, 2)), box) for name, score, box in detections]


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    """The colours come from the `random` module, because scripts seed it to keep them."""
    return {name: tuple(random.randint(0, 255) for _ in "bgr") for name in names}


def draw_boxes(detections: Iterable[Found], image: Any, colors: Mapping[str, Colour]) -> Any:
    for name, confidence, box in detections:
        corners, caption = bbox2points(box), f"{name} [{float(confidence):.2f}]"
        cv2.rectangle(image, corners[:2], corners[2:], colors[name])
        origin = corners[0], corners[1] - 5
        cv2.putText(image, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
    return image


def print_detections(detections: Iterable[Found], coordinates: bool = False) -> None:
    print("\nObjects:")
    for name, confidence, (x, y, w, h) in detections:
        # The original calls the centre left_x and top_y.
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {confidence}%{place if coordinates else ''}")


def _leave_to_python(*_: Any) -> None:
    """Memory is freed when its last reference goes."""


free_image = free_detections = free_batch_detections = _leave_to_python
free_network_ptr = free_ptrs = _leave_to_python


def _resized(planes: Floats, size: Size, letter_box: bool) -> Floats:
    """Resize (channels, height, width) floats from 0 to 1."""
    if planes.shape[:0:-1] == size:
        return planes.copy()
    return network_input(planes.transpose(1, 2, 0) * 255, size, letter_box).transpose(2, 0, 1)
