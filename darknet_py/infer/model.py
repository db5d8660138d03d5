"""Opens a model to run it, for the commands and for `Detector`, and makes its predictor.

Unlike a model that is to be trained, it may be an exported file.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from darknet_py.cfg.class_thresholds import DEFAULT_THRESH, ByClass, Threshold
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import StrPath
from darknet_py.files.paths import names_export
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.exported import ExportedEngine, plan_for
from darknet_py.infer.exported_files import ExportedFile, read_exported_file
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model, load_model

Trained = Weights | ExportedFile  # the two forms in which a network's learnt values come


def open_model(
    source: StrPath, weights: StrPath | None, overrides: Sequence[str]
) -> Model[Trained]:
    """As `load_model`. An exported file stands for the weights, or for the cfg and the weights."""
    if names_export(source) and weights is not None and str(weights) != str(source):
        raise DarknetError("an exported model holds its own weights; give no others", source)
    if not names_export(weights or source):
        return load_model(source, weights, overrides)
    file = read_exported_file(Path(weights or source))
    return Model(plan_for(file, source, overrides), file, list(file.interface.names))


def with_hier(plan: Plan, hier: float | None) -> Plan:
    """Sets the threshold of a tree of classes. As in Darknet, any other detector ignores it."""
    has_tree = plan.heads and plan.tree_layer
    return plan.with_keys([f"region.hier={hier}"]) if has_tree and hier is not None else plan


def build_engine(plan: Plan, trained: Trained, runtime: Runtime) -> Engine:
    if isinstance(trained, ExportedFile):
        return ExportedEngine(plan, trained, runtime)
    trained.require(plan)
    return runtime.build(plan, trained)


def build_predictor(
    engine: Engine,
    nms: float | None = None,
    classes: Collection[int] | None = None,
    agnostic: bool = False,
) -> Predictor:
    """With a user's settings. It costs nothing to make, so one engine can serve several."""
    if nms is not None and engine.plan.heads[-1].soft_sigma:
        warn("Soft-NMS has no threshold, so the one given does nothing", engine.plan.path)
    if isinstance(engine, ExportedEngine):
        nms, agnostic = engine.following_nms(nms, agnostic)
    return Predictor(engine, nms, classes, agnostic)


def default_threshold(trained: Trained, usual: float = DEFAULT_THRESH) -> Threshold:
    """The threshold for a user who gives none: an exported file's own, if they go by class."""
    nms = trained.interface.nms if isinstance(trained, ExportedFile) else None
    return nms.score if nms and isinstance(nms.score, ByClass) else usual
