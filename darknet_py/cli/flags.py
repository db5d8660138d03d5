"""Every flag, declared once. Commands pick theirs by name."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from darknet_py.cfg.class_thresholds import TypedThreshold
from darknet_py.cfg.net import MAX_SIDE
from darknet_py.errors import DarknetError
from darknet_py.files.paths import locate
from darknet_py.infer.backends.table import BACKENDS, PRECISIONS


def _ranged(
    kind: Callable[[str], float], low: float, high: float, what: str
) -> Callable[[str], float]:
    """An argparse type for a number from `low` to `high`. `what` describes it in the error."""

    def parse(text: str) -> float:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        raise ArgumentTypeError(f"needs {what}, not '{text}'")

    return parse


_fraction = _ranged(float, 0, 1, "a number from 0 to 1")
_side = _ranged(int, 1, MAX_SIDE, f"1 to {MAX_SIDE}")
_positive = _ranged(float, math.ulp(0), 1e9, "a number above 0")
whole_number = _ranged(int, 0, 2**63 - 1, "a whole number, 0 or more, of up to 18 digits")


def _points(text: str) -> float:
    points = _ranged(int, 0, 10**6, "0, or a count such as 11 or 101")(text)
    if points == 1:
        raise ArgumentTypeError("needs 0, or at least 2")
    return points


def _thresholds(text: str) -> TypedThreshold:
    try:
        return TypedThreshold.parse(text)
    except DarknetError as error:
        raise ArgumentTypeError(error.cause) from None


def _gpu_indices(text: str) -> str:
    """Darknet's "0,1" as the devices "cuda:0,cuda:1". Its -1 is the CPU."""
    indices = map(_ranged(int, -1, math.inf, "GPUs' numbers"), text.strip(",").split(","))
    return ",".join("cpu" if index < 0 else f"cuda:{index}" for index in indices)


def _switch(meaning: str) -> dict[str, Any]:
    return {"action": "store_true", "help": meaning}


def _value(kind: Callable[[str], Any], default: Any, metavar: str, meaning: str) -> dict[str, Any]:
    shown = "" if default is None else " (default: %(default)s)"
    return {"type": kind, "default": default, "metavar": metavar, "help": meaning + shown}


def _many(metavar: str, meaning: str) -> dict[str, Any]:
    return {
        "action": "append",
        "default": [],
        "metavar": metavar,
        "help": f"{meaning}; may be repeated",
    }


def _port(meaning: str) -> dict[str, Any]:
    kind = _ranged(int, -1, 65535, "a port's number")  # -1 is off, and 0 any that is free
    return {"type": kind, "default": -1, "metavar": "PORT", "help": meaning}


