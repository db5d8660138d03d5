"""OpenCV's functions that read a network from files or from memory."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2

from darknet_py.compat.model import LoadedNetwork
from darknet_py.compat.opencv.net import ON_CPU, Net
from darknet_py.errors import DarknetError

_OPENCV_EPSILON = 1e-6  # a tenth of Darknet's; scripts were tuned on the scores that this gives


def readNetFromDarknet(
    cfgFile: Any = None, darknetModel: Any = None, *, bufferCfg: Any = None, bufferModel: Any = None
) -> Net:
    """The cfg and the weights are each a path, or a file's contents as bytes or a uint8 array."""
    cfg = bufferCfg if cfgFile is None else cfgFile
    weights = bufferModel if darknetModel is None else darknetModel
    with TemporaryDirectory() as folder:
        cfg, weights = _as_file(cfg, folder, ".cfg"), _as_file(weights, folder, ".weights")
        return Net(LoadedNetwork(cfg, weights, ON_CPU, _OPENCV_EPSILON))


def readNet(
    model: Any = "",
    config: Any = "",
    framework: Any = "",
    *,
    bufferModel: Any = None,
    bufferConfig: Any = None,
) -> Any:
    """The cfg and the weights may come in either order. Other formats go to OpenCV."""
    if bufferModel is not None:  # OpenCV's other form: (framework, bufferModel, bufferConfig)
        model, config, framework = model or framework, bufferModel, bufferConfig
    elif bufferConfig is not None:
        framework = bufferConfig
    if isinstance(model, str) and model.lower() == "darknet":
        return readNetFromDarknet(framework, config)
    if not are_darknet_files(model, config) and str(framework).lower() != "darknet":
        return cv2.dnn.readNet(model, config, framework)
    is_cfg_first = _suffix(model) == ".cfg" or _suffix(config) == ".weights"
    return readNetFromDarknet(*((model, config) if is_cfg_first else (config, model)))


def are_darknet_files(*given: Any) -> bool:
    return any(_suffix(one) in (".cfg", ".weights") for one in given)


def _suffix(given: Any) -> str:
    return Path(given).suffix.lower() if isinstance(given, str | os.PathLike) else ""


def _as_file(given: Any, folder: str, suffix: str) -> Path:
    """A path as it is, or a buffer written to a file in `folder`."""
    if given is None or (isinstance(given, str) and not given):
        raise DarknetError(f"give the network's {suffix} file too")
    if isinstance(given, str | os.PathLike):
        return Path(given)
    path = Path(folder, f"buffer{suffix}")
    path.write_bytes(bytes(given))
    return path
