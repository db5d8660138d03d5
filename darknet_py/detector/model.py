"""Opens whatever `Detector` takes as its model: a name, a `Network`, or one of several files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from darknet_py.cfg.data_file import Names
from darknet_py.cfg.plan import Plan, load_plan, parse_plan
from darknet_py.errors import DarknetError
from darknet_py.infer.exported import read_exported
from darknet_py.infer.settings import Trained
from darknet_py.system.files import StrPath
from darknet_py.system.paths import BUNDLED, bundled_cfg, names_checkpoint, names_export
from darknet_py.system.progress import progress_bar
from darknet_py.weights.download import download_official
from darknet_py.weights.format import Weights, read_weights
from darknet_py.weights.importers.yolov5 import import_yolov5
from darknet_py.weights.official import OFFICIAL_FILES

if TYPE_CHECKING:
    from darknet_py.nn.network import Network


class Model(NamedTuple):
    """A detector's plan, with its weights and names as far as they are known."""

    plan: Plan
    trained: Trained | None = None
    file: Path | None = None  # that the weights came from; those of a `Network` have none
    names: Names | None = None


def open_model(
    source: "StrPath | Network", weights: StrPath | None, overrides: Sequence[str]
) -> Model:
    """`weights` take the place of any that `source` brings."""
    if not isinstance(source, str | os.PathLike):
        model = _of_network(source, overrides)
    elif names_export(source) and weights is not None:
        raise DarknetError("an exported model holds its own weights; give no others", source)
    elif names_export(weights or source):
        exported = read_exported(weights or source)
        model = Model(exported.plan(source, overrides), exported, exported.path, exported.names)
        weights = None
    elif names_checkpoint(source):
        imported = import_yolov5(Path(source))
        plan = with_overrides(imported.plan, overrides)
        model = Model(plan, Weights.imported(imported, plan), Path(source), imported.names)
    elif isinstance(source, str) and not Path(source).is_file() and source == Path(source).stem:
        model = Model(load_plan(bundled_cfg(source), overrides), names=BUNDLED / "data/coco.names")
        if weights is None and f"{source}.weights" in OFFICIAL_FILES:
            weights = download_official(f"{source}.weights", progress=progress_bar)
    else:
        model = Model(load_plan(source, overrides))
    model.plan.require_detector()
    if weights is None:
        return model
    read = read_weights(weights, model.plan)
    return model._replace(trained=read, file=read.path)


def with_overrides(plan: Plan, overrides: Sequence[str]) -> Plan:
    """Unlike `Plan.with_keys`, this gives the warnings that the command gives about the keys."""
    return parse_plan(plan.lines, plan.path, [*plan.overrides, *overrides]) if overrides else plan


def _of_network(network: "Network", overrides: Sequence[str]) -> Model:
    from darknet_py.nn.network import Network  # torch is slow to import

    if not isinstance(network, Network):
        raise DarknetError(f"the model is a path, a name or a Network, not {type(network)}")
    plan = with_overrides(network.plan, overrides)
    if [layer.arrays for layer in plan.layers] != [layer.arrays for layer in network.plan.layers]:
        raise DarknetError("these settings need weights of other shapes than the Network's")
    return Model(plan, network.as_weights())
