"""Imports a mobile classifier of timm's from its safetensors file."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layer import Layer
from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON
from darknet_py.cfg.net import MAX_SIDE
from darknet_py.cfg.plan import parse_plan
from darknet_py.errors import DarknetError, excerpt, first_line
from darknet_py.files.documents import expecting, load_json
from darknet_py.files.io import read_bytes
from darknet_py.weights.importers.pickles import plain_excerpt
from darknet_py.weights.importers.yolov5 import ImportedModel
from darknet_py.weights.importers.yolov5_layers import Arrays
from darknet_py.zoo.mobile.builder import Origin
from darknet_py.zoo.mobile.models import CLASSIFIER_NET, classifier

CONFIG, TENSORS = "config.json", "model.safetensors"  # the files of a model on Hugging Face
# timm's names, and ours.
ARCHITECTURES = {
    "mobilenetv3_small_100": "mobilenetv3-small",
    "mobilenetv3_large_100": "mobilenetv3-large",
    "efficientnet_lite0": "efficientnet-lite0",
    "ghostnet_100": "ghostnet",
    "mixnet_s": "mixnet-s",
}
# Published files that have the default `Settings`, by their SHA-256.
_KNOWN_FILES = {
    "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697": "mobilenetv3_small_100",
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85": "mobilenetv3_large_100",
    "96c33bc4ce15e6f834b0f7da41d4bae33547fff1e88e0ba1e812a148693d5dd4": "efficientnet_lite0",
}
_MOST_BYTES = 2**29
_NORM_TENSORS = {
    "bias": "bias",
    "scale": "weight",
    "mean": "running_mean",
    "variance": "running_var",
}
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


class Settings(NamedTuple):
    """What a model's tensors do not say. The defaults are timm's for these architectures."""

    architecture: str
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    size: tuple[int, ...] = (224, 224)  # height, width
    names: tuple[str, ...] = ()


def import_timm(path: Path) -> tuple[ImportedModel, Settings]:
    """`path` is a .safetensors file. A config.json beside it is read too."""
    data = read_bytes(path, _MOST_BYTES)
    tensors, settings = _decoded(data, path), _settings_of(path, data)
    with expecting(f"a whole {settings.architecture} classifier", path):
        title = f"Imported from timm's {settings.architecture}. The weights keep their licence."
        net = {**CLASSIFIER_NET, "height": settings.size[0], "width": settings.size[1]}
        classes = len(tensors["classifier.bias"])
        cfg = classifier(ARCHITECTURES[settings.architecture], title, net, classes)
        plan, used = parse_plan(cfg.text().splitlines(), path), set[str]()
        arrays = {0: _normalisation(settings)}
        for index, origin in cfg.origins.items():
            arrays[index] = _convolution(plan.layers[index], origin, tensors, used)
        if unused := sorted(tensors.keys() - used):
            raise ValueError(f"it also has {plain_excerpt(unused[0])}")
        if len(settings.names) not in (0, classes):
            raise ValueError(
                f"it has {classes} classes, and {len(settings.names)} names in {CONFIG}"
            )
    names = [
        plain_excerpt(name).strip() or str(number)
        for number, name in enumerate(settings.names or [""] * classes)
    ]
    return ImportedModel(plan, arrays, names), settings


def read_config(path: Path) -> Settings:
    """Raises if the model computes anything else than our cfg would."""
    config = load_json(path)
    with expecting("the config of a timm model", path):
        architecture, own = config["architecture"], config.get("pretrained_cfg", config)
        _require_known(architecture, path)
        changes = [
            x for x in config.get("model_args", {}) if not x.startswith(("drop", "num_classes"))
        ]
        if config.get("global_pool", "avg") != "avg":
            changes.append("global_pool")
        if changes:
            raise DarknetError(f"{excerpt(changes[0])} makes this another network than ours", path)
        mean, std = (tuple(map(float, own[key])) for key in ("mean", "std"))
        channels, height, width = map(int, own["input_size"])
        if not (channels == len(mean) == len(std) == 3 and np.isfinite(mean + std).all()):
            raise ValueError("input_size, mean and std must be for three channels")
        if min(std) < 0.01 or not 32 <= min(height, width) <= max(height, width) <= MAX_SIDE:
            raise ValueError("std or input_size is out of range")
        names = config.get("label_names") or ()
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        return Settings(architecture, mean, std, (height, width), tuple(map(str, names)))


def _require_known(architecture: str, path: Path) -> None:
    if architecture not in ARCHITECTURES:
        cause = f"timm's {excerpt(architecture)} is not read"
        if architecture.startswith("tf_"):
            cause += ", as TensorFlow's models pad on two sides only"
        raise DarknetError(f"{cause}; use {', '.join(ARCHITECTURES)}", path)


def _settings_of(path: Path, data: bytes) -> Settings:
    if architecture := _KNOWN_FILES.get(hashlib.sha256(data).hexdigest()):
        return Settings(architecture)
    if path.with_name(CONFIG).exists():
        return read_config(path.with_name(CONFIG))
    if path.stem in ARCHITECTURES:
        return Settings(path.stem)
    # timm has models with the same tensors whose padding, epsilon or normalisation differ.
    raise DarknetError(
        f"tensors alone do not say which model this is. Put its {CONFIG} beside it, or if it has "
        f"timm's default settings, name it ARCHITECTURE.safetensors: {', '.join(ARCHITECTURES)}",
        path,
    )


def _decoded(data: bytes, path: Path) -> dict[str, Floats]:
    """The file's tensors, but for batch norm's counters."""
    try:
        stored: list[tuple[str, Any]] = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        cause = f"this is no safetensors file, or it is cut short: {first_line(error)}"
        raise DarknetError(cause, path) from None
    tensors = {}
    for name, tensor in stored:
        if name.endswith(".num_batches_tracked"):
            continue
        if tensor["dtype"] == "BF16":  # the upper half of a float32, which NumPy has no type for
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif tensor["dtype"] in _FLOATS:
            values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]])
        else:
            raise DarknetError(f"{excerpt(name)} holds {tensor['dtype']}, not floats", path)
        if not np.isfinite(values).all() or (name.endswith("running_var") and (values < 0).any()):
            cause = f"{excerpt(name)} holds NaN, infinity or a negative variance"
            raise DarknetError(f"{cause}: its training diverged, so use an earlier one", path)
        tensors[name] = values.astype(np.float32).reshape(tensor["shape"])
    return tensors


def _normalisation(settings: Settings) -> Arrays:
    """The arrays with which [batchnorm] gives (pixel - mean) / std."""
    variance = np.square(settings.std) - BATCH_NORM_EPSILON
    values = {"bias": [0] * 3, "scale": [1] * 3, "mean": settings.mean, "variance": variance}
    return {name: np.array(own, np.float32) for name, own in values.items()}


def _convolution(
    layer: Layer, origin: Origin, tensors: dict[str, Floats], used: set[str]
) -> Arrays:
    """The layer's arrays. Adds the names of the tensors that they come from to `used`."""

    def tensor(name: str) -> Floats:
        used.add(name)
        return tensors[name]

    kernel = np.concatenate([tensor(f"{module}.weight") for module in origin.convolutions])
    arrays = {"kernel": kernel[..., None, None] if kernel.ndim == 2 else kernel}
    if origin.norm:  # whose epsilon is Darknet's
        own = slice(origin.first_channel, origin.first_channel + len(kernel))
        arrays |= {name: tensor(f"{origin.norm}.{end}")[own] for name, end in _NORM_TENSORS.items()}
    else:
        arrays["bias"] = tensor(f"{origin.convolutions[0]}.bias") + np.float32(origin.bias_shift)
    if {name: array.shape for name, array in arrays.items()} != layer.arrays:
        raise ValueError(f"{origin.convolutions[0]} has another shape")
    return arrays
