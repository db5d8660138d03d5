"""The base of every layer's module."""

from typing import Generic, TypeVar

from torch import Tensor, nn

from darknet_py.cfg.layer import Layer, Shape

LayerT = TypeVar("LayerT", bound=Layer)


class LayerModule(nn.Module, Generic[LayerT]):
    """`forward` takes one tensor for each of the layer's sources and changes none of them."""

    def __init__(self, layer: LayerT) -> None:
        super().__init__()
        self.layer = layer

    def begin_iteration(self, progress: float, mini_batches: int) -> None:
        """`progress` is the share of the run that is done."""

    def stored_tensors(self) -> dict[str, Tensor]:
        """The tensor behind each of the layer's `arrays`."""
        return {}


def shape_of(x: Tensor) -> Shape:
    return Shape(*x.shape[1:])


def size_of(x: Tensor) -> tuple[int, int]:
    """The width and height of a (B, C, H, W) tensor."""
    return x.shape[3], x.shape[2]
