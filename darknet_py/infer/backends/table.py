"""The one table of back ends. The flags, the docs and the automatic choice all follow from it."""

from importlib.util import find_spec
from typing import NamedTuple


class Backend(NamedTuple):
    """A library that can run a trained network, and what it runs on."""

    package: str  # as it is imported, and as pip installs it
    devices: tuple[str, ...]  # kinds of device, as torch names them
    precisions: tuple[str, ...]

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None


# Each names a file in this folder, which is imported on use, and whose `build` makes an engine.
# `auto` takes the first that is installed and runs the device and the precision.
BACKENDS = {
    "openvino": Backend("openvino", ("cpu",), ("fp32", "bf16", "int8")),
    "onnxruntime": Backend("onnxruntime", ("cpu",), ("fp32", "int8")),
    "torch": Backend("torch", ("cpu", "cuda", "mps"), ("fp32", "bf16", "fp16")),
}
PRECISIONS = tuple(dict.fromkeys(x for backend in BACKENDS.values() for x in backend.precisions))
