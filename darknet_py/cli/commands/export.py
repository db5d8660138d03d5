"""`export`."""

from argparse import Namespace
from pathlib import Path

from darknet_py.cfg.data_file import class_names, class_numbers, load_names, read_names
from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.errors import warn
from darknet_py.export.saving import Export, export_model
from darknet_py.graph.nms import Thresholds
from darknet_py.infer.predictor import NMS_THRESH
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model, load_model


def run(arguments: Namespace) -> int:
    model = load_model(arguments.cfg, arguments.weights, size_overrides(arguments))
    plan = model.plan
    names = _names(model, arguments.names)
    if not arguments.nms and (arguments.agnostic or any(arguments.thresh)):
        warn("-thresh and -agnostic hold only in a model with NMS; add -nms", arguments.output)
    thresh = arguments.thresh.resolved(names)
    overlap = NMS_THRESH if arguments.nms_thresh is None else arguments.nms_thresh
    export = Export(
        "fp32" if arguments.precision == "auto" else arguments.precision,
        Thresholds(thresh, overlap, arguments.agnostic) if arguments.nms else None,
        arguments.calibrate,
        arguments.overwrite,
        arguments.layout,
        arguments.batch,
        arguments.opset,
        arguments.tensorrt,
    )
    paths, error = export_model(plan, model.weights, names, arguments.output, export)
    if arguments.names is None and names == class_numbers(plan):
        say("The classes go by number; -names gives their names.")
    elif arguments.names is None and not model.has_names:
        say("The classes get COCO's names; -names gives others.")
    answers = "its answers" if export.precision == "fp32" else "on average its answers"
    say(f"Saved {', '.join(map(str, paths))}; {answers} are within {error:.1g} of the network's")
    if plan.net.tile:
        say(f"It sees one tile at a time: your program must cut tiles of {plan.net.tile} pixels.")
    return 0


def _names(model: Model[Weights], file: Path | None) -> list[str]:
    plan = model.plan
    if model.has_names:
        return model.named(load_names(file), file).names if file else model.names
    if file or model.record:
        return class_names(file, plan)
    coco = read_names("data/coco.names")
    return coco if plan.heads and len(coco) == plan.classes else class_numbers(plan)
