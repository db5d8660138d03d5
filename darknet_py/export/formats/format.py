"""How an export format describes itself."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.files.outputs import Kind
from darknet_py.graph.interface import Interface
from darknet_py.infer.backends.engine import Session


class Converted(NamedTuple):
    """A model in one format, not yet saved."""

    files: list[bytes]  # the content of the main file, then that of each companion
    session: Session  # runs that content in the format's own runtime


class Format(NamedTuple):
    """A kind of model file, and how to make one."""

    name: str
    kind: Kind  # of the main file
    # The files that go with it, by suffix. Bare weights have no kind that their bytes would show.
    companions: Mapping[str, Kind | None]
    package: str | None  # the runtime that checks it, as it is imported and as pip installs it
    # Takes a serialised ONNX model, and whether to store its fp32 weights as fp16.
    convert: Callable[[Plan, Interface, bytes, bool], Converted]
