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
from darknet_py.files.paths import or_bundled
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.exported import ExportedModel
from darknet_py.infer.model import Runnable, open_model
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.renumbered import in_dataset_order
from darknet_py.infer.runtime import Runtime
from darknet_py.infer.settings import DetectionSettings, unless_given, with_hier


@dataclass(frozen=True)
class Project:
    """What a command that runs a trained network has read."""

    data: DataFile
    cfg: Path  # as it was given, even if the weights' own has taken its place
    model: Runnable
    names: list[str]  # of the results: the model's, or in a command that scores it the dataset's

    @property
    def plan(self) -> Plan:
        return self.model.plan

    @property
    def files(self) -> list[Path]:
        """No output may replace one of these."""
        weights, record = self.model.weights, [self.model.record] if self.model.record else []
        own = weights.file.paths if isinstance(weights, ExportedModel) else [weights.path]
        return [*self.data.files, self.cfg, *own, *record]

    def choosing_classes(self) -> "Project":
        """As `valid` runs it: the .data file may choose among the classes of a tree."""
        return replace(self, model=replace(self.model, plan=self.data.choosing_classes(self.plan)))


def detector_project(arguments: Namespace) -> Project:
    return _project(arguments, is_detector=True)


def classifier_project(arguments: Namespace) -> Project:
    return _project(arguments, is_detector=False)


def runtime_of(arguments: Namespace, data: DataFile | None = None) -> Runtime:
    calibration = arguments.calibrate
    if arguments.precision == "int8" and not calibration and data:
        calibration = data.own_images
    return Runtime(
        arguments.device, arguments.precision, arguments.backend, calibration, arguments.letter_box
    )


def load_engine(arguments: Namespace, project: Project) -> Engine:
    settings = DetectionSettings(runtime_of(arguments, project.data))
    return settings.engine(project.plan, project.model.weights)


def chosen_classes(arguments: Namespace, project: Project) -> frozenset[int] | None:
    wanted = [*typed_classes(arguments.classes, project.names)]
    return class_ids(wanted, project.names) if wanted else None


def chosen_threshold(arguments: Namespace, project: Project) -> Threshold:
    if arguments.thresh == TypedThreshold():
        return unless_given(project.model.weights, arguments.default_thresh)
    return arguments.thresh.resolved(project.names, arguments.default_thresh)


def load_predictor(arguments: Namespace, project: Project) -> Predictor:
    classes = chosen_classes(arguments, project)
    runtime = runtime_of(arguments, project.data)
    settings = DetectionSettings(runtime, arguments.nms_thresh, classes, arguments.agnostic)
    engine = load_engine(arguments, project)
    if arguments.reads_labels:
        engine = in_dataset_order(engine, project.model.names, project.names, project.data.path)
    return settings.predictor(engine, project.model.weights)


def _project(arguments: Namespace, is_detector: bool) -> Project:
    data = load_data_file(arguments.data) if arguments.data else None
    overrides = size_overrides(arguments) if is_detector else arguments.set
    model = open_model(arguments.cfg, arguments.weights, overrides)
    model = replace(model, plan=with_hier(model.plan, arguments.hier))
    model.plan.require_detector() if is_detector else model.plan.require_classifier()
    cfg = or_bundled(arguments.cfg)
    if data is None:
        return _usual_project(cfg, model)
    if not model.has_names:
        model = replace(model, names=data.class_names(model.plan))
    elif data.entries.keys() & {"names", "labels"}:
        names = data.names()
        if arguments.reads_labels and not model.accepts(names):
            return Project(data, cfg, model, names)
        model = model.named(names, data.path)
    return Project(data, cfg, model, model.names)


def _usual_project(cfg: Path, model: Runnable) -> Project:
    """`detect` and `classify` name no .data file. Darknet takes these, and so do we if they fit."""
    data = DataFile(Path("cfg/coco.data" if model.plan.heads else "cfg/imagenet1k.data"), {})
    with suppress(DarknetError):
        data = load_data_file(data.path)
        if not (model.has_names or model.record):
            model = replace(model, names=data.class_names(model.plan))
    return Project(data, cfg, model, model.names)
