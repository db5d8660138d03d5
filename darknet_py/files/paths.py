"""Finds the file that a path in a project means, among them the bundled cfgs and names."""

import os
import re
from pathlib import Path

from darknet_py.errors import DarknetError, excerpt, suggestion
from darknet_py.files.io import StrPath

_PACKAGE = Path(__file__).parents[1]
# A wheel carries cfg/ and data/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def locate(entry: str, *folders: Path) -> Path:
    """The path that a line of a project file means.

    It is tried from the working directory, as in Darknet, then from each of `folders`. One that
    exists nowhere comes back relative to the working directory.
    """
    if os.path.exists(entry):  # noqa: PTH110
        return Path(entry)
    plain = Path(_plain(entry))
    # Outside Windows, quotes and backslashes can really be part of a name.
    places = (folder / path for folder in (Path(), *folders) for path in (entry, plain))
    return next((place for place in places if os.path.exists(place)), plain)  # noqa: PTH110


def locate_own(entry: str, folder: Path) -> Path:
    """`locate` for a list that `init` wrote in `folder`, which is tried first."""
    for own in (folder / entry, folder / _plain(entry)):
        if os.path.exists(own):  # noqa: PTH110
            return own
    # Another project's image must not stand in for a missing one. But a line that was added by
    # hand may be relative to the working directory, and then its folder is not in the project.
    return own if os.path.isdir(own.parent) else locate(entry, folder)  # noqa: PTH112


def is_also_in(folder: Path, entry: str, found: Path) -> bool:
    """Whether `entry`, which was `found` elsewhere, also names a different file in `folder`."""
    beside = os.path.join(folder, _plain(entry))  # noqa: PTH118
    try:
        return not os.path.samefile(beside, found)  # noqa: PTH121
    except (OSError, ValueError):
        return False


def init_stem(image_list: Path) -> str | None:
    """NAME, if this is one of the lists that `init` writes: NAME_train.txt beside NAME.names."""
    match = re.fullmatch(r"(.+)_(?:train|valid|test)\.txt", image_list.name)
    has_names = match and os.path.isfile(image_list.with_name(f"{match[1]}.names"))  # noqa: PTH113
    return match[1] if match and has_names else None


def _plain(entry: str) -> str:
    return entry.strip().strip("\"'").replace("\\", "/")


def or_bundled(path: StrPath) -> Path:
    """`path`, or our own copy if it is missing and names one, such as cfg/yolov4.cfg."""
    path = Path(path)
    may_be_ours = path.parent in (Path("cfg"), Path("data"))
    ours = may_be_ours and os.path.isfile(BUNDLED / path)  # noqa: PTH113
    return BUNDLED / path if ours and not path.exists() else path


def names_checkpoint(path: StrPath) -> bool:
    """Whether this is the name of a PyTorch file, and not of a cfg or a model."""
    return Path(path).suffix.lower() in (".pt", ".pth")


def names_export(path: StrPath) -> bool:
    """Whether this is the name of a file that `export` writes: ONNX, OpenVINO's or ncnn's."""
    return Path(path).suffix.lower() in (".onnx", ".xml", ".param")


def bundled_cfg(model: str) -> Path:
    known = {path.stem: path for path in BUNDLED.glob("cfg/*.cfg")}
    if model not in known:
        hint = suggestion(model, known) or f"; there are {', '.join(sorted(known))}"
        raise DarknetError(f"no cfg or model is called {excerpt(model)}{hint}")
    return known[model]
