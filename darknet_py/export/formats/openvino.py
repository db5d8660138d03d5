"""OpenVINO's own format: the graph as .xml, and its weights as .bin."""

from pathlib import Path
from tempfile import TemporaryDirectory

from darknet_py.cfg.plan import Plan
from darknet_py.errors import first_line
from darknet_py.export.formats.format import Converted, Format
from darknet_py.files.outputs import MARK, Kind, starting_with
from darknet_py.graph.interface import Interface
from darknet_py.infer.backends.openvino import openvino_session
from darknet_py.infer.backends.telemetry import import_openvino

_XML = Kind(
    "an OpenVINO model",
    rb"<\?xml[^>]*>\s*<net\s",
    starting_with(rb'[^>]*>\s*<net name="' + MARK.encode()),
)


def _convert(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    openvino = import_openvino()
    # The metadata becomes its rt_info, under "framework".
    converted = openvino.Core().read_model(model)
    converted.set_friendly_name(MARK)
    with TemporaryDirectory() as folder:
        xml = Path(folder, "model.xml")
        try:
            openvino.save_model(converted, xml, compress_to_fp16=half)
        except RuntimeError as error:
            xml.write_bytes(model)  # OpenVINO drops the system's reason, which this brings back
            raise OSError(f"OpenVINO failed with {first_line(error)}") from error
        files = [xml.read_bytes(), xml.with_suffix(".bin").read_bytes()]
    return Converted(files, openvino_session(files[0], weights=files[1]))


FORMAT = Format("OpenVINO", _XML, {".bin": None}, "openvino", _convert)
