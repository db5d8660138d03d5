"""The plan: a cfg with defaults filled, references resolved and shapes known."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from darknet_py.cfg import layers
from darknet_py.cfg.keys import read_options
from darknet_py.cfg.layer import IMAGE, Layer, Shape, value_count
from darknet_py.cfg.net import Net
from darknet_py.cfg.sections import Section, apply_override, parse_sections
from darknet_py.cfg.sizes import require_size
from darknet_py.cfg.yolo import Yolo
from darknet_py.errors import DarknetError, excerpt, suggestion
from darknet_py.files import StrPath, explained, or_bundled, read_lines

MAX_CFG_BYTES = 4 * 2**20
MAX_LAYERS = 10_000
MAX_PARAMETERS = 2 * 10**9

LAYER_KINDS: dict[str, type[Layer]] = {
    "convolutional": layers.Convolutional,
    "maxpool": layers.Maxpool,
    "avgpool": layers.Avgpool,
    "upsample": layers.Upsample,
    "route": layers.Route,
    "shortcut": layers.Shortcut,
    "sam": layers.Sam,
    "scale_channels": layers.ScaleChannels,
    "dropout": layers.Dropout,
    "activation": layers.Activate,
    "yolo": Yolo,
}
_UNSUPPORTED_SECTIONS = (
    "batchnorm", "connected", "contrastive", "conv_lstm", "cost", "crnn", "crop", "detection",
    "empty", "gaussian_yolo", "gru", "history", "implicit", "local", "local_avgpool", "lstm",
    "normalization", "region", "reorg", "reorg3d", "rnn", "softmax",
)  # fmt: skip


@dataclass(frozen=True)
class Plan:
    path: Path = field(compare=False)
    net: Net
    layers: tuple[Layer, ...]
    shapes: tuple[Shape, ...]  # of each layer's output at the cfg's own size

    @property
    def name(self) -> str:
        """The stem of checkpoint names. Darknet cuts the file name at its first dot."""
        return self.path.name.split(".")[0]

    @property
    def heads(self) -> list[Yolo]:
        return [layer for layer in self.layers if isinstance(layer, Yolo)]

    @property
    def classes(self) -> int:
        return self.heads[-1].classes

    def require_detector(self) -> None:
        """Raise unless this network takes images and its heads can be decoded."""
        if not self.heads:
            raise DarknetError("there is no [yolo] section, so this is not a detector", self.path)
        if self.net.channels not in (1, 3):
            cause = f"images have 1 or 3 channels, not {self.net.channels}"
            raise DarknetError(cause, self.net.place_of("channels"))
        for head in self.heads:
            head.check_anchors()


def load_plan(path: StrPath, overrides: Iterable[str] = ()) -> Plan:
    """Read a cfg file. Each override is `SECTION.KEY=VALUE`."""
    with explained("read it", path):
        path = or_bundled(path)
        if path.stat().st_size > MAX_CFG_BYTES:
            raise DarknetError(f"over {MAX_CFG_BYTES >> 20} MB, so this is not a cfg", path)
    return parse_plan(read_lines(path), path, overrides)


def parse_plan(lines: Iterable[str], path: Path, overrides: Iterable[str] = ()) -> Plan:
    sections = parse_sections(lines, path)
    if not sections or sections[0].name != "net":
        raise DarknetError("a cfg starts with [net]", sections[0].place if sections else path)
    if not 1 < len(sections) <= MAX_LAYERS + 1:
        raise DarknetError(f"a cfg needs 1 to {MAX_LAYERS} layers, not {len(sections) - 1}", path)
    for override in overrides:
        apply_override(sections, override)

    kinds = [_kind(section) for section in sections[1:]]
    net = read_options(Net, sections[0])
    built: list[Layer] = []
    shapes = {IMAGE: Shape(net.channels, net.height, net.width)}
    parameters = 0
    for index, (kind, section) in enumerate(zip(kinds, sections[1:], strict=True)):
        channels = shapes[index - 1].channels
        layer = read_options(kind, section, index=index, previous_channels=channels)
        layer.check(built)
        built.append(layer)
        if (parameters := parameters + value_count(layer.arrays)) > MAX_PARAMETERS:
            raise DarknetError(f"past the limit of {MAX_PARAMETERS:,} parameters", section.place)
        shapes[index] = layer.output_shape([shapes[source] for source in layer.sources])
    require_size(net, built)
    return Plan(path, net, tuple(built), tuple(shapes.values())[1:])


def _kind(section: Section) -> type[Layer]:
    name = section.name
    if name in LAYER_KINDS:
        return LAYER_KINDS[name]
    if name == "net":
        raise DarknetError("a cfg has only one [net]", section.place)
    if name in _UNSUPPORTED_SECTIONS:
        raise DarknetError(f"[{name}] layers are not supported", section.place)
    hint = suggestion(name, [*LAYER_KINDS, *_UNSUPPORTED_SECTIONS], "[{}]")
    raise DarknetError(f"unknown section {excerpt(f'[{name}]')}{hint}", section.place)
