"""ncnn's format: the layers as .param, their weights as .bin, and our metadata as .json."""

import json

import numpy as np

from darknet_py.cfg.plan import Plan
from darknet_py.export.formats.format import Converted, Format
from darknet_py.export.formats.ncnn.nodes import read_nodes
from darknet_py.export.formats.ncnn.translation import translate
from darknet_py.graph.interface import Interface
from darknet_py.infer.exported_files import ncnn_session
from darknet_py.system.outputs import JSON, MARK, Kind, starting_with

_PARAM = Kind("an ncnn model", rb"7767517\s", starting_with(rb".*" + MARK.encode()))
_METADATA = JSON._replace(
    is_earlier_output=starting_with(rb'\{\s*"format_version": \d+,\s*"names"')
)


def _convert(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    images = np.zeros((1, *plan.layers[0].previous), np.float32)
    nodes = read_nodes(model, images)
    net, outputs = translate(plan, nodes, half), [x.name for x in nodes if x.kind == "Identity"]
    param, weights = net.param(), net.weights()
    facts = json.dumps(interface.facts(), indent=2).encode()
    return Converted([param, weights, facts], ncnn_session(param, weights, outputs))


FORMAT = Format("ncnn", _PARAM, {".bin": None, ".json": _METADATA}, "ncnn", _convert)
