"""A model is a plan, weights and class names together. This loads one from any source."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from darknet_py.cfg.class_names import are_numbers, is_renaming, same_classes, some_names
from darknet_py.cfg.comparison import difference
from darknet_py.cfg.data_file import class_names, class_numbers, read_names
from darknet_py.cfg.layers import Yolo
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.cfg.size_note import SIZE_KEYS, edited_size
from darknet_py.errors import DarknetError, excerpt, warn
from darknet_py.files.io import StrPath, atomic_write, write_file, write_lines
from darknet_py.files.outputs import JSON, TEXT, WEIGHTS, Outputs
from darknet_py.files.paths import BUNDLED, bundled_cfg, names_checkpoint
from darknet_py.progress import progress_bar
from darknet_py.weights.download import download_official, official_model
from darknet_py.weights.format import Weights, encode_weights, read_seen, read_weights
from darknet_py.weights.importers.yolov5 import import_yolov5
from darknet_py.weights.official import names_model, or_downloaded
from darknet_py.weights.record import Record, find_record

WeightsT_co = TypeVar("WeightsT_co", covariant=True)

COCO_NAMES = BUNDLED / "data/coco.names"
# A cfg or a names file may hold someone's edits, so none counts as an earlier output.
_EDITABLE_TEXT = TEXT._replace(is_earlier_output=None)


@dataclass(frozen=True)
class Model(Generic[WeightsT_co]):
    """A network, the values that it has learnt, and what its classes are called."""

    plan: Plan
    weights: WeightsT_co
    names: list[str]  # the classes' numbers, where the weights do not bring names
    record: Path | None = None  # the file in which the weights' cfg and names are recorded

    @property
    def has_names(self) -> bool:
        return not are_numbers(self.names)

    def accepts(self, names: Sequence[str]) -> bool:
        """Whether these are its classes. Without a record, they may be in any language."""
        is_loose = self.record is None and isinstance(self.weights, Weights)
        return (is_renaming if is_loose else same_classes)(self.names, names)

    def named(self, given: Sequence[str], source: StrPath) -> "Model[WeightsT_co]":
        """With the names of the file `source`, unless they contradict the model's own."""
        if self.accepts(given):
            return self if are_numbers(given) else replace(self, names=list(given))
        remedy = f"; to rename a class, do so in {self.record}" if self.record else ""
        cause = f"these are not the model's classes, so it keeps its own: {some_names(self.names)}"
        warn(cause + remedy, source)
        return self


def load_model(
    source: StrPath, weights: StrPath | None = None, overrides: Sequence[str] = ()
) -> Model[Weights]:
    """`source` is a cfg that goes with `weights`, or it is a whole model.

    A whole model is weights with a record, an official name or file, a YOLOv5 checkpoint, or
    NAME.cfg with NAME.weights and NAME.names beside it.
    """
    if weights is not None and Path(weights) != Path(source):
        if _is_bare_name(source) or not names_model(source):
            return with_cfg(load_network(source, overrides), Path(weights))
        whole = load_model(source, None, overrides)
        model = with_cfg(whole.plan, Path(weights))
        return model if model.record else replace(model, names=whole.names)
    path = Path(source)
    if names_checkpoint(path):
        imported = import_yolov5(path)
        plan = imported.plan.with_overrides(overrides)
        return _model(plan, Weights.imported(imported, plan), imported.names)
    if _is_bare_name(source):
        bundled_cfg(str(source))  # explains a misspelt name
        if not names_model(source):
            raise DarknetError(f"{source} has no official weights; give its cfg and your own")
        path = download_official(f"{source}.weights", progress=progress_bar)
    elif path.suffix.lower() == ".cfg":
        model = with_cfg(load_plan(path, overrides), path.with_suffix(".weights"))
        names = path.with_suffix(".names")
        if model.record:
            return model.named(read_names(names), names) if names.exists() else model
        return replace(model, names=class_names(names, model.plan))
    if not (own := known_model(path, overrides)):
        read_seen(or_downloaded(path))  # explains a file that is missing, or that is no weights
        cause = "no NAME.model.json beside it knows these weights, so give their cfg before them"
        raise DarknetError(cause, path)
    return own


def known_model(
    weights: Path, overrides: Sequence[str] = (), near: Sequence[Path] = ()
) -> Model[Weights] | None:
    """The model of a weights file that has a record, or that is an official one."""
    path = or_downloaded(weights)
    if record := find_record(path, *near):
        plan = record.plan().with_overrides(overrides)
        return _recorded_model(plan, path, record)
    if name := official_model(path):
        plan = load_plan(bundled_cfg(name), overrides)
        return _model(plan, read_weights(path, plan), read_names(COCO_NAMES))
    return None


