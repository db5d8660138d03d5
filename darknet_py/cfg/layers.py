"""The sections that make up the body of a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from darknet_py.cfg.keys import REQUIRED, Activation, LayerIndex, key
from darknet_py.cfg.layer import ArrayShapes, Layer, Shape
from darknet_py.errors import DarknetError

BATCH_NORM_ARRAYS = ("scale", "mean", "variance")


@dataclass(frozen=True, kw_only=True)
class Strided(Layer):
    """A layer that slides a window over its input."""

    stride: int = key(1, "step of the window", 1)
    stride_x: int = key(lambda keys: keys["stride"], "horizontal step", 1)
    stride_y: int = key(lambda keys: keys["stride"], "vertical step", 1)
    antialiasing: int = key(0, "stride by a blur afterwards: 1 is 3x3, 2 is 2x2", 0, 2)

    @property
    def window_stride(self) -> tuple[int, int]:
        """(vertical, horizontal). With antialiasing the blur does the striding."""
        return (1, 1) if self.antialiasing else (self.stride_y, self.stride_x)

    def slide(self, shape: Shape, span: int, total_padding: int) -> tuple[int, int]:
        """The output's height and width for a window that covers `span` cells."""
        height, width = (side + total_padding - span for side in shape[1:])
        if self.antialiasing == 2:
            height, width = height - 1, width - 1
        return height // self.stride_y + 1, width // self.stride_x + 1


