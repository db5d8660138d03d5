"""ncnn's format: the layers as .param, their weights as .bin, and our metadata as .json."""

import json

import numpy as np

from darknet_py.cfg.plan import Plan
from darknet_py.export.formats.format import Converted, Format
from darknet_py.export.formats.ncnn.nodes import read_nodes
from darknet_py.export.formats.ncnn.translation import translate
from darknet_py.files.outputs import JSON, MARK, Kind, starting_with
from darknet_py.graph.interface import Interface
from darknet_py.infer.exported_files import NcnnSession

_PARAM = Kind("an ncnn model", rb"7767517\s", starting_with(rb".*" + MARK.encode()))
_METADATA = JSON._replace(
    is_earlier_output=starting_with(rb'\{\s*"format_version": \d+,\s*"names"')
)


def _convert(plan: Plan, interface: Interface, model: bytes, half: bool) -> Converted:
    images = np.zeros((1, *plan.layers[0].previous), np.float32)
    net = translate(plan, read_nodes(model, images), half)
    param, weights = net.param(), net.weights()
    facts = json.dumps(interface.facts(), indent=2).encode()
    return Converted([param, weights, facts], NcnnSession(param, weights))


FORMAT = Format("ncnn", _PARAM, {".bin": None, ".json": _METADATA}, "ncnn", _convert)
