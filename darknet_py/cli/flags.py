"""Every flag, declared once. Commands pick theirs by name."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _ranged(
    kind: Callable[[str], float], low: float, high: float, what: str
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        raise ArgumentTypeError(f"needs {what}, not '{text}'")

    return parse


_fraction = _ranged(float, 0, 1, "a number from 0 to 1")
whole_number = _ranged(int, 0, 2**63 - 1, "a whole number, 0 or more")


def _points(text: str) -> float:
    points = _ranged(int, 0, 10**6, "0, or a count such as 11 or 101")(text)
    if points == 1:
        raise ArgumentTypeError("needs 0, or at least 2")
    return points


def _gpu_index(text: str) -> str:
    if "," in text.strip(","):
        raise ArgumentTypeError("training on several GPUs is not supported; name one")
    index = _ranged(int, -1, math.inf, "a GPU's number")(text.strip(","))
    return "cpu" if index < 0 else f"cuda:{index}"


def _switch(meaning: str) -> dict[str, Any]:
    return {"action": "store_true", "help": meaning}


def _value(kind: Callable[[str], Any], default: Any, metavar: str, meaning: str) -> dict[str, Any]:
    shown = "" if default is None else " (default: %(default)s)"
    return {"type": kind, "default": default, "metavar": metavar, "help": meaning + shown}


# Keyword arguments of argparse's add_argument.
FLAGS: dict[str, dict[str, Any]] = {
    "clear": _switch("start at iteration 0, whatever the weights have seen"),
    "map": _switch("measure mAP during training and keep the best weights"),
    "mAP_epochs": _value(whole_number, 4, "N", "epochs between mAP runs"),
    "show_imgs": _switch("save the first augmented samples, with their boxes, as aug_*.jpg"),
    "seed": _value(whole_number, 0, "N", "decides every random choice"),
    "workers": _value(_ranged(int, 0, 256, "0 to 256"), None, "N", "processes that load images"),
    "thresh": _value(_fraction, 0.25, "SCORE", "the score from which a detection counts"),
    "iou_thresh": _value(_fraction, 0.5, "IOU", "the overlap from which a detection is true"),
    "points": _value(_points, 0, "N", "recall points: 101 for COCO, 11 for VOC 2007, 0 for all"),
    "ext_output": _switch("print each box's position"),
    "out": _value(Path, None, "FILE", "write the detections as JSON"),
    "letter_box": _switch("pad images to the network's aspect instead of stretching them"),
    "dont_show": _switch("open no window"),
    "device": _value(str, "auto", "NAME", "cpu, cuda, cuda:N or mps"),
    "i": {"type": _gpu_index, "dest": "device", "metavar": "N", "help": "-device cuda:N"},
    "gpus": {"type": _gpu_index, "dest": "device", "metavar": "N", "help": "-device cuda:N"},
    "nogpu": {"action": "store_const", "const": "cpu", "dest": "device", "help": "-device cpu"},
    "precision": {
        "choices": ("auto", "fp32", "bf16", "fp16"),
        "default": "auto",
        "help": "auto is mixed precision on CUDA and fp32 elsewhere",
    },
    "backend": {"choices": ("auto", "torch"), "default": "auto", "help": "what runs the network"},
    "set": {
        "action": "append",
        "default": [],
        "metavar": "SECTION.KEY=VALUE",
        "help": "override a cfg key in all sections of that name, or in the layer of that number",
    },
    "verbose": _switch("show where in the program an error arose"),
}

# Darknet's detector flags that no command here serves, and how many values each takes.
UNSERVED = {
    "hier": 1, "save_labels": 0, "mjpeg_port": 1, "chart": 1, "benchmark_layers": 0,
    "benchmark": 0, "json_port": 1, "json_file_output": 1, "out_filename": 1, "prefix": 1,
    "http_post_host": 1, "time_limit_sec": 1, "dontdraw_bbox": 0, "avgframes": 1, "c": 1, "s": 1,
    "num_of_clusters": 1, "width": 1, "height": 1, "show": 0,
}  # fmt: skip
