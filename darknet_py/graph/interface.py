"""What an exported model takes and gives, and the metadata that tells other programs of it."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py.cfg.class_thresholds import ByClass, Threshold, default_of
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.graph.builder import Dimensions
from darknet_py.graph.nms import Thresholds
from darknet_py.graph.schema import model_class

LAYOUTS = ("darknet", "ultralytics")
# 2 added thresholds by class and NMS across classes. A model without either is still written as 1,
# which earlier releases run. The files of 0.2.0 and 0.3.0 state no version, and are 1.
FORMAT_VERSIONS = (1, 2)

_OWN_KEYS = {"names", "colours", "resize", "interpolation"}  # every release has written these
_STRIDE = 32  # Ultralytics pads images to a multiple of this, if a model takes any size


@dataclass(frozen=True)
class Interface:
    """All that a program must know to prepare an exported model's input and read its outputs."""

    names: tuple[str, ...]
    width: int
    height: int
    channels: int
    slots: int  # 0 in a classifier
    letter_box: bool = False
    tile: int = 0  # the side of the tiles to cut from each image, if the cfg asks for any
    nms_exponent: float | None = None
    soft_sigma: float | None = None
    has_tree: bool = False  # the classes form a tree, so a box also scores for their ancestors
    layout: str = "darknet"
    batch: int | None = None  # None is any
    nms: Thresholds | None = None  # of the NMS in the graph

    @classmethod
    def of(cls, plan: Plan, names: Sequence[str]) -> "Interface":
        """That of a plain export of `plan`."""
        net, heads = plan.net, plan.heads
        return cls(
            tuple(names),
            net.width,
            net.height,
            net.channels,
            sum(plan.slot_counts),
            net.letter_box,
            net.tile,
            heads[-1].nms_exponent if heads else None,
            heads[-1].soft_sigma if heads else None,
            plan.tree_layer is not None,
        )

    @property
    def batch_axis(self) -> int | str | None:
        # Ultralytics takes a named batch axis to mean that any image size will do.
        return self.batch or (None if self.layout == "ultralytics" else "batch")

    @property
    def outputs(self) -> dict[str, Dimensions]:
        """The outputs' names and shapes, in order."""
        batch, classes = self.batch_axis, len(self.names)
        if not self.slots:
            return {"scores": (batch, classes)}
        if self.layout == "ultralytics":
            return {"output0": (batch, 4 + classes, self.slots)}
        first: dict[str, Dimensions] = {"detections": ("count", 7)} if self.nms else {}
        return first | {"boxes": (batch, self.slots, 4), "scores": (batch, self.slots, classes)}

    def facts(self) -> dict[str, object]:
        """The description for other programs. docs/export.md explains each key."""
        fit = "letterbox" if self.letter_box else "stretch"
        facts: dict[str, object] = {
            "format_version": 1,
            "names": list(self.names),
            "width": self.width,
            "height": self.height,
            "colours": "RGB" if self.channels == 3 else "grey",
            "scale": 1 / 255,
            "resize": fit if self.slots else "centre crop",
            "interpolation": "bilinear, corners aligned",
        }
        if self.slots:
            facts["layout"] = self.layout
            facts["letterbox_fill"] = 0.5
            facts["boxes"] = "left, top, right, bottom, in fractions of the input"
            if self.layout == "ultralytics":
                facts["boxes"] = "centre x, centre y, width, height, in pixels of the input"
            facts["nms_diou_exponent"] = self.nms_exponent
        if self.tile:
            facts["tile"] = self.tile
        if self.has_tree:
            facts["tree"] = True
        if self.soft_sigma:
            facts["soft_nms_sigma"] = self.soft_sigma
        if self.nms:
            facts["detections"] = "image, left, top, right, bottom, score, class"
            score, overlap, agnostic = self.nms
            facts["score_threshold"], facts["nms_threshold"] = default_of(score), overlap
            if isinstance(score, ByClass):
                facts |= {"format_version": 2, "class_thresholds": list(score.values)}
            if agnostic:
                facts |= {"format_version": 2, "nms_agnostic": True}
        return facts

    def metadata(self) -> dict[str, str]:
        """`facts` as JSON. In Ultralytics' layout its keys are added, as it writes them."""
        metadata = {key: json.dumps(value) for key, value in self.facts().items()}
        if self.layout == "ultralytics":
            theirs = {
                "task": "detect",
                "names": dict(enumerate(self.names)),
                "imgsz": [self.height, self.width],
                "channels": self.channels,
                "stride": _STRIDE,
                "batch": self.batch or 1,
                "end2end": False,
                "args": {"dynamic": False, "nms": False},
            }
            metadata |= {key: str(value) for key, value in theirs.items()}
        return metadata


