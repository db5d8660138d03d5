"""Builds the two files of an ncnn network, layer by layer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.files.outputs import MARK

# ncnn numbers each kind of layer's settings, and its docs/developer-guide/operators.md names them.
Settings = Mapping[int, float | Sequence[float]]

_MAGIC = 7767517
_FP16_TAG = 0x01306B47
_FIRST_ARRAY_KEY = -23300


class _Layer(NamedTuple):
    """One line of a .param file."""

    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    settings: Settings


class Net:
    """An ncnn network that is being built. Its tensors, which ncnn calls blobs, go by name."""

    def __init__(self, half: bool) -> None:
        """With `half`, kernels are stored as fp16."""
        self.scope = ""  # the prefix of new tensors' names
        self._half = half
        self._layers: list[_Layer] = []
        self._arrays: list[bytes] = []

    def add(
        self, kind: str, inputs: Sequence[str], settings: Settings | None = None, name: str = ""
    ) -> str:
        """Adds a layer, and returns the name of its output."""
        name = name or f"{self.scope}/{len(self._layers)}"
        self._layers.append(_Layer(kind, inputs, [name], settings or {}))
        return name

    def store(self, array: Floats) -> None:
        """Appends to the weights. Layers must store theirs in the order that they were added."""
        self._arrays.append(array.astype("<f4").tobytes())

    def store_kernel(self, kernel: Floats) -> None:
        """Unlike other arrays, a kernel starts with a tag for its type."""
        content = kernel.astype("<f2" if self._half else "<f4").tobytes()
        tag = _FP16_TAG if self._half else 0
        self._arrays += [tag.to_bytes(4, "little"), content, bytes(-len(content) % 4)]

    def weights(self) -> bytes:
        return b"".join(self._arrays)

    def param(self) -> bytes:
        layers = self._with_splits()
        lines = [f"{_MAGIC}", f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
        for number, (kind, inputs, outputs, settings) in enumerate(layers):
            name = f"{kind}_{number}" if number else MARK  # the format has no comments to hold it
            words = [kind, name, len(inputs), len(outputs), *inputs, *outputs]
            lines.append(" ".join([*map(str, words), *map(_setting, settings, settings.values())]))
        return "\n".join([*lines, ""]).encode()

    def _with_splits(self) -> list[_Layer]:
        """In ncnn a tensor has one reader. A Split layer gives each further one a copy."""
        readers = Counter(name for layer in self._layers for name in layer.inputs)
        copies: dict[str, list[str]] = {}
        layers = []
        for layer in self._layers:
            inputs = [copies[name].pop() if name in copies else name for name in layer.inputs]
            layers.append(layer._replace(inputs=inputs))
            if readers[name := layer.outputs[0]] > 1:
                copies[name] = [f"{name}/{number}" for number in range(readers[name])]
                layers.append(_Layer("Split", [name], tuple(copies[name]), {}))
        return layers


def _setting(key: int, value: float | Sequence[float]) -> str:
    if isinstance(value, Sequence):
        return f"{_FIRST_ARRAY_KEY - key}={','.join(map(_number, [len(value), *value]))}"
    return f"{key}={_number(value)}"


def _number(value: float) -> str:
    """ncnn tells a float from an integer by its spelling, and reads at most 15 characters."""
    return f"{value:.8e}" if isinstance(value, float | np.floating) else str(value)
