"""What each layout and format holds, as the programs that read it expect."""

import ast
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, Detector, Network
from darknet_py.export import saving
from darknet_py.export.ncnn import translation
from darknet_py.infer.backends.telemetry import import_openvino
from darknet_py.infer.exported_files import session_factory
from tests.support import PARITY, finish, linux_only, start

EXPORT = "export net.cfg start.weights"
INT8 = "-precision int8 -calibrate train.txt"


def run_file(path, session=None):
    blob = cv2.dnn.blobFromImage(cv2.imread("image.png"), 1 / 255, swapRB=True)
    return (session or session_factory())(Path(path).read_bytes())(blob)


def test_the_ultralytics_layout_has_one_output_in_pixels_and_that_librarys_keys(darknet, project):
    import onnx

    names = ["it's", "猫 🐈", 'a"b']
    Path("net.names").write_text("\n".join(names), encoding="utf-8")
    darknet(f"{EXPORT} plain.onnx")
    darknet(f"{EXPORT} net.onnx -layout ultralytics -names net.names")
    [output], (corners, scores) = run_file("net.onnx"), run_file("plain.onnx")
    low, high = corners[..., :2] * [96, 64], corners[..., 2:] * [96, 64]
    expected = np.concatenate([(low + high) / 2, high - low, scores], axis=2)
    np.testing.assert_allclose(output, expected.transpose(0, 2, 1), atol=1e-3)

    model = onnx.load("net.onnx")
    assert model.graph.output[0].type.tensor_type.shape.dim[0].WhichOneof("value") is None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert ast.literal_eval(metadata["names"]) == dict(enumerate(names))
    assert (metadata["task"], metadata["imgsz"], metadata["batch"]) == ("detect", "[64, 96]", "1")
    assert ast.literal_eval(metadata["args"]) == {"dynamic": False, "nms": False}


@pytest.mark.parametrize(("opset", "flags"), [(11, ""), (12, "-nms"), (13, INT8), (21, "-nms")])
def test_the_batch_and_the_opset_are_as_asked(darknet, project, opset, flags):
    import onnx

    darknet(f"{EXPORT} net.onnx -batch 3 -opset {opset} {flags}")
    model = onnx.load("net.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == opset
    for tensor in (*model.graph.input, *model.graph.output[-2:]):
        assert tensor.type.tensor_type.shape.dim[0].dim_value == 3


@pytest.mark.parametrize("flags", ["-nms", "-precision fp16 -layout ultralytics", INT8])
def test_openvinos_files_load_with_their_metadata(darknet, project, flags):
    assert "Saved net.xml, net.bin;" in darknet(f"{EXPORT} net.xml {flags}").out
    model = import_openvino().Core().read_model("net.xml")
    assert model.get_rt_info(["framework", "width"]).astype(int) == 96
    assert model.input().get_any_name() == "images"
    assert ('element_type="f16"' in Path("net.xml").read_text()) == ("fp16" in flags)


def test_ncnns_weights_halve_in_fp16_and_its_metadata_is_json(darknet, project):
    darknet(f"{EXPORT} full.param -names net.names")
    darknet(f"{EXPORT} half.param -precision fp16")
    assert Path("half.bin").stat().st_size < 0.8 * Path("full.bin").stat().st_size
    names = json.loads(Path("full.json").read_text())["names"]
    assert names == Path("net.names").read_text().split()


@pytest.mark.parametrize("name", ["heads/gaussian_giou", "heads/region", "layers/classifier"])
def test_ncnn_holds_other_heads_and_a_classifier(darknet, name):
    Network.from_cfg(PARITY / f"{name}.cfg").save_weights("net.weights")
    assert darknet("export", PARITY / f"{name}.cfg", "net.weights", "net.param").err == ""


def test_a_wrong_translation_leaves_no_file(darknet, project, monkeypatch):
    monkeypatch.setitem(translation._FUSED, "Mish", translation._FUSED["Relu"])
    before = set(Path().iterdir())
    assert "differs from the network" in darknet(f"{EXPORT} net.param", status=1).err
    assert set(Path().iterdir()) == before


def test_one_format_does_not_replace_the_weights_of_another(darknet, project):
    for _ in range(2):
        darknet(f"{EXPORT} net.xml")
        darknet(f"{EXPORT} other.param")
    for taken, weights in (("net.param", "net.bin"), ("other.xml", "other.bin")):
        before = Path(weights).read_bytes()
        assert f"{weights}: this is a file" in darknet(f"{EXPORT} {taken}", status=1).err
        assert Path(weights).read_bytes() == before
    darknet(f"{EXPORT} net.param -overwrite")  # net.xml is still there, but net.bin is now ncnn's
    assert "net.bin: this is a file" in darknet(f"{EXPORT} net.xml", status=1).err


def test_an_earlier_ncnn_export_does_not_make_a_users_json_its_own(darknet, project):
    darknet(f"{EXPORT} net.param")
    Path("net.json").write_text('{"images": []}')
    result = darknet(f"{EXPORT} net.param", status=1)
    assert "net.json: this is JSON that is no earlier output" in result.err and not result.out
    assert Path("net.json").read_text() == '{"images": []}'


def test_a_mean_error_and_unused_calibration_images_are_named_as_such(darknet, project):
    result = darknet(f"{EXPORT} net.onnx -precision fp16 -calibrate train.txt")
    assert "on average its answers are within" in result.out
    assert "train.txt: only int8 is calibrated" in result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("net.engine", "must end in .onnx for ONNX, .xml for OpenVINO, .param for ncnn"),
        ("net.onnx -layout ultralytics -nms", "do the NMS"),
        ("net.onnx -opset 11 -nms", "opset 12"),
        (f"net.onnx -opset 12 {INT8}", "opset 13"),
        ("net.onnx -tensorrt", "change only int8"),
        (f"net.xml {INT8} -tensorrt", "TensorRT reads only ONNX"),
        ("net.xml -opset 12", "only ONNX"),
        ("net.param -nms", "cannot hold the NMS"),
        ("net.param -batch 2", "one image at a time"),
        (f"net.param {INT8}", "ncnn2int8"),
    ],
)
def test_what_cannot_be_written_is_refused(darknet, project, words, cause):
    assert cause in darknet(f"{EXPORT} {words}", status=1).err


@linux_only
@pytest.mark.parametrize("output", ["net.onnx", "net.xml", "net.param"])
def test_a_full_disk_is_named_with_the_file(project, output):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    before = set(Path().iterdir())
    process = start(f"{EXPORT} {output}", "-B", preexec_fn=limit)
    [line] = finish(process, status=1).err.splitlines()
    assert line.startswith(f"error: {output}: cannot write") and line.endswith("File too large")
    assert set(Path().iterdir()) == before


def test_a_missing_runtime_is_named(darknet, project, monkeypatch):
    monkeypatch.setattr(saving, "find_spec", lambda _: None)
    assert "pip install ncnn" in darknet(f"{EXPORT} net.param", status=1).err


@pytest.mark.parametrize("wrong", [{"layout": "yolo"}, {"batch": 0}, {"batch": 1.5}, {"opset": 9}])
def test_python_arguments_are_checked_as_flags_are(project, wrong):
    with pytest.raises(DarknetError, match=f"{next(iter(wrong))} .*, not "):
        Detector("net.cfg", "start.weights").export("net.onnx", **wrong)
