"""The network that `init -model` names: a bundled detector, or any whole model."""

import re
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.class_names import are_numbers, matching_classes, some_names
from darknet_py.cfg.data_file import read_names
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.errors import DarknetError
from darknet_py.files.paths import bundled_cfg, locate, names_checkpoint
from darknet_py.projects.init.previous import PreviousProject
from darknet_py.projects.init.record import InitRecord
from darknet_py.weights.branch import first_part, late_branch, unfreezing_keys
from darknet_py.weights.importers.yolov5 import import_yolov5
from darknet_py.weights.model import COCO_NAMES, load_model
from darknet_py.weights.official import BACKBONES, OFFICIAL_FILES
from darknet_py.weights.record import find_record
from darknet_py.zoo import yolov5
from darknet_py.zoo.mobile.models import DETECTOR_ENDING, MOBILES

_DEFAULT = "yolov4-tiny"
_CUSTOM_CFGS = {"yolov4": "yolov4-custom", "yolov4-tiny": "yolov4-tiny-custom"}
_CHECKPOINT_ENDING = "-pt"  # keeps yolov5s.pt apart from the bundled yolov5s, another network
_BRANCH_ENDING = "-branch"


class Architecture(NamedTuple):
    """A network to make a project for, and the weights that its training starts from."""

    name: str  # the start of its cfg's name
    template: Plan
    start: str | None  # the weights to train from: an official backbone, or a whole model
    is_trained: bool = False  # whether `start` holds a whole detector
    source: Path | None = None  # that detector's file, unless it is an official one
    names: tuple[str, ...] = ()  # its classes, if it has been read
    trained_on: frozenset[str] = frozenset()  # the digests of the images that it has learnt
    keeps_size: bool = False  # whether the template's size holds, whatever the dataset

    @property
    def is_branch(self) -> bool:
        """Whether only its late layers train, for a merge with the model that it starts from."""
        return self.name.endswith(_BRANCH_ENDING) and self.template.frozen_count > 0

    def with_all_weights(self) -> "Architecture":
        """The model as it was trained on COCO, where those weights are published."""
        weights = f"{self.name.removesuffix('-custom')}.weights"
        if self.is_trained or weights not in OFFICIAL_FILES:
            return self
        template = load_plan(bundled_cfg(OFFICIAL_FILES[weights].model))
        return Architecture(self.name, template, weights, True, names=(*read_names(COCO_NAMES),))

    def for_classes(self, names: list[str]) -> "Architecture":
        """A model of some of these very classes has learnt their scale, so it keeps its size."""
        shared = matching_classes(names, self.names)
        if self.is_branch and are_numbers(names):
            raise DarknetError("with -freeze the new classes need names; give -names FILE")
        if self.is_branch and shared:
            cause = f"{self.start} finds {some_names([names[x] for x in shared])} already"
            remedy = "give -freeze a folder in which only the new classes are labelled"
            raise DarknetError(f"{cause}; {remedy}, or leave it out to train all of them")
        is_own = self.source and not names_checkpoint(self.source)
        return self._replace(keeps_size=True) if shared and is_own else self


def choose_architecture(
    given: Architecture | None, freeze: bool, project: PreviousProject
) -> Architecture:
    """The one `given` with -model, or else the one that the project's last `init` was for."""
    if given:
        # The project's own weights go on with the project's own cfg.
        own = re.sub(rf"-{project.record.stem}(?=({_BRANCH_ENDING})?$)", "", given.name)
        return given._replace(name=own) if given.source else given
    for cfg in reversed(project.cfgs):
        if (last := architecture_of(cfg, project.record)).is_branch or not freeze:
            return last
    return load_architecture(_DEFAULT, freeze)


def load_architecture(name: str, freeze: bool = False) -> Architecture:
    model = _of_file(locate(name), freeze) if _names_a_file(name) else _bundled(name)
    if not freeze:
        return model
    if not (model := model.with_all_weights()).is_trained:
        raise DarknetError(f"-freeze needs a trained detector, and {name} has no official weights")
    if are_numbers(model.names):
        raise DarknetError("its classes have no names, which a merge needs", model.source)
    template = model.template.with_keys(late_branch(model.template).keys)
    return model._replace(name=model.name + _BRANCH_ENDING, template=template, keeps_size=True)


def architecture_of(cfg: Path, record: InitRecord) -> Architecture:
    """What a project's MODEL-STEM.cfg was made from."""
    name, source = cfg.stem.removesuffix(f"-{record.stem}"), record.cfgs[cfg.name].source
    if not (source or name.endswith(_CHECKPOINT_ENDING)):
        return load_architecture(name.removesuffix(_BRANCH_ENDING), name.endswith(_BRANCH_ENDING))
    # The model's file may have gone or changed since, so the cfg is its own template. Records
    # before version 3 do not name a checkpoint.
    path = cfg.parent / source if source else Path(name.removesuffix(_CHECKPOINT_ENDING) + ".pt")
    known = find_record(weights := _weights_of(path))
    images = known.trained_on if known else frozenset()
    return Architecture(name, load_plan(cfg), str(weights), True, path, (), images, True)


def _bundled(name: str) -> Architecture:
    if name in MOBILES:  # the classifier's name stands for its detector
        name += DETECTOR_ENDING
    template = load_plan(bundled_cfg(_CUSTOM_CFGS.get(name, name)))
    template.require_detector()
    return Architecture(name, template, BACKBONES.get(name))


def _of_file(path: Path, freeze: bool) -> Architecture:
    model = load_model(path)
    model.plan.require_detector()
    model.weights.require(model.plan)
    # Without the dots, at which a checkpoint's name would be cut, and without a tag such as _best.
    stem = re.sub(r"_(best|final|last|ema|\d+)$", "", re.sub(r"[^\w-]+", "_", path.stem))[:60]
    if names_checkpoint(path):
        # `-recipe darknet` keeps the loss and the augmentation that it was trained with.
        plan, stem = import_yolov5(path, yolov5.NET, yolov5.HEAD).plan, stem + _CHECKPOINT_ENDING
        balance = zip(plan.heads, yolov5.objectness_balance(len(plan.heads)), strict=True)
        plan = plan.with_keys(f"{head.index}.obj_normalizer={x}" for head, x in balance)
    else:
        plan = first_part(model) if freeze else model.plan
    template, start = plan.with_keys(unfreezing_keys(plan)), str(_weights_of(path))
    return Architecture(
        stem, template, start, True, path, (*model.names,), model.weights.trained_on
    )


def _names_a_file(name: str) -> bool:
    return names_checkpoint(name) or Path(name).suffix.lower() in (".weights", ".cfg")


def _weights_of(model: Path) -> Path:
    return model.with_suffix(".weights") if model.suffix.lower() == ".cfg" else model
