"""The settings of detection, from which the commands and `Detector` both make their predictor."""

from dataclasses import dataclass

from darknet_py.cfg.class_thresholds import DEFAULT_THRESH, ByClass, Threshold
from darknet_py.cfg.plan import Plan
from darknet_py.errors import warn
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.exported import ExportedModel
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.weights.format import Weights

Trained = Weights | ExportedModel  # the two forms in which a network's learnt values come


@dataclass(frozen=True)
class DetectionSettings:
    """What a user chooses besides the model. The network's size and tiles are keys of the plan."""

    runtime: Runtime
    nms_thresh: float | None = None  # by default Darknet's own, which differs between its commands
    classes: frozenset[int] | None = None  # the only ones to find
    agnostic: bool = False  # one class for each box, and NMS across classes

    def engine(self, plan: Plan, trained: Trained) -> Engine:
        if isinstance(trained, ExportedModel):
            return trained.engine(plan, self.runtime)
        trained.require(plan)
        return self.runtime.build(plan, trained)

    def predictor(self, engine: Engine, trained: Trained) -> Predictor:
        """It costs nothing to make, so one engine can serve calls with different settings."""
        nms_thresh, agnostic = self.nms_thresh, self.agnostic
        if nms_thresh is not None and engine.plan.heads[-1].soft_sigma:
            warn("Soft-NMS has no threshold, so the one given does nothing", engine.plan.path)
        if isinstance(trained, ExportedModel):
            nms_thresh = trained.nms_thresh(nms_thresh, is_tiled=bool(engine.plan.net.tile))
            agnostic = trained.is_agnostic(agnostic)
        return Predictor(engine, self.runtime.letter_box, nms_thresh, self.classes, agnostic)


def unless_given(trained: Trained, usual: float = DEFAULT_THRESH) -> Threshold:
    """The threshold for a user who gives none: an exported file's own, if they go by class."""
    nms = trained.interface.nms if isinstance(trained, ExportedModel) else None
    return nms.score if nms and isinstance(nms.score, ByClass) else usual


def with_hier(plan: Plan, hier: float | None) -> Plan:
    """Sets the threshold of a tree of classes. As in Darknet, any other detector ignores it."""
    has_tree = plan.heads and plan.tree_layer
    return plan.with_keys([f"region.hier={hier}"]) if has_tree and hier is not None else plan
