"""int8 files: which operators their runtimes make of them, and whether those agree."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import Detector, Network
from darknet_py.cfg.data_file import class_numbers
from darknet_py.cfg.plan import load_plan
from darknet_py.export.saving import Export, export_model
from darknet_py.graph.builder import Graph
from darknet_py.graph.int8 import INT8_ACTIVATIONS
from darknet_py.infer.backends import onnxruntime
from darknet_py.infer.backends.openvino import openvino_session
from darknet_py.infer.backends.telemetry import import_onnxruntime, import_openvino
from darknet_py.infer.exported_files import session_factory
from darknet_py.weights.format import read_weights
from tests.export.test_formats import EXPORT, INT8, run_file
from tests.support import ROOT, edit, needs_onnxruntime, write_photograph

TINY = ROOT / "cfg/yolov4-tiny.cfg"


def export(cfg, weights="start.weights", output="net.onnx", keys=(), **options):
    plan = load_plan(cfg, keys)
    settings = Export("int8", calibration=Path("train.txt"), **options)
    export_model(plan, read_weights(weights, plan), class_numbers(plan), Path(output), settings)
    return Path(output).read_bytes()


def export_tiny(weights, output="net.onnx"):
    Path("train.txt").write_text(str(write_photograph("photograph.png")))
    return export(TINY, weights, output, ["net.width=160", "net.height=160"])


def optimised_operators(model, as_on_arm=False):
    """How often each operator occurs in the graph that ONNX Runtime really runs."""
    import onnx

    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    options.add_session_config_entry("session.qdqisint8allowed", str(int(as_on_arm)))
    runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load("optimised.onnx").graph.node)


def assert_only_integers(operators):
    """The image is quantised, and nothing leaves the integers before the heads' products."""
    assert operators["QLinearConv"] and operators["MatMulIntegerToFloat"]
    assert (operators["QuantizeLinear"], operators["DequantizeLinear"]) == (1, 0)
    assert not operators.keys() & {"Conv", "FusedConv", "MatMul"}


@needs_onnxruntime
@pytest.mark.parametrize("as_on_arm", [False, True])
def test_onnx_runtime_runs_yolov4_tiny_on_integers_from_end_to_end(tiny_weights, as_on_arm):
    operators = optimised_operators(export_tiny(tiny_weights), as_on_arm)
    assert_only_integers(operators)
    assert (operators["QLinearConv"], operators["Transpose"]) == (19, 1)


@needs_onnxruntime
@pytest.mark.parametrize("activation", ["leaky", "swish", "relu", "relu6"])
def test_the_onnxruntime_back_end_runs_on_integers_too(project, monkeypatch, activation):
    for other in ("mish", "logistic"):
        edit("net.cfg", other, activation)
    models, session = [], onnxruntime.onnxruntime_session
    monkeypatch.setattr(
        onnxruntime,
        "onnxruntime_session",
        lambda x, **named: models.append(x) or session(x, **named),
    )
    int8 = {"backend": "onnxruntime", "precision": "int8", "calibrate": "train.txt"}
    found = [Detector("net.cfg", "start.weights", **x)("image.png", conf=0.01) for x in ({}, int8)]
    assert 0 < abs(found[0].confidence.max() - found[1].confidence.max()) < 0.05
    assert_only_integers(optimised_operators(models[-1]))


@needs_onnxruntime
def test_beside_mish_the_convolutions_are_integer_and_there_is_no_softplus(project):
    operators = optimised_operators(export("net.cfg"))
    assert operators["QLinearConv"] and not operators.keys() & {"Conv", "FusedConv", "Softplus"}


def test_the_faster_mish_is_the_same_function():
    graph, x = Graph(), np.linspace(-7, 200, 999, dtype="f4")
    graph.output("y", INT8_ACTIVATIONS["mish"](graph.input("x", "f4", x.shape)), x.shape)
    [y] = session_factory()(graph.serialised())(x)
    np.testing.assert_allclose(y, x * np.tanh(np.logaddexp(0, x)), rtol=1e-5, atol=1e-6)