class Signature(NamedTuple):
    """What a model file of any format declares. An axis of any length is 0."""

    kind: str  # such as "ONNX model"
    metadata: Mapping[str, str]
    input: tuple[int, ...]
    outputs: dict[str, tuple[int, ...]]  # in order
    is_float32: bool = True  # whether the input and the outputs all are


def read_interface(content: bytes, path: Path) -> Interface:
    """That of a serialised ONNX model. Raises unless `export` wrote it."""
    from google.protobuf.message import DecodeError

    try:
        model = model_class().FromString(content)
    except DecodeError:
        model = model_class()()
    graph = model.graph
    if not (graph.input and graph.output):
        raise DarknetError("this is not an ONNX model, or it is cut short", path)
    signature = Signature(
        "ONNX model",
        {entry.key: entry.value for entry in model.metadata_props},
        _shape(graph.input[0]),
        {output.name: _shape(output) for output in graph.output},
        all(x.type.tensor_type.elem_type == 1 for x in (*graph.input, *graph.output)),
    )
    return interface_of(signature, path)


def interface_of(signature: Signature, path: Path) -> Interface:
    """Raises unless `export` wrote the model at `path`, in this release or an earlier one."""
    metadata = signature.metadata
    if not metadata.keys() >= _OWN_KEYS:
        cause = f"darknet-py export did not write this {signature.kind}, or its metadata is gone"
        raise DarknetError(f"{cause}, so the meaning of its outputs is unknown", path)
    if metadata.get("format_version", "1") not in map(str, FORMAT_VERSIONS):
        raise DarknetError("a newer darknet-py exported this model; upgrade to run it", path)
    try:
        interface = _described(signature)
        is_intact = _has_interface(signature, interface)
    except (ValueError, LookupError, TypeError, SyntaxError):
        is_intact = False
    if not is_intact:
        cause = "its input, outputs or metadata were changed after it was exported; export it again"
        raise DarknetError(cause, path)
    return interface


def _described(signature: Signature) -> Interface:
    metadata = signature.metadata

    def fact(key: str, default: object = None) -> Any:
        return json.loads(metadata[key]) if key in metadata else default

    layout, nms = fact("layout", "darknet"), None
    if "task" in metadata:  # Ultralytics' keys, which an ncnn model's JSON does not have
        by_number = ast.literal_eval(metadata["names"])
        names = [by_number[number] for number in range(len(by_number))]
    else:
        names = fact("names")
    if "detections" in metadata:
        score: Threshold = float(fact("score_threshold"))
        if values := fact("class_thresholds"):
            score = ByClass(default_of(score), tuple(map(float, values)))
        nms = Thresholds(score, float(fact("nms_threshold")), bool(fact("nms_agnostic")))
    batch, channels, height, width = signature.input
    exponent, sigma = fact("nms_diou_exponent"), fact("soft_nms_sigma")
    last = [*signature.outputs.values()][-1]
    return Interface(
        tuple(map(str, names)),
        width,
        height,
        channels,
        last[2 if layout == "ultralytics" else 1] if "boxes" in metadata else 0,
        fact("resize") == "letterbox",
        int(fact("tile", 0)),
        exponent if exponent is None else float(exponent),
        sigma if sigma is None else float(sigma),
        bool(fact("tree")),
        layout,
        batch or None,
        nms,
    )


def _has_interface(signature: Signature, interface: Interface) -> bool:
    """Batch axes are not compared: tools that fix the batch size often leave the outputs' free."""
    found = [(name, shape[1:]) for name, shape in signature.outputs.items()]
    wanted = [(name, shape[1:]) for name, shape in interface.outputs.items()]
    return signature.is_float32 and found == wanted and all(signature.input[1:])


def _shape(info: Any) -> tuple[int, ...]:
    return tuple(axis.dim_value for axis in info.type.tensor_type.shape.dim)
