"""Loads the .data file and the model that a command's arguments name."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from darknet_py.cfg.class_filter import class_ids, typed_classes
from darknet_py.cfg.class_thresholds import Threshold, TypedThreshold
from darknet_py.cfg.data_file import DataFile, load_data_file
from darknet_py.cfg.plan import Plan
from darknet_py.cli.parser import size_overrides
from darknet_py.errors import DarknetError
from darknet_py.evaluate.validation import in_dataset_order
from darknet_py.files.paths import or_bundled
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.exported_files import ExportedFile
from darknet_py.infer.model import (
    Trained,
    build_engine,
    build_predictor,
    default_threshold,
    open_model,
    with_hier,
)
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.weights.model import Model


@dataclass(frozen=True)
class Project:
    """What a command that runs a trained network has read, and what its flags make of it."""

    arguments: Namespace
    data: DataFile
    model: Model[Trained]
    names: list[str]  # of the results: the model's, or in a command that scores it the dataset's

    @property
    def plan(self) -> Plan:
        return self.model.plan

    @property
    def files(self) -> list[Path]:
        """No output may replace one of these."""
        weights, record = self.model.weights, [self.model.record] if self.model.record else []
        own = weights.paths if isinstance(weights, ExportedFile) else [weights.path]
        return [*self.data.files, or_bundled(self.arguments.cfg), *own, *record]

    def choosing_classes(self) -> "Project":
        """As `valid` runs it: the .data file may choose among the classes of a tree."""
        return replace(self, model=replace(self.model, plan=self.data.choosing_classes(self.plan)))

    def classes(self) -> frozenset[int] | None:
        wanted = [*typed_classes(self.arguments.classes, self.names)]
        return class_ids(wanted, self.names) if wanted else None

    def threshold(self) -> Threshold:
        typed: TypedThreshold = self.arguments.thresh
        if typed == TypedThreshold():
            return default_threshold(self.model.weights, self.arguments.default_thresh)
        return typed.resolved(self.names, self.arguments.default_thresh)

    def engine(self) -> Engine:
        return build_engine(self.plan, self.model.weights, runtime_of(self.arguments, self.data))

    def predictor(self) -> Predictor:
        arguments, classes = self.arguments, self.classes()
        predictor = build_predictor(self.engine(), arguments.nms_thresh, None, arguments.agnostic)
        if arguments.reads_labels:
            predictor = in_dataset_order(predictor, self.model.names, self.names, self.data.path)
        return replace(predictor, classes=classes)


def load_project(arguments: Namespace, is_detector: bool = True) -> Project:
    data = load_data_file(arguments.data) if arguments.data else None
    overrides = size_overrides(arguments) if is_detector else arguments.set
    model = open_model(arguments.cfg, arguments.weights, overrides)
    model = replace(model, plan=with_hier(model.plan, arguments.hier))
    model.plan.require_detector() if is_detector else model.plan.require_classifier()
    if data is None:
        # `detect` and `classify` name no .data file. Darknet takes these, and so do we if they fit.
        data = DataFile(Path("cfg/coco.data" if is_detector else "cfg/imagenet1k.data"), {})
        with suppress(DarknetError):
            data = load_data_file(data.path)
            if not (model.has_names or model.record):
                model = replace(model, names=data.class_names(model.plan))
    elif not model.has_names:
        model = replace(model, names=data.class_names(model.plan))
    elif data.entries.keys() & {"names", "labels"}:
        names = data.names()
        if arguments.reads_labels and not model.accepts(names):
            return Project(arguments, data, model, names)
        model = model.named(names, data.path)
    return Project(arguments, data, model, model.names)


def runtime_of(arguments: Namespace, data: DataFile | None = None) -> Runtime:
    calibration = arguments.calibrate
    if arguments.precision == "int8" and not calibration and data:
        calibration = data.own_images
    return Runtime(arguments.device, arguments.precision, arguments.backend, calibration)
