"""`import`: writes a YOLOv5 checkpoint or a timm classifier as Darknet's files."""

from argparse import Namespace
from pathlib import Path

from darknet_py.cfg.lint import extensions
from darknet_py.cfg.plan import Plan
from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.errors import DarknetError, warn
from darknet_py.files.outputs import WEIGHTS, Outputs
from darknet_py.weights.format import Weights
from darknet_py.weights.importers.hugging_face import timm_file
from darknet_py.weights.importers.timm import ARCHITECTURES, import_timm
from darknet_py.weights.importers.yolov5 import import_yolov5
from darknet_py.weights.model import Model, model_stem, save_model
from darknet_py.weights.tools import write_backbone
from darknet_py.zoo.mobile.models import DETECTOR_ENDING, backbone_length


def run(arguments: Namespace) -> int:
    stem = model_stem(arguments.name)
    if file := timm_file(arguments.checkpoint):
        _import_classifier(file, stem, arguments)
    else:
        _import_detector(stem, arguments)
    return 0


def _import_detector(stem: str, arguments: Namespace) -> None:
    model = import_yolov5(arguments.checkpoint)
    plan = model.plan.with_keys(size_overrides(arguments))
    weights = Weights.imported(model, plan)
    if plan.classes != model.plan.classes:
        cause = (
            "import keeps the classes; to train on others, give the checkpoint to init as -model"
        )
        raise DarknetError(cause, plan.heads[0].place_of("classes"))
    _write(plan, weights, model.names, stem, Outputs([arguments.checkpoint], arguments.overwrite))
    say("The weights keep the checkpoint's licence; Ultralytics' own are under the GPL or AGPL.")


def _import_classifier(file: Path, stem: str, arguments: Namespace) -> None:
    model, settings = import_timm(file)
    plan, name = (
        model.plan.with_keys(size_overrides(arguments)),
        ARCHITECTURES[settings.architecture],
    )
    if plan.classes != model.plan.classes:
        raise DarknetError("import keeps the classes; change them in the cfg that it writes", file)
    weights, outputs = Weights.imported(model, plan), Outputs([file], arguments.overwrite)
    length = backbone_length(name)
    backbone = outputs.claim(f"{stem}.conv.{length}", WEIGHTS)
    _write(plan, weights, model.names, stem, outputs)
    write_backbone(weights, plan, length, backbone)
    say(f"Wrote {backbone}, from which the detector {name}{DETECTOR_ENDING} can start training.")
    if not settings.names:
        say("The model does not name its classes, so the names are their numbers.")
    say("The weights keep their licence.")


def _write(plan: Plan, weights: Weights, names: list[str], stem: str, outputs: Outputs) -> None:
    # With no images seen, training from these weights starts at iteration 0.
    cfg, path, names_file = save_model(Model(plan, weights, names), stem, outputs)
    for extension in extensions(plan):
        warn(f"{extension.cause}, so Darknet and OpenCV cannot run this network", cfg)
    size = f"{plan.net.width}x{plan.net.height}"
    say(f"Wrote {cfg}, {path} and {names_file}: {size}, classes={plan.classes}.")
