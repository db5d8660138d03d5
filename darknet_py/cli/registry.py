"""The commands, with Darknet's words and argument order."""

import math
from dataclasses import dataclass, field
from typing import Any

_DEVICE = ("device", "i", "gpus", "nogpu", "precision")
_RUNTIME = (*_DEVICE, "backend", "calibrate")
_TRAIN = (
    "clear", "show_imgs", "seed", "workers", "cache", "compile", "plain", "tensorboard",
    "mjpeg_port", "host", *_DEVICE,
)  # fmt: skip
_TRIAL = ("seed", "workers", "cache", "compile", "plain", *_DEVICE)
_DETECT = (
    "width", "height", "tile", "nms_thresh", "agnostic", "classes", "hier", "letter_box", *_RUNTIME,
)  # fmt: skip
_TEST = (
    "thresh", "ext_output", "out", "save_dir", "no_captions", "save_labels", "overwrite",
    "dont_show", *_DETECT,
)  # fmt: skip
_DEMO = (
    "c", "thresh", "track", "line", "ext_output", "dont_show", "dontdraw_bbox", "no_captions", "s",
    "out_filename", "prefix", "json_file_output", "json_port", "mjpeg_port", "host",
    "insecure", "time_limit_sec", "benchmark", "overwrite", *_DETECT,
)  # fmt: skip
_MAP = (
    "valid", "points", "iou_thresh", "thresh", "coco", "exif", "plots", "report", "out",
    "overwrite", *_DETECT,
)  # fmt: skip
_INIT = (
    "model", "names", "width", "height", "anchors", "seed", "quick", "format", "split", "crowd",
    "unlabelled", "unlisted", "exif", "recipe", "epochs", "minutes", "tile", "freeze", "overwrite",
    *_DEVICE,
)  # fmt: skip
_EXPORT = (
    "names", "width", "height", "layout", "nms", "thresh", "nms_thresh", "agnostic", "letter_box",
    "precision", "calibrate", "batch", "opset", "tensorrt", "overwrite",
)  # fmt: skip
_TRAINED = "obj.data yolov4-tiny-obj.cfg backup/yolov4-tiny-obj_best.weights"
_CLASSIFIER = "animals.data animals.cfg backup/animals_final.weights"


@dataclass(frozen=True)
class Command:
    """What a command takes, what its help says, and which function runs it."""

    summary: str
    arguments: str  # optional ones in brackets; dots take one or more
    flags: tuple[str, ...]
    example: str
    # module:function in darknet_py.cli.commands. It is imported on use, so that startup is quick
    runner: str
    defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def most_arguments(self) -> float:
        return math.inf if "..." in self.arguments else len(self.arguments.split())


