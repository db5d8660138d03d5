"""Downloads Darknet's official weights."""

import hashlib
import os
from functools import partial
from pathlib import Path

from darknet_py.cfg.plan import load_plan
from darknet_py.errors import DarknetError
from darknet_py.files.io import file_errors
from darknet_py.files.outputs import WEIGHTS, Outputs
from darknet_py.files.paths import bundled_cfg
from darknet_py.progress import ProgressReporter, no_progress
from darknet_py.weights.format import Weights, read_weights
from darknet_py.weights.importers.hugging_face import download_timm
from darknet_py.weights.importers.timm import import_timm
from darknet_py.weights.official import (
    OFFICIAL_FILES,
    OfficialFile,
    backbone_layers,
    download_folder,
)
from darknet_py.weights.tools import write_backbone


def download_official(
    name: str,
    folder: Path | None = None,
    mirror: str | None = None,
    progress: ProgressReporter = no_progress,
) -> Path:
    """The path of the official file `name`. One that is already there is checked, not replaced."""
    official, path = OFFICIAL_FILES[name], (folder or download_folder()) / name
    if os.path.exists(path):  # noqa: PTH110
        if _fault_of(official, path):
            raise DarknetError("this is not the official file; move it away to download that", path)
        return path

    Outputs().claim(path, WEIGHTS)
    if official.timm:
        model, _ = import_timm(download_timm(official.timm))
        write_backbone(Weights.imported(model, model.plan), model.plan, backbone_layers(name), path)
        return path
    if official.folder is None:
        whole = download_official(f"{official.model}.weights", folder, mirror, progress)
        plan = load_plan(bundled_cfg(official.model))
        write_backbone(read_weights(whole.absolute(), plan), plan, backbone_layers(name), path)
        return path

    from darknet_py.files.transfer import Expected, fetch  # slow to import, and rarely needed

    url = f"{chosen_server(mirror, official.server)}/{official.folder}/{name}"
    fetch(url, path, Expected(official.size, True, partial(_fault_of, official)), progress)
    return path


def official_model(path: Path) -> str | None:
    """The name of the model, if this file holds its official weights for COCO."""
    size = os.path.getsize(path) if os.path.isfile(path) else None  # noqa: PTH113, PTH202
    for name, official in OFFICIAL_FILES.items():
        is_like = official.size == size and (official.sha256 or name == path.name)
        if is_like and name.endswith(".weights") and not _fault_of(official, path):
            return official.model
    return None


def chosen_server(mirror: str | None, default: str) -> str:
    """The start of a download's address: `mirror`, else DARKNET_PY_MIRROR, else `default`."""
    return (mirror or os.environ.get("DARKNET_PY_MIRROR") or default).rstrip("/")


def _fault_of(official: OfficialFile, path: Path) -> str | None:
    with file_errors("read it", path):
        if (size := path.stat().st_size) != official.size:
            return f"has {size:,} bytes instead of {official.size:,}"
        if official.sha256:
            is_official = hashlib.sha256(path.read_bytes()).hexdigest() == official.sha256
            return None if is_official else "has the wrong checksum"
    # Without a checksum, the header and the values must at least make sense for the cfg.
    try:
        read_weights(path, load_plan(bundled_cfg(official.model)))
    except DarknetError:
        return f"does not hold valid weights for {official.model}"
    return None
