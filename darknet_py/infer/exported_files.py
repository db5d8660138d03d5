"""Reads each format that `export` writes, and loads it into that format's own runtime."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.errors import DarknetError, first_line, is_out_of_memory
from darknet_py.files.documents import load_json
from darknet_py.files.io import MAX_TEXT_BYTES, file_errors, read_bytes
from darknet_py.graph.builder import MOST_BYTES
from darknet_py.graph.interface import Interface, Signature, interface_of, read_interface
from darknet_py.infer.backends import onnxruntime, openvino
from darknet_py.infer.backends.engine import Session
from darknet_py.infer.backends.sessions import SessionFactory, SharedSession
from darknet_py.infer.backends.table import BACKENDS
from darknet_py.infer.backends.telemetry import import_openvino
from darknet_py.infer.runtime import Runtime

_NCNN_START = re.compile(rb"7767517\s.*?\nInput +\S+ +0 1 images((?: +\d=\d+)+)", re.DOTALL)
_NCNN_FAILS = "ncnn cannot load it: a file is damaged, or ncnn needs an upgrade"


@dataclass(frozen=True)
class ExportedFile:
    """An exported model that has been read into memory."""

    paths: list[Path]  # the file that was named, and then those that go with it
    interface: Interface
    content: bytes = field(repr=False)  # of the first
    runtimes: dict[str, SessionFactory] = field(repr=False)  # by the back end that a user may name

    @property
    def path(self) -> Path:
        return self.paths[0]

    def session(self, backend: str) -> SharedSession:
        """Compiles the model for the CPU."""
        if backend not in self.runtimes:
            cause = f"{backend} does not run this format; leave out the back end"
            raise DarknetError(cause, self.path)
        session = SharedSession(lambda: self.content, self.runtimes[backend])
        with _loading(self.path):
            session.prepare()
        return session


def read_exported_file(path: Path) -> ExportedFile:
    """Raises unless `export` wrote it, in this release or an earlier one."""
    readers = {".xml": _read_openvino, ".param": _read_ncnn}
    file = readers.get(path.suffix.lower(), _read_onnx)(path)
    if file.interface.has_tree:
        cause = "its scores do not say which class of the tree to choose; run the cfg and weights"
        raise DarknetError(cause, path)
    return file


def session_factory(backend: str = "auto") -> SessionFactory:
    """For ONNX. `auto` is ONNX Runtime, the format's usual one, wherever that has a build."""
    if backend == "auto" and BACKENDS["onnxruntime"].is_installed:
        backend = "onnxruntime"
    if Runtime("cpu", "int8", backend).chosen_backend() == "openvino":
        return openvino.openvino_session
    return onnxruntime.onnxruntime_session


class NcnnSession:
    """The contents of a .param and a .bin file, loaded. It runs one image at a time."""

    def __init__(self, param: bytes, weights: bytes) -> None:
        import ncnn

        self._net = net = ncnn.Net()
        # Where the CPU can, ncnn computes in fp16, whose rounding would hide a small mistake.
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        net.opt.num_threads = 1  # more would leave a second pool of OpenMP threads beside torch's
        # From memory, ncnn would read past the end of weights that are cut short.
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.bin")
            path.write_bytes(weights)
            if net.load_param_mem(param.decode()) or net.load_model(str(path)):
                raise DarknetError(_NCNN_FAILS)
        self.outputs: list[str] = net.output_names()

    def __call__(self, inputs: Floats) -> list[Floats]:
        import ncnn

        with self._net.create_extractor() as extractor:
            extractor.input("images", ncnn.Mat(inputs[0]).clone())
            failures, tensors = zip(*map(extractor.extract, self.outputs), strict=True)
            if any(failures):
                raise DarknetError(_NCNN_FAILS)
            return [np.array(tensor)[None] for tensor in tensors]


def _read_onnx(path: Path) -> ExportedFile:
    def compiled(backend: str, model: bytes, *, streams: int = 1) -> Session:
        return session_factory(backend)(model, streams=streams)

    content = read_bytes(path, MOST_BYTES)
    runtimes: dict[str, SessionFactory] = {
        name: partial(compiled, name) for name in ("auto", "onnxruntime", "openvino")
    }
    return ExportedFile([path], read_interface(content, path), content, runtimes)


def _read_openvino(path: Path) -> ExportedFile:
    def shape(port: Any) -> tuple[int, ...]:
        return tuple(axis.get_length() if axis.is_static else 0 for axis in port.partial_shape)

    _require_installed("openvino", path)
    content, weights = read_bytes(path, MOST_BYTES), _read_weights(path, rival=".param")
    with _loading(path):
        model = import_openvino().Core().read_model(content, weights)
        metadata = model.get_rt_info("framework").value if model.has_rt_info("framework") else {}
        signature = Signature(
            "OpenVINO model",
            {key: str(value) for key, value in metadata.items()},
            shape(model.inputs[0]),
            {_output_name(port.names): shape(port) for port in model.outputs},
            all(x.element_type.to_dtype() == np.float32 for x in (*model.inputs, *model.outputs)),
        )
    runtime = partial(openvino.openvino_session, weights=weights)
    paths, interface = [path, path.with_suffix(".bin")], interface_of(signature, path)
    return ExportedFile(paths, interface, content, {"auto": runtime, "openvino": runtime})


def _output_name(names: set[str]) -> str:
    """OpenVINO also gives an output the names of the tensors inside that it is a copy of."""
    return min(names, key=lambda name: "/" in name, default="")


def _read_ncnn(path: Path) -> ExportedFile:
    _require_installed("ncnn", path)
    content = read_bytes(path, MAX_TEXT_BYTES)
    if not (start := _NCNN_START.match(content)):
        raise DarknetError("this is not an ncnn model from darknet-py export", path)
    weights, facts = _read_weights(path, rival=".xml"), load_json(path.with_suffix(".json"))
    metadata = {key: json.dumps(facts[key]) for key in facts} if isinstance(facts, dict) else {}
    with file_errors("write a copy of it in the temporary folder", path), _loading(path):
        session = NcnnSession(content, weights)
        # The file states its input's width, height and channels. Only a run shows the outputs'.
        sides = dict(word.split(b"=") for word in start[1].split())
        shape = 1, int(sides[b"2"]), int(sides[b"1"]), int(sides[b"0"])
        shapes = [output.shape for output in session(np.zeros(shape, np.float32))]
    outputs = dict(zip(session.outputs, shapes, strict=True))
    signature = Signature("ncnn model", metadata, shape, outputs)

    def loaded(model: bytes, *, streams: int = 1) -> Session:
        return session

    paths = [path, path.with_suffix(".bin"), path.with_suffix(".json")]
    return ExportedFile(paths, interface_of(signature, path), content, {"auto": loaded})


def _read_weights(path: Path, rival: str) -> bytes:
    """OpenVINO and ncnn both name their weights NAME.bin, and nothing in it says whose it is."""
    weights, other = path.with_suffix(".bin"), path.with_suffix(rival)
    if other.exists():
        cause = f"{weights.name} may hold the weights of {other.name}; remove that model"
        raise DarknetError(f"{cause} if it is out of date, or export under another name", path)
    return read_bytes(weights, MOST_BYTES)


def _require_installed(package: str, path: Path) -> None:
    if not find_spec(package):
        raise DarknetError(f"running it needs {package}: pip install {package}", path)


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except DarknetError as error:
        raise DarknetError(error.cause, path) from error
    except Exception as error:  # each runtime has exception classes of its own
        if is_out_of_memory(error) or isinstance(error, OSError):
            raise
        raise DarknetError(f"cannot load it: {first_line(error)}", path) from error