@needs_onnxruntime
def test_thin_depthwise_layers_stay_in_floats_and_a_dead_filter_keeps_its_bias(project):
    conv = "[convolutional] activation=leaky size=3 pad=1 filters={} groups={} "
    words = "[net] width=32 height=32 channels=3 "
    words += "".join(conv.format(*x) for x in [(8, 1), (8, 8), (8, 1), (48, 1), (48, 48)])
    words += "[convolutional] filters=6 activation=linear [yolo] classes=1 anchors=9,9"
    Path("thin.cfg").write_text("\n".join(words.split()))
    network = Network.from_cfg("thin.cfg")
    tensors = network.layers[3].stored_tensors()
    tensors["kernel"].data[:24], tensors["bias"].data[:24] = 0, 3
    network.save_weights("thin.weights")
    operators = optimised_operators(export("thin.cfg", "thin.weights"))  # which passes the check
    assert (operators["Conv"] + operators["FusedConv"], operators["QLinearConv"]) == (3, 2)


@pytest.mark.parametrize("output", ["net.onnx", "net.xml"])
def test_openvino_runs_integer_convolutions_whose_pairs_of_products_fit_16_bits(
    tiny_weights, output
):
    export_tiny(tiny_weights, output)
    core = import_openvino().Core()
    model = core.read_model(output)
    constants = [x.data for x in model.get_ops() if x.get_type_name() == "Constant"]
    assert 2 * 255 * max(abs(x.astype(int)).max() for x in constants if x.dtype == "i1") < 2**15
    if "INT8" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip("OpenVINO has no int8 on this CPU")
    facts = [x.rt_info for x in core.compile_model(model, "CPU").get_runtime_model().get_ops()]
    kinds = [x["runtimePrecision"].astype(str) for x in facts if x["layerType"] == "Convolution"]
    assert len(kinds) >= 19 and set(kinds) <= {"u8", "i8"}


@pytest.mark.parametrize(
    ("activation", "tensorrt"), [("mish", True), *((x, False) for x in ("mish", "leaky", "swish"))]
)
def test_other_runtimes_agree(project, activation, tensorrt):
    edit("net.cfg", "mish", activation)
    export("net.cfg", tensorrt=tensorrt)
    scores = run_file("net.onnx")[1]
    assert np.abs(run_file("net.onnx", openvino_session)[1] - scores).mean() < 1e-3
    net = cv2.dnn.readNetFromONNX("net.onnx")
    net.setInput(cv2.dnn.blobFromImage(cv2.imread("image.png"), 1 / 255, swapRB=True))
    assert np.abs(net.forward("scores") - scores).mean() < 1e-3


def test_int8_keeps_to_tensorrts_rules_on_request(darknet, project):
    """The rules are those of "Explicit Quantization" in TensorRT's manual. It does not run here."""
    import onnx

    darknet(f"{EXPORT} net.onnx {INT8} -tensorrt")
    graph = onnx.load("net.onnx").graph
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    pairs = [node for node in graph.node if node.op_type == "DequantizeLinear"]
    assert pairs
    for node in pairs:
        source, scale, zero = node.input
        assert constants[zero].dtype == np.int8 and not constants[zero].any()
        assert constants[scale].dtype == np.float32 and (constants[scale] > 0).all()
        if source in constants:
            kernel = constants[source]
            assert kernel.dtype == np.int8 and kernel.min() >= -127
            assert constants[scale].shape == kernel.shape[:1]
            assert onnx.helper.get_node_attr_value(node, "axis") == 0
        else:
            assert makers[source].op_type == "QuantizeLinear"
            assert makers[source].input[1:] == [scale, zero] and constants[scale].shape == ()
    dequantised = {node.output[0] for node in pairs}
    in_int8 = [x for x in graph.node if x.op_type == "Conv" and x.input[1] in dequantised]
    assert in_int8
    for node in in_int8:
        assert node.input[0] in dequantised
        assert constants[node.input[2]].dtype == np.float32
