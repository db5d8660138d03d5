"""ONNX, which is the graph as it stands."""

from darknet_py.cfg.plan import Plan
from darknet_py.export.formats.format import Converted, Format
from darknet_py.files.outputs import ONNX
from darknet_py.graph.interface import Interface
from darknet_py.infer.exported_files import session_factory


def _convert(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    return Converted([model], session_factory()(model))


FORMAT = Format("ONNX", ONNX, {}, None, _convert)
