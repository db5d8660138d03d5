"""Exported ONNX files in the commands and in `Detector`."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, Detector, Network
from darknet_py.errors import DarknetWarning
from darknet_py.infer import exported
from darknet_py.infer.exported_files import session_factory
from darknet_py.media.resize import network_input
from tests.support import PARITY, edit

EXPORT = "export net.cfg start.weights net.onnx"


def images():
    image = cv2.imread("image.png")
    return [image, 255 - image[:, :50], image[::-1].copy()]


def assert_same(results, expected):
    for found, wanted in zip(results, expected, strict=True):
        assert found.class_id.tolist() == wanted.class_id.tolist() != []
        np.testing.assert_allclose(found.xyxy, wanted.xyxy, atol=0.01)
        np.testing.assert_allclose(found.confidence, wanted.confidence, atol=1e-4)


def rewrite(change):
    import onnx

    model = onnx.load("net.onnx")
    change(model)
    onnx.save(model, "net.onnx")


def with_metadata(**changes):
    """A change for `rewrite`. None removes a key."""

    def change(model):
        entries = {entry.key: entry.value for entry in model.metadata_props} | changes
        del model.metadata_props[:]
        for key, value in entries.items():
            if value is not None:
                model.metadata_props.add(key=key, value=value)

    return change


@pytest.mark.parametrize(
    ("options", "settings", "backend"),
    [
        ({}, {}, "auto"),
        ({"layout": "ultralytics", "batch": 2}, {"letter_box": True}, "auto"),
        ({"nms": True, "batch": 2}, {"nms": 0.7}, "openvino"),
        ({}, {"set": {"yolo.nms_kind": "softnms"}}, "auto"),
    ],
)
def test_a_file_alone_gives_the_networks_boxes(project, options, settings, backend):
    network = Detector("net.cfg", "start.weights", ["a", "b's", "猫"], **settings)
    file = Detector(network.export("net.onnx", **options), backend=backend)
    assert file.names == network.names
    assert_same(file(images()), network(images()))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_coarser_file_runs_in_its_own_precision(project, precision):
    network = Detector("net.cfg", "start.weights")
    calibration = "train.txt" if precision == "int8" else None
    network.export("net.onnx", precision=precision, calibrate=calibration)
    best = [x("image.png").confidence.max() for x in (network, Detector("net.onnx"))]
    assert 0 < abs(best[0] - best[1]) < 0.05


def test_map_and_test_take_the_file_with_or_without_the_cfg(darknet, project):
    def results(model):
        darknet(f"detector test net.data {model} image.png -dont_show -out found.json")
        names = re.findall('"name":"(.*?)"', Path("found.json").read_text())
        return names, re.findall(".*(?:ap =|mAP@).*", darknet(f"detector map net.data {model}").out)

    darknet(f"{EXPORT} -layout ultralytics")
    expected = results("net.cfg start.weights")
    assert all(expected)
    assert results("net.onnx") == results("net.cfg net.onnx") == expected


def test_the_files_own_nms_decides(darknet, project):
    darknet(f"{EXPORT} -nms -thresh .4")
    detector = Detector("net.onnx")
    with pytest.warns(DarknetWarning, match="drops scores of 0.4 or less"):
        assert detector("image.png", conf=0.1).confidence.min() > 0.4
    with pytest.raises(DarknetError, match=r"fixed at 0\.45"):
        detector("image.png", nms=0.2)


def test_no_second_nms_follows_the_files_own(darknet, project):
    """DIoU differs once a letterbox is undone, so a second NMS would drop more boxes."""
    darknet(f"{EXPORT} -nms -letter_box")
    narrow = images()[1]
    pixels = network_input(cv2.cvtColor(narrow, cv2.COLOR_BGR2RGB), (96, 64), True)
    rows = session_factory()(Path("net.onnx").read_bytes())(pixels.transpose(2, 0, 1)[None])[0]
    assert len(Detector("net.onnx")(narrow)) == len(rows)


def test_the_file_remembers_its_tiles(darknet, project):
    assert "tiles of 64 pixels" in darknet(f"{EXPORT} -set net.tile=64").out
    network = Detector("net.cfg", "start.weights", tile=64)
    assert_same([Detector("net.onnx")("image.png")], [network("image.png")])


def test_a_file_whose_nms_keeps_nothing_gives_no_boxes(darknet, project):
    darknet(f"{EXPORT} -nms -thresh 1")
    assert len(Detector("net.onnx")("image.png", conf=1)) == 0


def test_a_classifier_runs(darknet, project):
    cfg = PARITY / "layers/classifier.cfg"
    Network.from_cfg(cfg).save_weights("net.weights")
    darknet("export", cfg, "net.weights", "net.onnx")
    best = [
        darknet("classify", *model, "image.png").out.splitlines()[1][:-2]
        for model in ([cfg, "net.weights"], ["net.onnx"])
    ]
    assert best[0] == best[1]
    assert "net.onnx: there is no [yolo]" in darknet("detect net.onnx image.png", status=1).err


def test_a_file_with_the_metadata_of_earlier_releases_runs(darknet, project):
    darknet(EXPORT)
    rewrite(with_metadata(format_version=None, layout=None))
    assert_same(Detector("net.onnx")(images()), Detector("net.cfg", "start.weights")(images()))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.ClearField("metadata_props"), "did not write this ONNX model"),
        (lambda model: model.ClearField("graph"), "not an ONNX model"),
        (lambda model: model.graph.output.pop(0), "changed after it was exported"),
        (lambda model: model.graph.node.pop(0), "cannot load it"),
        (with_metadata(format_version="3"), "a newer darknet-py"),
        (with_metadata(names='["one"]'), "changed after it was exported"),
        (with_metadata(names="{"), "changed after it was exported"),
        (with_metadata(nms_diou_exponent='"x"'), "changed after it was exported"),
    ],
)
def test_a_strangers_or_a_changed_file_is_refused(darknet, project, change, cause):
    darknet(EXPORT)
    rewrite(change)
    [line] = darknet("detect net.onnx image.png", status=1).err.splitlines()
    assert line.startswith("error: net.onnx: ") and cause in line


def test_what_a_file_cannot_do_is_refused(darknet, project):
    darknet(EXPORT)
    Path("cut.onnx").write_bytes(Path("net.onnx").read_bytes()[:5000])
    Path("net.names").write_text("a\nb")
    edit("net.cfg", "channels=3", "channels=1")
    for line, cause in (
        ("detect cut.onnx image.png", "cut.onnx: this is not an ONNX model, or it is cut short"),
        ("detect net.onnx image.png -width 128", "it takes only 96x64"),
        ("detect net.onnx image.png -set yolo.scale_x_y=2", "'yolo.scale_x_y=2' cannot change it"),
        ("detect net.onnx image.png -precision bf16", "precision was fixed"),
        ("detect net.onnx image.png -backend torch", "only on the CPU"),
        ("detect net.cfg net.onnx image.png", "not exported from net.cfg"),
        ("detector map net.data net.onnx", "holds 2 names, but net.onnx has classes=3"),
        ("detector recall net.data net.onnx", "needs the cfg and the weights"),
    ):
        assert cause in darknet(line, status=1).err
    with pytest.raises(DarknetError, match="needs the cfg and the weights"):
        Detector("net.onnx").train("net.data", "start.weights")


def test_a_long_list_fills_a_fixed_batch_with_its_own_images(darknet, project, monkeypatch):
    darknet(f"{EXPORT} -batch 4")
    monkeypatch.setattr(exported, "parallel_streams", lambda: 2)
    detector, sizes, run = Detector("net.onnx"), [], exported.run_in_batches
    monkeypatch.setattr(exported, "run_in_batches", lambda *x: sizes.append(len(x[1])) or run(*x))
    detector(["image.png"] * 12)
    assert sizes == [4, 4, 4]