# Keyword arguments of argparse's add_argument.
FLAGS: dict[str, dict[str, Any]] = {
    "clear": _switch("start at iteration 0, whatever the weights have seen"),
    "map": _switch("measure mAP during training and keep the best weights"),
    "mAP_epochs": _value(
        whole_number,
        None,
        "N",
        "epochs between mAP runs (default: 4, or the cfg's checkpoint_interval)",
    ),
    "show_imgs": _switch("save the first augmented samples, with their boxes, as aug_*.jpg"),
    "seed": _value(
        whole_number, None, "N", "decides every random choice (default: 0, or the resumed run's)"
    ),
    "cache": _value(
        whole_number,
        None,
        "MB",
        "memory for decoded images, per device; as many as fit are kept (default: 2000)",
    ),
    "compile": _switch("compile the training step even if the run is too short to repay it"),
    "plain": _switch("train without any fast path, in case one of them crashes the GPU"),
    "tensorboard": _switch("write TensorBoard's events beside the weights"),
    "workers": _value(_ranged(int, 0, 256, "0 to 256"), None, "N", "processes that load images"),
    "thresh": {
        "type": _thresholds,
        "default": TypedThreshold(),
        "metavar": "SCORE",
        "help": "the score above which a detection counts; classes may have their own, as in "
        "0.25,mask=0.58 (default: 0.25, in detect 0.24)",
    },
    "iou_thresh": _value(_fraction, 0.5, "IOU", "the overlap from which a detection is true"),
    "points": _value(_points, 0, "N", "recall points: 101 for COCO, 11 for VOC 2007, 0 for all"),
    "nms_thresh": _value(
        _fraction,
        None,
        "IOU",
        "the overlap above which the weaker of two boxes goes; 1 keeps all "
        "(default: 0.45, in valid 0.6, in recall 0.4)",
    ),
    "agnostic": _switch("give each box only its best class, and let NMS work across classes"),
    "hier": _value(
        _fraction,
        None,
        "X",
        "with a tree of classes (YOLO9000), name the most specific class that is likelier than "
        "this (default: 0.5)",
    ),
    "classes": _many("A,B", "only these classes, by name or by number"),
    "tile": _value(
        whole_number,
        None,
        "N",
        "cover each image with overlapping tiles of N source pixels, for small objects in large "
        "images; 0 turns off the cfg's",
    ),
    "track": _switch("follow each object from frame to frame, and count the objects"),
    "line": _many(
        "X1,Y1,X2,Y2", "count the objects that cross this line, in pixels; turns -track on"
    ),
    "ext_output": _switch("print each box's position"),
    "topk": _switch("measure accuracy during training and keep the best weights"),
    "t": _value(whole_number, None, "N", "classes to name for each image"),
    "coco": {
        "nargs": "?",
        "const": "",
        "metavar": "FILE.json",
        "help": "add COCO's twelve figures, against this annotations file or else the labels",
    },
    "plots": _switch("save precision-recall curves and a confusion matrix in the results folder"),
    "out": _value(
        str,
        None,
        "NAME",
        "test and map: the JSON file; valid: the files' name; download: the folder",
    ),
    "valid": _value(locate, None, "IMAGES", "use this list or folder in place of the valid list"),
    "report": _value(
        Path, None, "FILE.html", "write a page of errors and suspected label mistakes"
    ),
    "save_dir": _value(Path, None, "FOLDER", "save a picture of each image's boxes here"),
    "save_labels": _switch("write the boxes as each image's label file, for LabelImg or CVAT"),
    "overwrite": _switch("also replace labels, weights and other files that are no earlier output"),
    "c": _value(_ranged(int, 0, 9999, "a camera's number"), 0, "N", "the camera, without VIDEO"),
    "s": _value(whole_number, 0, "N", "frames that the window skips after each one it shows"),
    "dontdraw_bbox": _switch("leave the boxes off the pictures"),
    "no_captions": _switch("draw the boxes without their names and scores"),
    "out_filename": _value(Path, None, "FILE", "write the video: .mp4, .avi, .mkv, .mov or .webm"),
    "prefix": _value(str, None, "P", "write each frame as P_00000001.jpg and so on"),
    "json_file_output": _value(Path, None, "FILE", "write each frame's boxes as JSON"),
    "json_port": _port("serve each frame's boxes as JSON"),
    "mjpeg_port": _port("serve the pictures, or training's chart, to a browser"),
    "host": _value(str, "127.0.0.1", "ADDRESS", "where to serve; 0.0.0.0 lets other machines in"),
    "insecure": _switch("accept any TLS certificate, such as a camera's self-signed one"),
    "time_limit_sec": _value(_ranged(float, 0, 4e6, "seconds"), None, "N", "stop after this long"),
    "benchmark": _switch("repeat the first frame, without drawing"),
    "num_of_clusters": _value(
        _ranged(int, 1, 1000, "1 to 1000"),
        None,
        "N",
        "anchors to fit (default: the cfg's num, or 5)",
    ),
    "width": _value(_side, None, "N", "the network's width"),
    "height": _value(_side, None, "N", "the network's height"),
    "show": _switch("save the boxes and anchors as anchors.png"),
    "json": _switch("print the report as JSON"),
    "quick": _switch("do not decode the images"),
    "model": _value(
        str, None, "MODEL", "a bundled cfg or a whole model (default: as last time, or yolov4-tiny)"
    ),
    "freeze": _switch(
        "keep the model's early layers and input size, so that the result can be merged with it"
    ),
    "recipe": {
        "choices": ("finetune", "darknet"),
        "help": "the training settings: finetune unless given, or those of Darknet's guide",
    },
    "epochs": _value(_positive, None, "N", "train on N times the training images"),
    "speedup": _value(
        _positive, None, "N", "be N times as fast (default: as fast as one point of AP allows)"
    ),
    "minutes": _value(_positive, None, "N", "train for about this long on this machine"),
    "format": {
        "choices": ("darknet", "ultralytics", "coco", "voc", "cvat", "labelme", "labelstudio"),
        "help": "the annotations to read, where the folder has several kinds",
    },
    "split": {
        "choices": ("lists", "folders", "random"),
        "help": "take the split from the dataset's lists alone, from its folders' names alone, "
        "or draw it",
    },
    "crowd": {
        "choices": ("keep", "skip"),
        "help": "what becomes of boxes that COCO JSON marks as crowds",
    },
    "unlabelled": {
        "choices": ("empty", "skip"),
        "help": "whether images without labels, beside labelled ones, count as empty or are "
        "left out",
    },
    "unlisted": {
        "choices": ("add", "skip"),
        "help": "what becomes of labelled images that the dataset's lists do not hold",
    },
    "exif": {
        "choices": ("upright", "stored"),
        "help": "whether boxes were drawn on photographs turned upright by their EXIF tag, or on "
        "the pixels as stored, where the annotations leave that open",
    },
    "anchors": _switch("fit the anchors to the boxes"),
    "mirror": _value(str, None, "URL", "a server with the same paths as the usual one"),
    "vary": _many("KEY=LOW:HIGH", "also search SECTION.KEY in this range, or among A,B,C"),
    "trials": _value(
        _ranged(int, 1, 10**6, "1 or more"), 100, "N", "trainings, by all workers together"
    ),
    "population": _value(_ranged(int, 2, 10**4, "2 or more"), 10, "N", "trials in a generation"),
    "storage": _value(
        str, None, "URL", "an Optuna database, in place of a file in the backup folder"
    ),
    "variant": _many("'NAME: KEYS'", "a row: SECTION.KEY=VALUE words, or another cfg"),
    "preset": {
        "choices": ("detector", "neck", "mini-batch", "classifier"),
        "help": "the rows of one of the paper's ablations",
    },
    "only": _value(str, None, "A,B", "the preset's rows to train beside its baseline"),
    "seeds": _value(_ranged(int, 1, 1000, "1 to 1000"), 3, "N", "trainings of each variant"),
    "letter_box": _switch("pad images to the network's aspect instead of stretching them"),
    "dont_show": _switch("open no window"),
    "device": _value(
        str, None, "NAME", "auto (the default), cpu, cuda, cuda:N or mps; to train, also several"
    ),
    "i": _value(
        _gpu_indices, None, "N", "-device cuda:N, or with a warning the CPU if there is no GPU"
    ),
    "gpus": _value(_gpu_indices, None, "N,M", "train on these GPUs; otherwise as -i"),
    "nogpu": {"action": "store_const", "const": "cpu", "help": "-device cpu"},
    "precision": {
        "choices": ("auto", *PRECISIONS),
        "default": "auto",
        "help": "auto is mixed precision on CUDA and fp32 elsewhere",
    },
    "backend": {
        "choices": ("auto", *BACKENDS),
        "default": "auto",
        "help": "auto is OpenVINO on a CPU and torch on a GPU",
    },
    "calibrate": _value(locate, None, "IMAGES", "a folder or a list that sets int8's ranges"),
    "nms": _switch("put the score threshold and NMS into the graph"),
    "layout": {
        "choices": ("darknet", "ultralytics"),
        "default": "darknet",
        "help": "the outputs: ultralytics is the single one that Frigate and others read",
    },
    "batch": _value(
        _ranged(int, 1, 1024, "1 to 1024"),
        None,
        "N",
        "fix the exported model's batch size, which is otherwise free",
    ),
    "opset": _value(_ranged(int, 11, 21, "11 to 21"), 17, "N", "the version of ONNX's operators"),
    "tensorrt": _switch("write int8 by TensorRT's rules, which is slow in ONNX Runtime on a CPU"),
    "names": _value(locate, None, "FILE", "the class names, one on each line"),
    "set": _many(
        "SECTION.KEY=VALUE", "override a cfg key in all such sections, or in a layer by its number"
    ),
    "verbose": _switch("show where in the program an error arose"),
    # Darknet's flags that have no effect here. The tuples below say how each is treated.
    "avgframes": _value(int, None, "N", ""),
    "dontuse_opencv": _switch(""),
    "cuda_debug_sync": _switch(""),
    "colour": _switch(""),
    "nocolour": _switch(""),
    "trace": _switch(""),
    "log": _value(str, None, "FILE", ""),
    "saveweights": _value(str, None, "N", ""),
    "skip_classes": _value(str, None, "N,M", ""),
    "benchmark_layers": _switch(""),
    "chart": _value(str, None, "FILE", ""),
    "http_post_host": _value(str, None, "HOST", ""),
}

# Other names that users type, most of them from the maintained Darknet (hank-ai/darknet).
ALIASES = {
    "camera": "c", "color": "colour", "gpu": "gpus", "nocolor": "nocolour", "noshow": "dont_show",
    "showdetails": "verbose", "threshold": "thresh",
}  # fmt: skip
DEVICE_FLAGS = ("device", "nogpu", "gpus", "i")  # of those that are given, the first here wins

EVERYWHERE = ("set", "verbose")
# Accepted in silence by every command: where one is not read, no result changes.
HARMLESS = (
    "dont_show", *DEVICE_FLAGS, "hier", "avgframes", "dontuse_opencv", "cuda_debug_sync", "colour",
    "nocolour", "trace",
)  # fmt: skip
UNSERVED = ("benchmark_layers", "chart", "log", "saveweights")  # ignored with a warning
# Errors: going on without one would lose alerts that someone relies on, or change the results.
REFUSED = ("http_post_host", "skip_classes")


def takes_value(flag: str) -> bool:
    return FLAGS[flag].get("action") not in ("store_true", "store_const")