@dataclass(frozen=True, kw_only=True)
class Convolutional(Strided):
    inert_keys = ("stream", "wait_stream", "angle", "dot", "bin_output")
    unsupported_keys = (
        "xnor", "binary", "coordconv", "sway", "rotate", "stretch", "stretch_sway",
    )  # fmt: skip
    untrainable_keys = ("grad_centr", "assisted_excitation", "reverse")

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

    @property
    def has_batch_norm(self) -> bool:
        return bool(self.batch_normalize) or self.cbn

    @property
    def spacing(self) -> int:
        return 1 if self.size == 1 else self.dilation

    @property
    def margin(self) -> int:
        """Zeros on each side. Darknet multiplies the padding by the dilation."""
        return (self.size // 2 if self.pad else self.padding) * self.spacing

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        return self.filters, self.previous_channels // self.groups, self.size, self.size

    @property
    def arrays(self) -> ArrayShapes:
        if self.share_index is not None:
            return {}
        vectors = ("bias", *BATCH_NORM_ARRAYS) if self.has_batch_norm else ("bias",)
        return {**dict.fromkeys(vectors, (self.filters,)), "kernel": self.kernel_shape}

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        span = (self.size - 1) * self.spacing + 1
        return Shape(self.filters, *self.slide(inputs[0], span, 2 * self.margin))

    def check(self, earlier: Sequence[Layer]) -> None:
        if self.filters % self.groups or self.previous_channels % self.groups:
            raise DarknetError(
                f"groups={self.groups} must divide both filters={self.filters} and the "
                f"{self.previous_channels} input channels",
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
            ):
                cause = f"layer {owner.index} is not a convolution of the same shape as this one"
                raise DarknetError(cause, self.place_of("share_index"))


@dataclass(frozen=True, kw_only=True)
class Maxpool(Strided):
    unsupported_keys = ("maxpool_zero_nonmax",)

    size: int = key(lambda keys: keys["stride"], "side of the window", 1)
    padding: int = key(lambda keys: keys["size"] - 1, "padding of both sides together", 0)
    maxpool_depth: bool = key(False, "pool across channels instead")
    out_channels: int = key(1, "channels left by maxpool_depth", 1)

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        if self.maxpool_depth:
            return inputs[0]._replace(channels=self.out_channels)
        return Shape(inputs[0].channels, *self.slide(inputs[0], self.size, self.padding))

    def check(self, earlier: Sequence[Layer]) -> None:
        if self.padding > 2 * (self.size - 1):
            cause = f"padding={self.padding} leaves windows of size {self.size} with no input"
            raise DarknetError(cause, self.place_of("padding"))
        if self.maxpool_depth and (self.previous_channels % self.out_channels or self.antialiasing):
            raise DarknetError(
                f"maxpool_depth needs out_channels to divide the {self.previous_channels} input "
                "channels, and no antialiasing",
                self.place_of("out_channels"),
            )


@dataclass(frozen=True, kw_only=True)
class Avgpool(Layer):
    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return Shape(inputs[0].channels, 1, 1)


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    stride: int = key(2, "enlargement; a negative one sums blocks of that side instead")
    scale: float = key(1.0, "factor on the values")

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        channels, height, width = inputs[0]
        if self.stride < 0:
            return Shape(channels, height // -self.stride, width // -self.stride)
        return Shape(channels, height * self.stride, width * self.stride)


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    inert_keys = ("stream", "wait_stream")

    layers: tuple[LayerIndex, ...] = key(REQUIRED, "the layers to concatenate")
    groups: int = key(1, "cut each of them into this many blocks of channels", 1)
    group_id: int = key(0, "and take this block", 0)

    @property
    def sources(self) -> tuple[int, ...]:
        return self.layers

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        for shape in inputs:
            if shape.channels % self.groups:
                cause = f"groups={self.groups} does not divide {shape.channels} channels"
                raise DarknetError(cause, self.place_of("groups"))
        return inputs[0]._replace(channels=sum(shape.channels for shape in inputs) // self.groups)

    def check(self, earlier: Sequence[Layer]) -> None:
        if self.group_id >= self.groups:
            cause = f"group_id={self.group_id} must be less than groups={self.groups}"
            raise DarknetError(cause, self.place_of("group_id"))


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    from_: tuple[LayerIndex, ...] = key(REQUIRED, "the layers to add to the previous one")
    activation: Activation = key("linear", "applied to the sum")
    weights_type: Literal["none", "per_feature", "per_layer", "per_channel"] = key(
        "none", "learn a weight for each term, or for each of its channels"
    )
    weights_normalization: Literal["none", "relu", "avg_relu", "softmax"] = key(
        "none", "how the weights are made to sum to 1"
    )

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.index - 1, *self.from_)

    @property
    def arrays(self) -> ArrayShapes:
        if self.weights_type == "none":
            return {}
        per_term = self.previous_channels if self.weights_type == "per_channel" else 1
        return {"weights": (len(self.sources), per_term)}

    def check(self, earlier: Sequence[Layer]) -> None:
        if self.weights_type != "none" and self.weights_normalization == "none":
            cause = "weights_type needs weights_normalization=relu or softmax"
            raise DarknetError(cause, self.place_of("weights_type"))


@dataclass(frozen=True, kw_only=True)
class Product(Layer):
    """A layer that multiplies an earlier one by the previous one."""

    from_: LayerIndex = key(REQUIRED, "the layer to multiply by the previous one")
    activation: Activation = key("linear", "applied to the product")

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.index - 1, self.from_)

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return inputs[1]


@dataclass(frozen=True, kw_only=True)
class Sam(Product):
    def accepts(self, inputs: Sequence[Shape]) -> bool:
        return inputs[0] == inputs[1]


@dataclass(frozen=True, kw_only=True)
class ScaleChannels(Product):
    scale_wh: bool = key(False, "one factor per position instead of one per channel")

    def accepts(self, inputs: Sequence[Shape]) -> bool:
        factor, (channels, height, width) = inputs
        return factor == (Shape(1, height, width) if self.scale_wh else Shape(channels, 1, 1))


@dataclass(frozen=True, kw_only=True)
class Dropout(Layer):
    inert_keys = ("dropblock_size_abs", "dropblock_size_rel")
    untrainable_keys = ("dropblock",)

    probability: float = key(0.2, "share of values zeroed in training", 0, 1)


@dataclass(frozen=True, kw_only=True)
class Activate(Layer):
    activation: Activation = key("linear", "applied to the previous layer")
