"""The plan: a cfg with defaults filled, references resolved and shapes known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

from darknet_py.cfg import layers
from darknet_py.cfg.keys import is_set, read_options
from darknet_py.cfg.layer import IMAGE, Layer, Shape, value_count
from darknet_py.cfg.layers import Head, Hierarchical, Recurrent
from darknet_py.cfg.layers.cbam import Cbam
from darknet_py.cfg.layers.frn import Frn
from darknet_py.cfg.layers.hierarchical import require_tree_head_alone
from darknet_py.cfg.layers.xnor import with_binary_outputs
from darknet_py.cfg.net import Net
from darknet_py.cfg.sections import Section, apply_override, parse_sections, rewritten
from darknet_py.cfg.sizes import require_size
from darknet_py.errors import (
    DarknetError,
    excerpt,
    raise_or_collect,
    recoverable,
    suggestion,
    without_warnings,
)
from darknet_py.files.io import StrPath, file_errors, read_lines
from darknet_py.files.paths import names_checkpoint, or_bundled

MAX_LAYERS = 10_000
MAX_PARAMETERS = 2 * 10**9
MAX_VALUES = 4 * 10**9  # in all layers' outputs together, for one image

LAYER_KINDS: dict[str, type[Layer]] = {
    "convolutional": layers.Convolutional,
    "connected": layers.Connected,
    "local": layers.Local,
    "batchnorm": layers.Batchnorm,
    "frn": Frn,
    "cbam": Cbam,
    "implicit": layers.Implicit,
    "maxpool": layers.Maxpool,
    "local_avgpool": layers.LocalAvgpool,
    "avgpool": layers.Avgpool,
    "upsample": layers.Upsample,
    "reorg": layers.Reorg,
    "reorg3d": layers.Reorg3d,
    "crop": layers.Crop,
    "route": layers.Route,
    "shortcut": layers.Shortcut,
    "sam": layers.Sam,
    "scale_channels": layers.ScaleChannels,
    "dropout": layers.Dropout,
    "activation": layers.Activate,
    "empty": layers.Empty,
    "normalization": layers.Normalization,
    "softmax": layers.Softmax,
    "cost": layers.Cost,
    "yolo": layers.Yolo,
    "gaussian_yolo": layers.GaussianYolo,
    "region": layers.Region,
    "detection": layers.Detection,
    "contrastive": layers.Contrastive,
    "crnn": layers.Crnn,
    "conv_lstm": layers.ConvLstm,
}
# A key that makes its section another kind of layer.
_VARIANTS: dict[str, tuple[str, type[Layer]]] = {
    "convolutional": ("xnor", layers.XnorConvolutional),
    "region": ("tree", layers.TreeRegion),
    "softmax": ("tree", layers.TreeSoftmax),
}
UNSUPPORTED_SECTIONS = {
    **dict.fromkeys(("rnn", "gru", "lstm"), "the recurrent layers of text models are"),
    "history": "stacking past frames is",
}


@dataclass(frozen=True)
class Plan:
    """A checked cfg. The network, the weights' layout and the ONNX graph are built from it."""

    path: Path = field(compare=False)
    net: Net
    layers: tuple[Layer, ...]
    shapes: tuple[Shape, ...]  # each layer's output, at the cfg's own size
    lines: tuple[str, ...] = field(compare=False, repr=False)
    overrides: tuple[str, ...] = field(compare=False)

    @property
    def name(self) -> str:
        """What its checkpoints' names start with. Darknet cuts the file name at its first dot."""
        return self.path.name.split(".")[0]

    @property
    def heads(self) -> list[Head]:
        return [layer for layer in self.layers if isinstance(layer, Head)]

    @property
    def classes(self) -> int:
        """The number of classes: that of a detector's heads, or of a classifier's outputs."""
        return self.heads[-1].classes if self.heads else prod(self.shapes[-1])

    @property
    def raw_outputs(self) -> list[int]:
        """The layers that feed the heads, or the last layer if there is no head."""
        return [head.index - 1 for head in self.heads] or [len(self.layers) - 1]

    @property
    def slot_counts(self) -> list[int]:
        """How many boxes each head predicts."""
        return [head.slot_count for head in self.heads]

    @property
    def recurrent_layers(self) -> list[Recurrent]:
        """The layers whose state follows a video's frames."""
        return [layer for layer in self.layers if isinstance(layer, Recurrent)]

    @property
    def tree_layer(self) -> Hierarchical | None:
        """The layer that arranges the classes in a tree, if there is one."""
        return next((x for x in reversed(self.layers) if isinstance(x, Hierarchical)), None)

    @property
    def flops(self) -> int:
        """Of one image's forward pass, counted as Darknet counts them."""
        return sum(layer.flops for layer in self.layers)

    @property
    def frozen_count(self) -> int:
        """How many leading layers `stopbackward=1` freezes, batch-norm statistics included."""
        return max((layer.index for layer in self.layers if layer.stopbackward == 1), default=0)

    def at_size(self, width: int, height: int) -> "Plan":
        """The same network for another input. Raises if it cannot take that."""
        if (width, height) == (self.net.width, self.net.height):
            return self
        net = replace(self.net, width=width, height=height)
        require_size(net, self.layers)
        shapes, resized = {IMAGE: Shape(net.channels, height, width)}, []
        for layer in self.layers:
            resized.append(replace(layer, previous=shapes[layer.index - 1]))
            shapes[layer.index] = layer.output_shape([shapes[source] for source in layer.sources])
        return replace(self, net=net, layers=tuple(resized), shapes=tuple(shapes.values())[1:])

    def with_overrides(self, overrides: Sequence[str]) -> "Plan":
        """This cfg, read again with more overrides of the form `SECTION.KEY=VALUE`."""
        if not overrides:
            return self
        return parse_plan(self.lines, self.path, (*self.overrides, *overrides))

    def with_keys(self, overrides: Iterable[str]) -> "Plan":
        """As `with_overrides`, for keys that the user has not given: there are no warnings."""
        with without_warnings():  # they were given at the first reading
            return parse_plan(self.lines, self.path, (*self.overrides, *overrides))

    def text(self) -> str:
        """The cfg with its overrides written in, and all else as it was."""
        return rewritten(self.lines, [options.section for options in (self.net, *self.layers)])

    def require_detector(self) -> None:
        """Raise unless this network takes images and its heads can be decoded."""
        if not self.heads:
            cause = "there is no [yolo], [region] or other head, so this is not a detector"
            raise DarknetError(f"{cause}; for a classifier use the classifier commands", self.path)
        self._require_image_input()
        self._require_tree()
        for head in self.heads:
            with recoverable():
                head.check_anchors()

    def require_classifier(self) -> None:
        if self.heads:
            cause = "this is a detector's head; use the detector commands"
            raise DarknetError(cause, self.heads[0].section.place)
        self._require_image_input()
        self._require_tree()

    def _require_tree(self) -> None:
        if layer := self.tree_layer:
            layer.hierarchy.require()

    def _require_image_input(self) -> None:
        if self.net.channels not in (1, 3):
            cause = f"images have 1 or 3 channels, not {self.net.channels}"
            raise DarknetError(cause, self.net.place_of("channels"))