def load_network(source: StrPath, overrides: Sequence[str] = ()) -> Plan:
    """The plan of a cfg, of a bundled cfg by its name, or of a whole model."""
    if _is_bare_name(source):
        return load_plan(bundled_cfg(str(source)), overrides)
    if names_model(source):
        return load_model(source, None, overrides).plan
    return load_plan(source, overrides)


def save_weights(model: Model[Weights], path: Path, outputs: Outputs) -> None:
    """Write the weights, and beside them their record."""
    plan, weights = model.plan, model.weights
    record = Record.of(plan, model.names, path.with_suffix(""), weights.trained_on)
    outputs.claim(path, WEIGHTS)
    outputs.claim(record.path, JSON)
    layers = ((plan.layers[index], arrays) for index, arrays in sorted(weights.layers.items()))
    pieces = list(encode_weights(layers, weights.seen, weights.version))
    record.add(pieces)
    with atomic_write(path) as file:
        file.writelines(pieces)


def model_stem(name: str) -> str:
    """What the files of a model start with, from the NAME that a user has given."""
    stem = re.sub(r"\.(cfg|weights|names)$", "", name)
    if re.split(r"[/\\]", stem)[-1] in ("", ".", ".."):
        cause = f"{excerpt(name)} is a folder; NAME starts the three files' names"
        raise DarknetError(f"{cause}, as in models/helmets")
    return stem


def claim_model(stem: str, outputs: Outputs) -> list[Path]:
    """STEM.cfg, STEM.weights and STEM.names. Raises unless `save_model` may write them."""
    kinds = {"cfg": _EDITABLE_TEXT, "weights": WEIGHTS, "names": _EDITABLE_TEXT}
    return [outputs.claim(f"{stem}.{end}", kind) for end, kind in kinds.items()]


def save_model(model: Model[Weights], stem: str, outputs: Outputs) -> list[Path]:
    """Write STEM.cfg, STEM.weights and STEM.names, and return their paths."""
    cfg, weights, names = claim_model(stem, outputs)
    text = model.plan.text()
    # The record must have the size that the new cfg has, not the one before any overrides.
    as_saved = replace(model.plan, lines=tuple(text.splitlines()), overrides=()).with_keys([])
    save_weights(replace(model, plan=as_saved), weights, outputs)
    write_file(cfg, text)
    write_lines(names, model.names)
    return [cfg, weights, names]


def nms_keys(plan: Plan) -> dict[str, object]:
    """The keys by which the last head decides the NMS of all."""
    head, names = plan.heads[-1] if plan.heads else None, ("nms_kind", "beta_nms", "soft_nms_sigma")
    return {name: getattr(head, name) for name in names} if isinstance(head, Yolo) else {}


def with_cfg(given: Plan, path: Path) -> Model[Weights]:
    """Weights without a record take the cfg at its word, as in Darknet."""
    if not (record := find_record(path, given.path)):
        return Model(given, read_weights(path, given), class_numbers(given))
    return _recorded_model(_as_trained(given, record, path), path, record)


def _recorded_model(plan: Plan, path: Path, record: Record) -> Model[Weights]:
    weights = replace(read_weights(path, plan), trained_on=record.trained_on)
    return _model(plan, weights, record.names, record.path)


def _as_trained(given: Plan, record: Record, weights: Path) -> Plan:
    """`given`, except where it contradicts the weights. Overrides and an edited size still win."""
    trained = record.plan()
    size = edited_size(given, trained, record.written_size)
    keys = [f"net.{name}={value}" for name, value in size.items()]
    if nms_keys(trained):
        keys += [f"{trained.heads[-1].index}.{k}={v}" for k, v in nms_keys(given).items()]
    own = trained.with_keys([*keys, *given.overrides])
    if what := difference(given, own):
        cause = f"its {what} are not those that {weights} was trained with"
        warn(f"{cause}, so the weights' own cfg is used", given.path)
        return own
    sizes = {name: int(getattr(own.net, name)) for name in SIZE_KEYS}
    if changed := [f"{k}={v}" for k, v in sizes.items() if v != getattr(given.net, k)]:
        cause = f"{weights} was trained with {', '.join(changed)}, so that is used"
        warn(f"{cause}; -set chooses another size", given.path)
        return given.with_keys(f"net.{key}" for key in changed)
    return given


def _model(
    plan: Plan, weights: Weights, names: list[str], record: Path | None = None
) -> Model[Weights]:
    """An override may have changed the number of classes, and the names then mean nothing."""
    names = names if len(names) == plan.classes else class_numbers(plan)
    return Model(plan, weights, names, record)


def _is_bare_name(source: StrPath) -> bool:
    return str(source) == Path(source).stem and not os.path.isfile(source)  # noqa: PTH113
