"""Darknet's .weights format: a short header, then untagged float32 arrays in layer order."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_py.cfg.layer import Layer, array_kind, value_count
from darknet_py.cfg.layers.weighted import Connected, Convolutional
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, Diverged
from darknet_py.files.io import StrPath, atomic_write, file_errors
from darknet_py.weights.importers.torch_file import is_torch_file
from darknet_py.weights.importers.yolov5 import ImportedModel, import_yolov5
from darknet_py.weights.layout import (
    ends_on_a_layer,
    filters_per_class,
    layer_ends,
    other_class_count,
    size_error,
    stored_arrays,
)
from darknet_py.weights.official import or_downloaded

LayerArrays = Mapping[str, NDArray[np.float32]]

_HEADER = struct.Struct("<3iQ")
_OLD_HEADER = struct.Struct("<3iI")  # before version 0.2
# The first bytes of files that are often mistaken for weights.
_OTHER_FORMATS = {
    b"<": "a web page, not weights: the download failed, so fetch the file again",
    b"version https://git": "a Git LFS pointer, not weights: run git lfs pull",
}
_STAMPED = 2**30  # a revision from here up holds a checksum of the anchors


class Version(NamedTuple):
    """The three numbers that start a file. They decide the length of the header."""

    major: int = 0
    minor: int = 2
    revision: int = 5

    @classmethod
    def stamped(cls, plan: Plan) -> "Version":
        """The version for a run that fitted its own anchors: their checksum is its revision.

        Darknet and OpenCV never read the revision, so the file still loads there.
        """
        sizes = [head.anchor_sizes[anchor] for head in plan.heads for anchor in head.own_anchors]
        return cls(revision=_STAMPED | zlib.crc32(np.array(sizes, "<f4").tobytes()) % _STAMPED)

    @property
    def header(self) -> struct.Struct:
        return _OLD_HEADER if self.major * 10 + self.minor < 2 else _HEADER

    @property
    def is_stamped(self) -> bool:
        return self.revision >= _STAMPED

    def transposes(self, layer: Layer) -> bool:
        """Whether the file stores the layer's kernel transposed."""
        if isinstance(layer, Connected):
            return max(self.major, self.minor) > 1000
        return isinstance(layer, Convolutional) and layer.flipped


CURRENT_VERSION = Version()


@dataclass(frozen=True)
class Weights:
    """The arrays of a weights file, by layer index and name, as one plan reads them."""

    path: Path
    seen: int  # images trained on
    layers: dict[int, LayerArrays]
    missing: tuple[Layer, ...]  # those that did not get all of their arrays
    trained_classes: int | None  # set if the file is this network's for another class count
    version: Version = CURRENT_VERSION
    # The output convolutions as the file has them, if they are for `trained_classes`.
    other_outputs: dict[int, LayerArrays] = field(default_factory=dict)
    trained_on: frozenset[str] = frozenset()  # the digests of image files, if a record has them

    @classmethod
    def imported(cls, model: ImportedModel, plan: Plan) -> "Weights":
        """A checkpoint's arrays for `plan`: its own network, with any number of classes."""
        layers: dict[int, LayerArrays] = {**model.arrays_for(plan)}
        missing = tuple(x for x in plan.layers if x.arrays and x.index not in layers)
        outputs: dict[int, LayerArrays] = {x.index: model.arrays[x.index] for x in missing}
        classes = model.plan.classes if missing else None
        return cls(model.plan.path, 0, layers, missing, classes, other_outputs=outputs)

    def require_anchors(self, plan: Plan) -> None:
        """Raise if the file records other anchors than the plan has."""
        for head in plan.heads if self.version.is_stamped else ():
            head.check_anchors()
        if plan.heads and self.version.is_stamped and self.version != Version.stamped(plan):
            raise DarknetError(
                f"it was trained with other anchors than {plan.heads[0].place_of('anchors')} has; "
                f"use the {plan.name}.anchors.cfg that training wrote beside it",
                self.path,
            )

    def require(self, plan: Plan, layer_count: int | None = None) -> None:
        """Raise unless the first `layer_count` layers, or all, were filled."""
        if layer_count is None and not self.missing:
            self.require_anchors(plan)
        if not self.missing or (layer_count is not None and self.missing[0].index >= layer_count):
            return
        first = self.missing[0]
        if first.dontload or first.index in self.layers:
            name = "dontload" if first.dontload else "dontloadscales"
            cause = f"{name} leaves this layer without its weights; remove the line"
            raise DarknetError(cause, first.place_of(name))
        if self.trained_classes:
            raise DarknetError(
                f"its size fits classes={self.trained_classes}, but "
                f"{plan.heads[0].place_of('classes')} has classes={plan.classes}; "
                "use the cfg that it was trained with",
                self.path,
            )
        raise DarknetError(
            f"holds only the first {first.index} of the {len(plan.layers)} layers of {plan.path}. "
            "A backbone file is a start for training; use trained weights here",
            self.path,
        )