def load_plan(path: StrPath, overrides: Iterable[str] = ()) -> Plan:
    """Read a cfg file. Each override is `SECTION.KEY=VALUE`."""
    if names_checkpoint(path):
        cause = "this is a PyTorch checkpoint, where the cfg belongs; darknet-py import makes one"
        raise DarknetError(cause, path)
    with file_errors("read it", path):
        path = or_bundled(path)
    return parse_plan(read_lines(path, expected="the cfg"), path, overrides)


def parse_plan(lines: Iterable[str], path: Path, overrides: Iterable[str] = ()) -> Plan:
    """`load_plan` for lines in memory. `path` is only for messages and names."""
    lines, overrides = tuple(lines), tuple(overrides)
    sections = parse_sections(lines, path)
    if not sections or sections[0].name != "net":
        raise DarknetError("a cfg starts with [net]", sections[0].place if sections else path)
    if not 1 < len(sections) <= MAX_LAYERS + 1:
        raise DarknetError(f"a cfg needs 1 to {MAX_LAYERS} layers, not {len(sections) - 1}", path)
    for override in overrides:
        apply_override(sections, override)

    kinds = [_kind(section) for section in sections[1:]]
    if "inputs" in sections[0].entries and "width" not in sections[0].entries:
        cause = "text models, which have inputs in place of width and height, are not supported"
        raise DarknetError(cause, sections[0].place_of("inputs"))
    net = read_options(Net, sections[0])
    built: list[Layer] = []
    shapes = {IMAGE: Shape(net.channels, net.height, net.width)}
    parameters = values = 0
    for index, (kind, section) in enumerate(zip(kinds, sections[1:], strict=True)):
        layer = read_options(kind, section, index=index, previous=shapes[index - 1])
        with recoverable():
            layer.check(built)
        if getattr(layer, "activation", "") == "prelu" and section.name != "convolutional":
            raise_or_collect("only [convolutional] can have prelu", layer.place_of("activation"))
        built.append(layer)
        if (parameters := parameters + value_count(layer.arrays)) > MAX_PARAMETERS:
            raise DarknetError(f"past the limit of {MAX_PARAMETERS:,} parameters", section.place)
        shapes[index] = layer.output_shape([shapes[source] for source in layer.sources])
        if (values := values + prod(shapes[index])) > MAX_VALUES:
            cause = f"past the limit of {MAX_VALUES:,} values for one image; lower width and height"
            raise DarknetError(cause, section.place)
    with recoverable():
        require_size(net, built)
    require_tree_head_alone([layer for layer in built if isinstance(layer, Head)])
    built = with_binary_outputs(built)
    return Plan(path, net, tuple(built), tuple(shapes.values())[1:], lines, overrides)


def _kind(section: Section) -> type[Layer]:
    name = section.name
    if name in _VARIANTS and is_set(section, _VARIANTS[name][0]):
        return _VARIANTS[name][1]
    if name in LAYER_KINDS:
        return LAYER_KINDS[name]
    if name == "net":
        raise DarknetError("a cfg has only one [net]", section.place)
    if name in UNSUPPORTED_SECTIONS:
        raise DarknetError(f"[{name}]: {UNSUPPORTED_SECTIONS[name]} not supported", section.place)
    hint = suggestion(name, [*LAYER_KINDS, *UNSUPPORTED_SECTIONS], "[{}]")
    raise DarknetError(f"unknown section {excerpt(f'[{name}]')}{hint}", section.place)
