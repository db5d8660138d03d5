"""Sections that have learnt weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from darknet_py.cfg.keys import Activation, LayerIndex, key
from darknet_py.cfg.layer import ArrayShapes, Layer, Shape
from darknet_py.cfg.layers.resampling import Strided
from darknet_py.errors import DarknetError

BATCH_NORM_ARRAYS = ("scale", "mean", "variance")
BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True, kw_only=True)
class Convolutional(Strided):
    """A convolution, then optionally batch norm, then an activation."""

    inert_keys: ClassVar[tuple[str, ...]] = ("stream", "wait_stream", "angle", "dot")
    unsupported_keys = ("binary", "coordconv", "sway", "rotate", "stretch", "stretch_sway")
    untrainable_keys: ClassVar[tuple[str, ...]] = ("grad_centr", "assisted_excitation", "reverse")

    filters: int = key(1, "output channels", 1)
    size: int = key(1, "side of the kernel", 1)
    groups: int = key(1, "channel groups", 1)
    dilation: int = key(1, "distance between the kernel's cells", 1)
    pad: bool = key(False, "pad by size/2, whatever `padding` says")
    padding: int = key(0, "zeros on each side", 0)
    batch_normalize: int = key(0, "1 adds batch norm; 2 is CmBN", 0, 2)
    cbn: bool = key(False, "the same as batch_normalize=2")
    activation: Activation = key("logistic", "applied last")
    share_index: LayerIndex | None = key(None, "use that layer's weights and batch norm")
    flipped: bool = key(False, "the file stores the kernel transposed")
    xnor: bool = key(False, "convolve the signs of input and kernel; cannot be trained")
    bin_output: bool = key(False, "with xnor: no activation, unless a joining layer reads it")

    @property
    def has_batch_norm(self) -> bool:
        return bool(self.batch_normalize) or self.cbn

    @property
    def has_cmbn(self) -> bool:
        return self.cbn or self.batch_normalize == 2

    @property
    def spacing(self) -> int:
        """The dilation in effect: a 1x1 kernel has none."""
        return 1 if self.size == 1 else self.dilation

    @property
    def margin(self) -> int:
        """Zeros on each side. Darknet multiplies the padding by the dilation."""
        return (self.size // 2 if self.pad else self.padding) * self.spacing

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        return self.filters, self.previous.channels // self.groups, self.size, self.size

    @property
    def arrays(self) -> ArrayShapes:
        if self.share_index is not None:
            return {}
        vectors = ("bias", *BATCH_NORM_ARRAYS) if self.has_batch_norm else ("bias",)
        slopes = {"slope": (self.filters,)} if self.activation == "prelu" else {}
        return {**dict.fromkeys(vectors, (self.filters,)), "kernel": self.kernel_shape, **slopes}

    @property
    def span(self) -> int:
        """The side of the input window that the dilated kernel covers."""
        return (self.size - 1) * self.spacing + 1

    @property
    def flops(self) -> int:
        windows = self.window_count(self.previous, self.span, 2 * self.margin)
        return 2 * prod(self.kernel_shape) * windows

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return Shape(self.filters, *self.slide(inputs[0], self.span, 2 * self.margin))

    def check(self, earlier: Sequence[Layer]) -> None:
        if self.filters % self.groups or self.previous.channels % self.groups:
            raise DarknetError(
                f"groups={self.groups} must divide both filters={self.filters} and the "
                f"{self.previous.channels} input channels",
                self.place_of("groups"),
            )
        if self.spacing > 1 and 2 * self.margin != (self.size - 1) * self.spacing:
            # Darknet's output size ignores dilation, so any other padding misplaces its cells.
            raise DarknetError("dilation needs an odd size and pad=1", self.place_of("dilation"))
        if self.share_index is not None:
            owner = earlier[self.share_index]
            if not (
                isinstance(owner, Convolutional)
                and owner.kernel_shape == self.kernel_shape
                and owner.has_batch_norm == self.has_batch_norm
                and (owner.activation == "prelu") == (self.activation == "prelu")
            ):
                cause = f"layer {owner.index} is not a convolution of the same shape as this one"
                raise DarknetError(cause, self.place_of("share_index"))


def is_depthwise(layer: Layer) -> bool:
    """Whether this is a convolution in which each filter reads one channel of several."""
    return isinstance(layer, Convolutional) and 1 < layer.groups == layer.previous.channels


@dataclass(frozen=True, kw_only=True)
class Connected(Layer):
    """A fully connected layer."""

    output: int = key(1, "number of outputs", 1)
    batch_normalize: bool = key(False, "add batch norm")
    activation: Activation = key("logistic", "applied last")

    @property
    def arrays(self) -> ArrayShapes:
        # Unlike a convolution's, the kernel comes before the batch norm.
        norm = dict.fromkeys(BATCH_NORM_ARRAYS if self.batch_normalize else (), (self.output,))
        return {"bias": (self.output,), "kernel": (self.output, prod(self.previous)), **norm}

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return Shape(self.output, 1, 1)

    def accepts(self, inputs: Sequence[Shape]) -> bool:
        return inputs[0] == self.previous


@dataclass(frozen=True, kw_only=True)
class Local(Layer):
    """A convolution with other weights at every position."""

    filters: int = key(1, "output channels", 1)
    size: int = key(1, "side of the kernel", 1)
    stride: int = key(1, "step of the window", 1)
    pad: int = key(0, "zeros on each side", 0)
    activation: Activation = key("logistic", "applied last")

    @property
    def arrays(self) -> ArrayShapes:
        shape, window = self.output_shape([self.previous]), self.previous.channels * self.size**2
        return {"bias": shape, "kernel": (shape.height * shape.width, self.filters, window)}

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        sides = ((side + 2 * self.pad - self.size) // self.stride + 1 for side in inputs[0][1:])
        return Shape(self.filters, *sides)

    def check(self, earlier: Sequence[Layer]) -> None:
        if self.pad and 2 * self.pad != self.size - 1:
            # Darknet sizes the output as if the padding kept the input's size.
            cause = f"pad={self.pad} needs size={2 * self.pad + 1}"
            raise DarknetError(cause, self.place_of("pad"))

    def accepts(self, inputs: Sequence[Shape]) -> bool:
        return inputs[0] == self.previous


@dataclass(frozen=True, kw_only=True)
class Batchnorm(Layer):
    """Batch norm as a layer of its own."""

    @property
    def arrays(self) -> ArrayShapes:
        return dict.fromkeys(("bias", *BATCH_NORM_ARRAYS), (self.previous.channels,))


@dataclass(frozen=True, kw_only=True)
class Implicit(Layer):
    """A learnt constant, whatever the input."""

    filters: int = key(128, "channels", 1)
    atoms: int = key(1, "height", 1)
    mean: float = key(0.0, "centre of the initial values")
    std: float = key(0.2, "their largest distance from it", 0)

    @property
    def arrays(self) -> ArrayShapes:
        return {"kernel": (self.filters, self.atoms, 1)}

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return Shape(self.filters, self.atoms, 1)
