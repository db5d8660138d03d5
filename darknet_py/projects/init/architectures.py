"""The network that `init -model` names: a bundled detector, or a YOLOv5 checkpoint."""

import re
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.system.paths import bundled_cfg, locate, names_checkpoint
from darknet_py.weights.importers.yolov5 import import_yolov5
from darknet_py.weights.official import BACKBONES, OFFICIAL_FILES
from darknet_py.zoo import yolov5
from darknet_py.zoo.mobile.models import DETECTOR_ENDING, MOBILES

_CUSTOM_CFGS = {"yolov4": "yolov4-custom", "yolov4-tiny": "yolov4-tiny-custom"}
_CHECKPOINT_ENDING = "-pt"  # keeps yolov5s.pt apart from the bundled yolov5s, another network


class Architecture(NamedTuple):
    """A network to make a project for, and the weights that its training starts from."""

    name: str  # the start of its cfg's name
    template: Plan
    start: str | None  # the weights to train from: an official backbone, or the checkpoint
    is_trained: bool = False  # whether `start` holds a whole detector

    def with_all_weights(self) -> "Architecture":
        """The model as it was trained on COCO, where those weights are published."""
        if (weights := f"{self.name.removesuffix('-custom')}.weights") not in OFFICIAL_FILES:
            return self
        template = load_plan(bundled_cfg(OFFICIAL_FILES[weights].model))
        return Architecture(self.name, template, weights, is_trained=True)


def load_architecture(name: str) -> Architecture:
    if name in MOBILES:  # the classifier's name stands for its detector
        name += DETECTOR_ENDING
    if not names_checkpoint(name):
        template = load_plan(bundled_cfg(_CUSTOM_CFGS.get(name, name)))
        template.require_detector()
        return Architecture(name, template, BACKBONES.get(name))
    # `-recipe darknet` keeps the loss and the augmentation that the checkpoint was trained with.
    plan = import_yolov5(path := locate(name), yolov5.NET, yolov5.HEAD).plan
    balance = zip(plan.heads, yolov5.objectness_balance(len(plan.heads)), strict=True)
    template = plan.with_keys(f"{head.index}.obj_normalizer={weight}" for head, weight in balance)
    stem = re.sub(r"[^\w-]+", "_", path.stem)[:60]
    return Architecture(stem + _CHECKPOINT_ENDING, template, str(path), is_trained=True)


def architecture_of(cfg: Path, stem: str) -> Architecture | None:
    """What a project's MODEL-STEM.cfg was made from. None for a checkpoint, which is not kept."""
    name = cfg.stem.removesuffix(f"-{stem}")
    return None if name.endswith(_CHECKPOINT_ENDING) else load_architecture(name)
