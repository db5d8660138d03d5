"""Makes weights without training: a network's first layers, a mean of files, or random ones."""

from collections.abc import Iterable
from math import prod

import numpy as np
from numpy.typing import NDArray

from darknet_py.cfg.layer import array_kind
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.weights.format import CURRENT_VERSION, LayerArrays, Weights, write_weights


def write_backbone(weights: Weights, plan: Plan, layer_count: int, path: StrPath) -> None:
    """Save the first `layer_count` layers as a start for training, like yolov4.conv.137."""
    if not 0 < layer_count <= len(plan.layers):
        cause = f"has {len(plan.layers)} layers, so the first {layer_count} cannot be taken"
        raise DarknetError(cause, plan.path)
    weights.require(plan, layer_count)
    kept = [layer for layer in plan.layers[:layer_count] if layer.arrays]
    write_weights(path, [(layer, weights.layers[layer.index]) for layer in kept], seen=0)


def mean_weights(files: Iterable[Weights]) -> Weights:
    """The mean of whole networks, with the first one's count of images."""
    sums: dict[int, dict[str, NDArray[np.float64]]] = {}
    seen, version = [], CURRENT_VERSION
    trained_on = frozenset[str]()
    for weights in files:
        seen.append(weights.seen)
        trained_on |= weights.trained_on
        version = weights.version if weights.version.is_stamped else version
        for index, arrays in weights.layers.items():
            own = sums.setdefault(index, {})
            for name, array in arrays.items():
                own[name] = own.get(name, 0) + array.astype(np.float64)
    means: dict[int, LayerArrays] = {
        index: {name: (total / len(seen)).astype(np.float32) for name, total in own.items()}
        for index, own in sums.items()
    }
    return Weights(weights.path, seen[0], means, (), None, version, trained_on=trained_on)


def random_weights(plan: Plan, seed: int = 0) -> Weights:
    """Weights for timing a network.

    They are scaled to keep activations in a trained network's range: tiny values slow a CPU down.
    """
    rng = np.random.default_rng(seed)

    def array(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        if not name.endswith("kernel"):
            return np.full(shape, array_kind(name) in ("scale", "variance", "weights"), np.float32)
        return (2 * rng.random(shape, np.float32) - 1) * (3 / prod(shape[1:])) ** 0.5

    layers: dict[int, LayerArrays] = {
        layer.index: {name: array(name, shape) for name, shape in layer.arrays.items()}
        for layer in plan.layers
    }
    return Weights(plan.path, 0, layers, (), None)
