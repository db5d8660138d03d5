"""Every kind of layer in ncnn, and in the oldest and the newest opset."""

from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.cfg.data_file import class_numbers
from darknet_py.cfg.plan import load_plan
from darknet_py.errors import DarknetError
from darknet_py.export.formats import NCNN, ONNX
from darknet_py.export.saving import Export, export_model
from darknet_py.graph.builder import IR_VERSIONS, OPSET
from darknet_py.graph.interface import Interface
from darknet_py.graph.lowering import lower
from darknet_py.graph.opsets import AnyOpsetGraph
from darknet_py.weights.format import read_weights
from tests.parity import recorded
from tests.parity.forward import load_recording
from tests.support import PARITY, UNRECORDED_LAYERS, plan_of, recordings

TARGETS = pytest.mark.parametrize(
    ("file_format", "opset"),
    [(NCNN, OPSET), (ONNX, min(IR_VERSIONS)), (ONNX, max(IR_VERSIONS))],
    ids=["ncnn", "oldest", "newest"],
)
NOT_IN_NCNN = ("[local]",)


def layer_outputs(plan, images, file_format, opset):
    """Each layer's (B, C, H, W) output in the format's own runtime, with net.weights."""
    from onnx.checker import check_model

    graph = AnyOpsetGraph(opset=opset)
    source = graph.input("images", np.float32, (1, *images.shape[1:]))
    values = lower(plan, read_weights("net.weights", plan), source, range(len(plan.layers)))
    for number, value in enumerate(values):
        graph.output(f"layer_{number}", value, (1, *plan.shapes[number]))
    model = graph.serialised()
    check_model(model, full_check=True)
    _, session = file_format.convert(plan, Interface.of(plan, []), model, False)
    each = [[output.copy() for output in session(image[None])] for image in images]
    return [np.concatenate(parts) for parts in zip(*each, strict=True)]


@TARGETS
@pytest.mark.parametrize("path", recordings("layers"))
def test_layers_give_what_was_recorded_from_darknet(path, file_format, opset):
    recording = dict(np.load(path))
    recorded.write_weights(recording["recipe"], "net.weights")
    images = recorded.make_input(recording["input_shape"])
    plan = load_plan(path.with_suffix(".cfg")).at_size(images.shape[3], images.shape[2])
    outputs = layer_outputs(plan, images, file_format, opset)
    assert recorded.errors(recording, outputs).max() < 1e-4


@TARGETS
@pytest.mark.parametrize(
    "layers",
    [
        *UNRECORDED_LAYERS,
        "[conv] filters=7 [region] classes=2 softmax=1",
        "[conv] filters=22 [gaussian_yolo] classes=2 num=2 scale_x_y=1.2",
    ],
)
def test_other_layers_agree_with_torch_or_are_refused_by_line(layers, file_format, opset):
    torch.manual_seed(0)
    plan = plan_of(f"[net] width=8 height=8 channels=4 [conv] filters=4 {layers}")
    network, images = Network(plan), torch.rand(2, 4, 8, 8)
    network(images)  # gives batch norm a variance
    network.eval().save_weights("net.weights")
    if file_format is NCNN and layers.startswith(NOT_IN_NCNN):
        with pytest.raises(DarknetError, match=r"net\.cfg:7: ncnn cannot hold this \["):
            layer_outputs(plan, images.numpy(), file_format, opset)
        return
    outputs = layer_outputs(plan, images.numpy(), file_format, opset)
    for got, expected in zip(outputs, network.layer_outputs(images), strict=True):
        np.testing.assert_allclose(got, expected.detach(), rtol=1e-3, atol=1e-4)


@TARGETS
@pytest.mark.parametrize("name", ["xnor", "yolov1_softmax", "tree_region"])
def test_rarer_kinds_pass_the_check_or_are_refused_by_line(name, file_format, opset):
    path = PARITY / f"kinds/{name}.npz"
    _, plan, weights = load_recording(path.with_suffix(".cfg"), path)
    output = Path("net.param" if file_format is NCNN else "net.onnx")
    arguments = plan, weights, class_numbers(plan), output, Export(opset=opset)
    if file_format is NCNN and name != "xnor":
        with pytest.raises(DarknetError, match=r"cfg:\d+: ncnn cannot hold this \["):
            export_model(*arguments)
    else:
        assert export_model(*arguments).error < 1e-4
