"""What `Detector` takes besides a command's models: a cfg alone, a `Network`, names in a list."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.cfg.class_names import is_renaming
from darknet_py.cfg.data_file import Names, class_names, class_numbers, load_names
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.files.paths import names_export
from darknet_py.infer.model import Trained, open_model
from darknet_py.weights.format import read_weights
from darknet_py.weights.model import COCO_NAMES, Model, load_network, with_cfg
from darknet_py.weights.official import names_model

if TYPE_CHECKING:
    from darknet_py.nn.network import Network

AnyModel = Model[Trained | None]


def model_of(
    source: "StrPath | Network", weights: StrPath | None, overrides: Sequence[str]
) -> tuple[Plan, AnyModel]:
    """The plan to train, and the model to run. They differ where a cfg contradicts its weights."""
    model: AnyModel
    if not isinstance(source, str | os.PathLike):
        model = _of_network(source, overrides)
        plan = model.plan
        if weights is not None:
            model = replace(model, weights=read_weights(weights, plan))
    elif names_model(source) or names_export(source) or (weights and names_export(weights)):
        model = open_model(source, weights, overrides)
        plan = model.plan
    else:
        plan = load_network(source, overrides)
        plan.require_detector()
        model = with_cfg(plan, Path(weights)) if weights else Model(plan, None, class_numbers(plan))
    model.plan.require_detector()
    return plan, model


def with_names(model: AnyModel, names: Names | None, source: object) -> AnyModel:
    """Names in a list are the program's own choice. They may be any that move no known class."""
    if names is None:
        is_bundled = isinstance(source, str) and source == model.plan.path.stem
        if model.has_names or model.record or not is_bundled:
            return model
        names = COCO_NAMES
    if not model.has_names:
        return replace(model, names=class_names(names, model.plan, or_numbers=True))
    given = load_names(names)
    if isinstance(names, str | os.PathLike):
        return model.named(given, names)
    if is_renaming(model.names, given):
        return replace(model, names=given)
    return model.named(given, "names")


def _of_network(network: "Network", overrides: Sequence[str]) -> AnyModel:
    from darknet_py.nn.network import Network  # torch is slow to import

    if not isinstance(network, Network):
        raise DarknetError(f"the model is a path, a name or a Network, not {type(network)}")
    plan = network.plan.with_overrides(overrides)
    if [layer.arrays for layer in plan.layers] != [layer.arrays for layer in network.plan.layers]:
        raise DarknetError("these settings need weights of other shapes than the Network's")
    return Model(plan, network.as_weights(), class_numbers(plan))
