"""The commands, with Darknet's words and argument order."""

from dataclasses import dataclass, field
from typing import Any

_COMPUTE = ("device", "i", "gpus", "nogpu", "precision")
_ALWAYS = ("set", "verbose")
_TEST = ("thresh", "ext_output", "out", "letter_box", "dont_show", "backend", *_COMPUTE, *_ALWAYS)


@dataclass(frozen=True)
class Command:
    summary: str
    arguments: str  # optional ones in brackets
    flags: tuple[str, ...]
    example: str
    module: str  # of darknet_py.cli; its `run` is imported only when needed, to start quickly
    defaults: dict[str, Any] = field(default_factory=dict)
    # Flags that Darknet acts on in this command and we do not. The command can do without the
    # first kind, and stops at the second.
    warned_flags: tuple[str, ...] = ("benchmark_layers",)
    refused_flags: tuple[str, ...] = ()


COMMANDS = {
    "detector train": Command(
        "Train a detector, or resume its training.",
        "data cfg [weights]",
        (
            "clear", "map", "mAP_epochs", "thresh", "iou_thresh", "show_imgs", "seed", "workers",
            *_COMPUTE, *_ALWAYS,
        ),
        "obj.data yolov4-tiny-custom.cfg yolov4-tiny.conv.29 -map",
        "train",
        warned_flags=("benchmark_layers", "mjpeg_port", "chart"),
    ),
    "detector test": Command(
        "Detect in an image, or in each one named on standard input.",
        "data cfg weights [image]",
        _TEST,
        "cfg/coco.data cfg/yolov4.cfg yolov4.weights -dont_show -out result.json < list.txt",
        "detect",
        refused_flags=("save_labels",),
    ),
    "detector map": Command(
        "Score a detector on the .data file's valid list.",
        "data cfg weights",
        ("points", "iou_thresh", "thresh", "letter_box", "backend", *_COMPUTE, *_ALWAYS),
        "obj.data yolov4-tiny-custom.cfg backup/yolov4-tiny-custom_best.weights",
        "score",
    ),
    "detect": Command(
        "The same as detector test, with COCO's class names.",
        "cfg weights [image]",
        _TEST,
        "cfg/yolov4.cfg yolov4.weights dog.jpg -ext_output",
        "detect",
        defaults={"data": None, "thresh": 0.24},  # Darknet's own default differs here
        refused_flags=("save_labels",),
    ),
    "partial": Command(
        "Save a network's first layers, as a start for training.",
        "cfg weights output layers",
        _ALWAYS,
        "cfg/yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29",
        "partial",
    ),
}  # fmt: skip

UNSERVED_COMMANDS = (
    "detector valid", "detector recall", "detector calc_anchors", "detector demo", "detector draw",
    "classifier", "classify", "ops", "speed", "average",
)  # fmt: skip
