"""The file in which `init` remembers what it did, so that a later run can tell a user's edits."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py.datasets.fates import Fate
from darknet_py.errors import DarknetError
from darknet_py.files.documents import expecting, load_json
from darknet_py.files.io import write_lines
from darknet_py.projects.recipes.recipe import RECIPES

RECORD_NAME = "darknet-py-init.json"
STEM = r"[\w-]{1,240}"  # what the names of a project's files start with
_VERSION = 3


class ImageRecord(NamedTuple):
    """What the last run knew of one image. Empty text stands for nothing."""

    fate: Fate
    split: str = ""  # "train" or "valid": the list that it is in, or was in last
    is_by_hand: bool = False  # the user has put it there
    picture: str = ""  # a digest that it shares with its copies
    # Digests from when the two last agreed: of its converted annotation, and of its label file.
    annotation: str = ""
    label: str = ""
    file_digest: str = ""  # of its bytes. Versions 1 and 2 of the record lack it.


class CfgRecord(NamedTuple):
    """A cfg as `init` wrote it."""

    digest: str
    overrides: list[str]
    # Version 1 of the record lacks these two.
    recipe: str = "darknet"
    epochs: float | None = None
    source: str = ""  # the file of the model that it was made from; empty for a bundled cfg


@dataclass(frozen=True)
class InitRecord:
    """All paths in it are relative to the project's folder."""

    stem: str = ""  # of the names file and the lists; empty before the first run
    data: str = ""  # the .data file's name
    format: str = ""
    names: list[str] = field(default_factory=list)  # as the dataset has them
    choices: dict[str, str] = field(default_factory=dict)  # flags that hold for later runs
    cfgs: dict[str, CfgRecord] = field(default_factory=dict)
    images: dict[str, ImageRecord] = field(default_factory=dict)


def load_record(folder: Path) -> InitRecord | None:
    path = folder / RECORD_NAME
    if not path.is_file():
        return None
    try:
        content = load_json(path)
        with expecting("a record of init", path):
            if (version := int(content["version"])) <= _VERSION:
                return _parse(content)
    except DarknetError as error:
        cause = f"{error.cause}; delete it, and init goes by the project's lists"
        raise DarknetError(cause, error.where) from None
    raise DarknetError(f"its version is {version}; it needs a newer darknet-py", path)


def _parse(content: Any) -> InitRecord:
    stem, data = content["stem"], content["data"]
    if not (
        re.fullmatch(STEM, stem) and re.fullmatch(r"[^/\\:]+\.data", data) and data.isprintable()
    ):
        raise ValueError("stem and data are names without a folder")
    cfgs = {name: _parse_cfg(CfgRecord(*fields)) for name, fields in content["cfgs"].items()}
    images = {}
    for name, (fate, split, by_hand, *digests) in content["images"].items():
        if split not in ("", "train", "valid"):
            raise ValueError(f"the split of {name} is neither train nor valid")
        images[name] = ImageRecord(Fate[fate.upper()], split, bool(by_hand), *map(str, digests))
    choices = {key: str(value) for key, value in content["choices"].items()}
    names = list(map(str, content["names"]))
    return InitRecord(stem, data, str(content["format"]), names, choices, cfgs, images)


def _parse_cfg(cfg: CfgRecord) -> CfgRecord:
    if cfg.recipe not in RECIPES or not 0 < (cfg.epochs or 1) < math.inf:
        raise ValueError("a cfg's recipe is unknown, or its epochs are not positive")
    overrides = list(map(str, cfg.overrides))
    return cfg._replace(digest=str(cfg.digest), overrides=overrides, source=str(cfg.source))


def save_record(folder: Path, record: InitRecord) -> None:
    """One image to a line, so that a search for its name shows what became of it."""
    head = {"version": _VERSION, **vars(record)}
    del head["images"]
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in head.items()]
    images = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps([image.fate.name.lower(), *image[1:]])}"
        for name, image in sorted(record.images.items())
    )
    write_lines(folder / RECORD_NAME, ["{", *lines, ' "images": {', images, " }", "}"])
