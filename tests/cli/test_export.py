import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import Detector, Network
from darknet_py.export import check
from darknet_py.graph import lowering
from darknet_py.infer.backends import calibration
from darknet_py.infer.backends.openvino import openvino_session
from tests.support import SESSIONS, edit, recordings, write_photograph

EXPORT = "export net.cfg start.weights"


def run_file(images, start=openvino_session):
    blob = cv2.dnn.blobFromImages(images, 1 / 255, swapRB=True)
    return start(Path("net.onnx").read_bytes())(blob)


@pytest.mark.parametrize("start", SESSIONS)
@pytest.mark.parametrize("kind", ["default", "greedynms"])
def test_with_nms_any_batch_gives_the_detectors_boxes(darknet, project, kind, start):
    import onnx

    edit("net.cfg", "greedynms", kind)
    darknet(f"{EXPORT} net.onnx -nms -thresh .3")
    onnx.checker.check_model("net.onnx", full_check=True)
    image = cv2.imread("image.png")
    images = [image, 255 - image, image[::-1].copy()]
    rows = run_file(images, start)[0]
    for number, found in enumerate(Detector("net.cfg", "start.weights")(images, conf=0.3)):
        own = rows[rows[:, 0] == number]
        assert own[:, 6].tolist() == found.class_id.tolist() != []
        np.testing.assert_allclose(own[:, 1:5].clip(0, 1) * [96, 64, 96, 64], found.xyxy, atol=0.01)


def test_size_and_names_are_in_the_file(darknet, project):
    import onnx

    Path("net.names").write_text('a"b\n猫\nc', encoding="utf-8")
    darknet(f"{EXPORT} net.onnx -width 128 -height 32 -names net.data -letter_box")
    facts = {entry.key: json.loads(entry.value) for entry in onnx.load("net.onnx").metadata_props}
    assert (facts["names"], facts["resize"]) == (['a"b', "猫", "c"], "letterbox")
    boxes, scores = run_file([np.zeros((32, 128, 3), np.uint8)])
    assert (boxes.shape, scores.shape) == ((1, 240, 4), (1, 240, 3))


@pytest.mark.parametrize("flags", ["fp16", "int8 -calibrate train.txt"])
def test_coarser_precisions_make_smaller_files(darknet, tiny_weights, flags):
    Path("train.txt").write_text(str(write_photograph("photograph.png")))
    line = f"export cfg/yolov4-tiny.cfg {tiny_weights} net.onnx -width 160 -height 160"
    darknet(f"{line} -precision {flags}")
    assert Path("net.onnx").stat().st_size < 0.51 * tiny_weights.stat().st_size


@pytest.mark.parametrize("path", recordings("heads"))
def test_every_kind_of_head_passes_the_check(darknet, path):
    Network.from_cfg(path.with_suffix(".cfg")).save_weights("net.weights")
    result = darknet("export -nms -thresh .1", path.with_suffix(".cfg"), "net.weights", "net.onnx")
    assert result.err == ""


def test_a_wrong_graph_is_not_saved(darknet, project, monkeypatch):
    monkeypatch.setitem(lowering.ACTIVATIONS, "mish", lowering.ACTIVATIONS["relu"])
    assert "differs from the network" in darknet(f"{EXPORT} net.onnx", status=1).err
    assert not Path("net.onnx").exists()


def test_only_an_earlier_export_is_replaced(darknet, project):
    assert "an input of" in darknet(f"{EXPORT} start.weights", status=1).err
    Path("net.onnx").write_text("notes")
    assert "not an ONNX model" in darknet(f"{EXPORT} net.onnx -overwrite", status=1).err
    theirs = b"\x08\x08\x12\x07pytorch"
    Path("net.onnx").write_bytes(theirs)
    assert "-overwrite" in darknet(f"{EXPORT} net.onnx", status=1).err
    assert Path("net.onnx").read_bytes() == theirs
    darknet(f"{EXPORT} net.onnx -overwrite")
    darknet(f"{EXPORT} net.onnx")
    assert b"darknet-py" in Path("net.onnx").read_bytes()[:20]


def test_a_trial_run_of_eight_iterations_is_exported_quietly(darknet, project):
    darknet("detector train net.data net.cfg -set net.max_batches=8 -set net.subdivisions=1")
    result = darknet("export net.cfg backup/net_final.weights net.onnx -nms")
    assert result.err == ""
    boxes = run_file([cv2.imread("image.png")])[1]
    assert np.isinf(boxes).any()


@pytest.mark.parametrize(
    ("precision", "scale"), [("fp32", 1e6), ("fp16", 1), ("int8 -calibrate train.txt", 1e6)]
)
def test_weights_that_overflow_are_named_as_the_cause(darknet, project, precision, scale):
    network = Network.from_cfg("net.cfg", "start.weights")
    for tensors in (module.stored_tensors() for module in network.layers):
        if "variance" in tensors:
            tensors["variance"].zero_()
            tensors["scale"].data.fill_(scale)
    network.save_weights("early.weights")
    result = darknet(f"export net.cfg early.weights net.onnx -precision {precision}", status=1)
    [line] = result.err.splitlines()
    assert "early.weights: these weights make the network overflow" in line
    assert not Path("net.onnx").exists()


def test_if_only_one_head_overflows_the_file_is_saved_with_a_warning(darknet, project):
    network = Network.from_cfg("net.cfg", "start.weights")
    last_hidden = network.layers[network.plan.heads[-1].index - 2].stored_tensors()
    last_hidden["scale"].data.fill_(3e38)
    last_hidden["variance"].fill_(1e-3)
    network.save_weights("early.weights")
    [line] = darknet("export net.cfg early.weights net.onnx").err.splitlines()
    assert line.startswith("warning: early.weights: these weights make the network overflow")
    is_finite = np.isfinite(run_file([cv2.imread("image.png")])[1])
    assert is_finite.any() and not is_finite.all()


@pytest.mark.parametrize("flag", ["", "-letter_box"])
def test_int8_is_calibrated_on_images_resized_as_the_flag_says(darknet, project, monkeypatch, flag):
    cv2.imwrite("image.png", np.zeros((64, 32, 3), np.uint8))
    corners, resize = [], calibration.input_for

    def watched(*arguments):
        pixels = resize(*arguments)
        corners.append(pixels[0, 0, 0])
        return pixels

    monkeypatch.setattr(calibration, "input_for", watched)
    monkeypatch.setattr(check, "checked_error", lambda *_: 0)
    int8 = f"-precision int8 -calibrate train.txt {flag}"
    darknet(f"{EXPORT} net.onnx {int8}")
    darknet(f"detect net.cfg start.weights image.png {int8}")
    Detector(
        "net.cfg", "start.weights", precision="int8", calibrate="train.txt", letter_box=bool(flag)
    )
    assert corners == [0.5 if flag else 0] * 4  # export reads the image for its check too