def read_weights(path: StrPath, plan: Plan) -> Weights:
    """Read a whole network, a backbone, or a network trained for another number of classes.

    In the last case the output convolutions are set apart. A YOLOv5 checkpoint is read too.
    """
    path = or_downloaded(Path(path))
    with file_errors("read it", path), path.open("rb") as file:
        if is_torch_file(start := file.read(64)):
            return Weights.imported(import_yolov5(path), plan)
        version, seen = _read_header(start, path)
        header_size = version.header.size
        size = path.stat().st_size - header_size
        trained_classes = other_class_count(plan, size, seen)
        if not (trained_classes or ends_on_a_layer(plan, size)):
            raise _misfit(plan, version, size, seen, path)
        file.seek(header_size)
        wanted = size if trained_classes else min(size, layer_ends(plan)[-1])
        values = np.fromfile(file, "<f4", wanted // 4)

    per_class = filters_per_class(plan)
    layers: dict[int, LayerArrays] = {}
    other_outputs: dict[int, LayerArrays] = {}
    position = 0
    for layer in plan.layers:
        stored, found = layer, layers
        if trained_classes and layer.index in per_class and isinstance(layer, Convolutional):
            more = per_class[layer.index] * (trained_classes - plan.classes)
            stored, found = replace(layer, filters=layer.filters + more), other_outputs
        if (count := value_count(stored_arrays(stored))) and position < len(values):
            own = values[position : position + count]
            found[layer.index] = _split(own, stored, version.transposes(layer), path)
            position += count
    missing = tuple(x for x in plan.layers if len(layers.get(x.index, ())) < len(x.arrays))
    return Weights(path, seen, layers, missing, trained_classes, version, other_outputs)


def read_seen(path: Path) -> int:
    """How many images the weights were trained on. Only the header is read."""
    with file_errors("read it", path), path.open("rb") as file:
        start = file.read(64)
    return 0 if is_torch_file(start) else _read_header(start, path)[1]


def write_weights(
    path: StrPath,
    layers: Iterable[tuple[Layer, LayerArrays]],
    seen: int,
    version: Version = CURRENT_VERSION,
) -> None:
    with atomic_write(path) as file:
        file.writelines(encode_weights(layers, seen, version))


def encode_weights(
    layers: Iterable[tuple[Layer, LayerArrays]], seen: int, version: Version
) -> Iterator[bytes]:
    """A file's bytes, piece by piece."""
    yield version.header.pack(*version, seen)
    for layer, arrays in layers:
        for name in layer.arrays:
            array = arrays[name]
            if not np.isfinite(array).all():
                cause = f"the weights are not saved: layer {layer.index} holds NaN"
                raise Diverged(f"{cause}; lower learning_rate", layer.section.place)
            if name == "kernel" and version.transposes(layer):
                array = array.reshape(len(array), -1).T
            yield array.astype("<f4", copy=False).tobytes()


def _read_header(start: bytes, path: Path) -> tuple[Version, int]:
    """The version, and the images seen."""
    for signature, kind in _OTHER_FORMATS.items():
        if start.lstrip().startswith(signature):
            raise DarknetError(f"this is {kind}", path)
    if len(start) < _HEADER.size:
        raise DarknetError(f"{len(start)} bytes are too few for weights; is it cut short?", path)
    version = Version(*_HEADER.unpack_from(start)[:3])
    if not (0 <= version.major < 10_000 and 0 <= version.minor < 10_000):
        raise DarknetError("this is not a Darknet weights file; check the argument order", path)
    return version, version.header.unpack_from(start)[3]


def _misfit(plan: Plan, version: Version, size: int, seen: int, path: Path) -> DarknetError:
    if any(version):
        return size_error(plan, size, seen, path)
    cause = (
        "its header is zeroed, by an interrupted save or copy, or by a converter; use the file "
        "that training wrote, or an earlier checkpoint"
    )
    # Version 0.0 announces the short header, so the rest of a long one was counted as values.
    left_over = size - (_HEADER.size - _OLD_HEADER.size) - layer_ends(plan)[-1]
    if left_over > 0:
        cause += f"\n  Besides, {left_over:,} bytes are left over after the layers of {plan.path}"
    return DarknetError(cause, path)


def _split(values: NDArray[np.float32], layer: Layer, transposed: bool, path: Path) -> LayerArrays:
    """Cut a layer's flat `values` into its arrays."""
    if not np.isfinite(values).all():
        cause = (
            f"layer {layer.index} holds NaN: its training diverged, so use an earlier checkpoint"
        )
        raise DarknetError(cause, path)
    arrays = {}
    for name, shape in stored_arrays(layer).items():
        array, values = np.split(values, [prod(shape)])
        if name == "kernel" and transposed:
            array = array.reshape(-1, shape[0]).T
        arrays[name] = array.reshape(shape)
    if any(array_kind(name) == "variance" and x.min() < 0 for name, x in arrays.items()):
        cause = f"layer {layer.index} has a negative variance, so the file was made for another cfg"
        raise DarknetError(cause, path)
    return arrays
