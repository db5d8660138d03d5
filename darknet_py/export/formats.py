"""The file formats that `export` writes. Each is made from the ONNX graph."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.errors import first_line
from darknet_py.export.ncnn.nodes import read_nodes
from darknet_py.export.ncnn.translation import translate
from darknet_py.files import outputs
from darknet_py.files.outputs import JSON, MARK, Kind, starting_with
from darknet_py.graph.interface import Interface
from darknet_py.infer.backends.engine import Session
from darknet_py.infer.backends.openvino import openvino_session
from darknet_py.infer.backends.telemetry import import_openvino
from darknet_py.infer.exported_files import NcnnSession, session_factory

# The contents of the main file and of each companion, and those loaded in the format's own runtime.
Converted = tuple[list[bytes], Session]

_XML = Kind(
    "an OpenVINO model",
    rb"<\?xml[^>]*>\s*<net\s",
    starting_with(rb'[^>]*>\s*<net name="' + MARK.encode()),
)
_PARAM = Kind("an ncnn model", rb"7767517\s", starting_with(rb".*" + MARK.encode()))
_METADATA = JSON._replace(
    is_earlier_output=starting_with(rb'\{\s*"format_version": \d+,\s*"names"')
)


class ExportFormat(NamedTuple):
    """A kind of model file, and how to make one."""

    name: str
    kind: Kind  # of the main file
    # The files that go with it, by suffix. Bare weights have no kind that their bytes would show.
    companions: Mapping[str, Kind | None]
    package: str | None  # the runtime that checks it, as it is imported and as pip installs it
    # Takes a serialised ONNX model, and whether to store its fp32 weights as fp16.
    convert: Callable[[Plan, Interface, bytes, bool], Converted]


def _to_onnx(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    return [model], session_factory()(model)


def _to_openvino(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    openvino = import_openvino()
    # The metadata becomes its rt_info, under "framework".
    converted = openvino.Core().read_model(model)
    converted.set_friendly_name(MARK)
    with TemporaryDirectory() as folder:
        xml = Path(folder, "model.xml")
        try:
            openvino.save_model(converted, xml, compress_to_fp16=half)
            # On a full disk its older releases save a part without a word, so only reading fails.
            files = [xml.read_bytes(), xml.with_suffix(".bin").read_bytes()]
            openvino.Core().read_model(*files)
        except RuntimeError as error:
            xml.write_bytes(model)  # OpenVINO drops the system's reason, which this brings back
            raise OSError(f"OpenVINO failed with {first_line(error)}") from error
    return files, openvino_session(files[0], weights=files[1])


def _to_ncnn(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    net = translate(plan, read_nodes(model, plan.layers[0].previous), half)
    param, weights = net.param(), net.weights()
    facts = json.dumps(interface.facts(), indent=2).encode()
    return [param, weights, facts], NcnnSession(param, weights)


ONNX = ExportFormat("ONNX", outputs.ONNX, {}, None, _to_onnx)
OPENVINO = ExportFormat("OpenVINO", _XML, {".bin": None}, "openvino", _to_openvino)
NCNN = ExportFormat("ncnn", _PARAM, {".bin": None, ".json": _METADATA}, "ncnn", _to_ncnn)
FORMATS = {".onnx": ONNX, ".xml": OPENVINO, ".param": NCNN}