COMMANDS = {
    "init": Command(
        "Make or update a project from Darknet, Ultralytics, COCO, VOC, CVAT, LabelMe or "
        "Label Studio labels.",
        "dir",
        _INIT,
        "photos -minutes 10",
        "init:run",
    ),
    "download": Command(
        "Fetch official weights such as yolov4 or yolov7-tiny, a backbone, or the dataset coco.",
        "files...",
        ("out", "mirror"),
        "yolov4-tiny yolov4-tiny.conv.29",
        "download:run",
    ),
    "import": Command(
        "Turn a YOLOv5 checkpoint or a timm classifier into NAME.cfg, NAME.weights and NAME.names.",
        "checkpoint name",
        ("width", "height", "overwrite"),
        "runs/train/exp/weights/best.pt helmets",
        "import_checkpoint:run",
    ),
    "check": Command(
        "Report everything that is wrong with a project.",
        "data cfg [weights]",
        ("json", "quick", "width", "height", "tile", *_DEVICE),
        "obj.data yolov4-tiny-obj.cfg yolov4-tiny.conv.29",
        "check:run",
    ),
    "detector train": Command(
        "Train a detector, or resume its training.",
        "data cfg [weights]",
        ("map", "mAP_epochs", "thresh", "iou_thresh", "tile", *_TRAIN),
        "obj.data yolov4-tiny-obj.cfg yolov4-tiny.conv.29 -map",
        "train:train_detector",
    ),
    "detector test": Command(
        "Detect in images, folders, patterns or .txt lists, or in those named on standard input.",
        "data cfg weights [images...]",
        _TEST,
        "cfg/coco.data cfg/yolov4.cfg yolov4.weights -dont_show -out result.json < list.txt",
        "detect:run",
    ),
    "detector demo": Command(
        "Detect in a video, a stream or a camera.",
        "data cfg weights [video]",
        _DEMO,
        "cfg/coco.data cfg/yolov4.cfg yolov4.weights street.mp4 -out_filename found.mp4",
        "demo:run",
    ),
    "detector map": Command(
        "Score a detector on the .data file's valid list, or on any other.",
        "data cfg weights",
        _MAP,
        f"{_TRAINED} -report report.html",
        "score:mean_ap",
        defaults={"reads_labels": True},
    ),
    "detector valid": Command(
        "Write the detections in the valid list for the COCO, VOC or ImageNet scorer.",
        "data cfg weights",
        ("valid", "out", "overwrite", *_DETECT),
        "cfg/coco.data cfg/yolov4.cfg yolov4.weights",
        "valid:run",
    ),
    "detector recall": Command(
        "Count the truths that have a box near them, whatever its class.",
        "data cfg weights",
        ("valid", *_DETECT),
        _TRAINED,
        "score:recall",
        defaults={"reads_labels": True},
    ),
    "detector calc_anchors": Command(
        "Fit anchors to the boxes of the train list.",
        "data [cfg]",
        ("num_of_clusters", "width", "height", "show", "seed"),
        "obj.data -num_of_clusters 9 -width 416 -height 416 -show",
        "anchors:run",
    ),
    "detect": Command(
        "The same as detector test, with the weights' own class names or else COCO's.",
        "cfg weights [images...]",
        _TEST,
        "cfg/yolov4.cfg yolov4.weights dog.jpg -ext_output",
        "detect:run",
        defaults={"data": None, "default_thresh": 0.24},  # Darknet's own default differs here
    ),
    "classifier train": Command(
        "Train a classifier, such as a backbone for a detector.",
        "data cfg [weights]",
        ("topk", *_TRAIN),
        "animals.data animals.cfg -topk",
        "train:train_classifier",
    ),
    "classifier valid": Command(
        "Score a classifier on the .data file's valid list.",
        "data cfg weights",
        _RUNTIME,
        _CLASSIFIER,
        "classify:valid",
    ),
    "classifier predict": Command(
        "Name the likeliest classes of images.",
        "data cfg weights [images...]",
        ("t", *_RUNTIME),
        f"{_CLASSIFIER} cat.jpg -t 3",
        "classify:predict",
    ),
    "classify": Command(
        "The same as classifier predict, with cfg/imagenet1k.data if it is there.",
        "cfg weights [images...]",
        ("t", *_RUNTIME),
        "cfg/csdarknet53-omega.cfg csdarknet53-omega_final.weights dog.jpg",
        "classify:predict",
        defaults={"data": None, "t": 5},
    ),
    "evolve": Command(
        "Search for better training settings, genetically.",
        "data cfg [weights]",
        ("trials", "vary", "population", "storage", *_TRIAL),
        "obj.data obj.cfg yolov4-tiny.conv.29 -trials 50 -vary net.hue=0:0.2",
        "experiment:evolve",
    ),
    "ablate": Command(
        "Compare variants of a cfg over several seeds.",
        "data cfg [weights]",
        ("variant", "preset", "only", "seeds", *_TRIAL),
        "obj.data obj.cfg yolov4-tiny.conv.29 -preset detector -only M,CIoU",
        "experiment:ablate",
    ),
    "export": Command(
        "Write an ONNX (.onnx), OpenVINO (.xml) or ncnn (.param) model, and check its answers "
        "against the network's.",
        "cfg weights output",
        _EXPORT,
        "cfg/yolov4-tiny.cfg yolov4-tiny.weights tiny.onnx -nms",
        "export:run",
    ),
    "merge": Command(
        "Join two detectors that share their first layers into NAME.cfg, NAME.weights and "
        "NAME.names, which find the classes of both.",
        "first second name",
        ("overwrite", *_DEVICE, "backend"),
        "yolov4-tiny backup/yolov4-tiny-raccoons_best.weights animals",
        "merge:run",
    ),
    "prune": Command(
        "Make a detector faster by removing channels and training it again, as NAME.cfg, "
        "NAME.weights and NAME.names.",
        "data cfg weights name",
        ("speedup", "epochs", "minutes", "overwrite", "letter_box", *_TRIAL, "backend"),
        "obj.data yolov4-tiny-obj.cfg backup/yolov4-tiny-obj_final.weights fast -speedup 4",
        "prune:run",
    ),
    "partial": Command(
        "Save a network's first layers, as a start for training.",
        "cfg weights output layers",
        ("overwrite",),
        "cfg/yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29",
        "weights:partial",
    ),
    "average": Command(
        "Save the mean of several checkpoints.",
        "cfg output weights...",
        ("overwrite",),
        "obj.cfg mean.weights backup/obj_5000.weights backup/obj_6000.weights",
        "weights:average",
    ),
    "info": Command(
        "List a cfg's layers with their shapes, parameters and operations.",
        "cfg",
        ("width", "height"),
        "cfg/yolov4.cfg -width 416 -height 416",
        "info:info",
    ),
    "ops": Command(
        "Count a cfg's operations as Darknet does.", "cfg", (), "cfg/yolov4.cfg", "info:ops"
    ),
    "speed": Command(
        "Time a cfg's network on one image at a time.",
        "cfg [passes]",
        ("width", "height", *_RUNTIME),
        "cfg/yolov4-tiny.cfg 100",
        "speed:run",
    ),
}

# These also take an exported model, in place of the weights or of the cfg and the weights.
RUN_EXPORTED = (
    "detector test", "detector demo", "detector map", "detector valid", "detect",
    "classifier valid", "classifier predict", "classify",
)  # fmt: skip

REFUSED_COMMANDS = (
    "detector draw",
    "classifier test", "classifier label", "classifier valid10", "classifier validmulti",
    "classifier validcrop", "classifier validfull", "classifier demo", "classifier try",
    "classifier gun", "classifier threat",
    "yolo", "coco", "cifar", "rnn", "vid", "go", "voxel", "super", "art", "tag", "compare", "dice",
    "writing", "captcha", "nightmare", "3d", "test", "imtest", "visualize", "statistics", "rgbgr",
    "reset", "normalize", "denormalize", "rescale", "oneoff", "imagenet", "cfglayers",
)  # fmt: skip
