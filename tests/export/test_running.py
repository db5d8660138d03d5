"""OpenVINO's and ncnn's files run and score as ONNX's do."""

import json
import re
from pathlib import Path

import pytest

from darknet_py import Detector, Network
from tests.infer.test_exported import assert_same, images
from tests.support import PARITY, edit

EXPORT = "export net.cfg start.weights"
FILES = pytest.mark.parametrize("file", ["net.xml", "net.param"])


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("net.xml", {}),
        ("net.xml", {"nms": True, "batch": 2}),
        ("net.xml", {"layout": "ultralytics"}),
        ("net.param", {}),
        ("net.param", {"layout": "ultralytics"}),
    ],
)
def test_a_file_alone_gives_the_networks_names_and_boxes(project, file, options):
    network = Detector("net.cfg", "start.weights", ['<a> & "b"', "b's", "猫"])
    exported = Detector(network.export(file, **options))
    assert exported.names == network.names
    assert_same(exported(images()), network(images()))


@FILES
def test_map_gives_the_networks_score(darknet, project, file):
    def lines(model):
        return re.findall(".*(?:ap =|mAP@).*", darknet(f"detector map net.data {model}").out)

    darknet(f"{EXPORT} {file} -names net.names")
    assert lines(file) == lines("net.cfg start.weights") != []


@FILES
def test_a_classifier_runs(darknet, project, file):
    cfg = PARITY / "layers/classifier.cfg"
    Network.from_cfg(cfg).save_weights("net.weights")
    darknet("export", cfg, "net.weights", file)
    own, exported = (
        darknet("classify", *x, "image.png").out for x in ([cfg, "net.weights"], [file])
    )
    assert own.splitlines()[1][:-2] == exported.splitlines()[1][:-2]


@FILES
def test_what_is_missing_damaged_or_ambiguous_is_named(darknet, project, file):
    def error(flags=""):
        return darknet(f"detect {file} image.png {flags}", status=1).err.splitlines()[-1]

    darknet(f"{EXPORT} {file}")
    assert f"{file}: onnxruntime does not run this format" in error("-backend onnxruntime")
    rival = Path("net.param" if file == "net.xml" else "net.xml")
    rival.touch()
    assert f"net.bin may hold the weights of {rival}" in error()
    rival.unlink()
    Path("net.bin").write_bytes(Path("net.bin").read_bytes()[:20_000])
    assert re.match(f"error: {file}: .*cannot load it", error())
    Path("net.bin").unlink()
    assert "net.bin: cannot read it" in error()


def test_a_strangers_or_a_changed_file_is_refused(darknet, project):
    def error(file):
        return darknet(f"detect {file} image.png", status=1).err

    darknet(f"{EXPORT} a.xml")
    edit("a.xml", "framework>", "other>")
    assert "a.xml: darknet-py export did not write this OpenVINO model" in error("a.xml")
    darknet(f"{EXPORT} b.param")
    facts = json.loads(Path("b.json").read_text())
    for changed, cause in (
        (facts | {"names": ["one"]}, "changed after it was exported"),
        (facts | {"layout": "ultralytics"}, "changed after it was exported"),
        (facts | {"format_version": 3}, "a newer darknet-py"),
        ([], "did not write this ncnn model"),
    ):
        Path("b.json").write_text(json.dumps(changed))
        assert cause in error("b.param")
    Path("b.param").write_text("7767517\n1 1\nInput data 0 1 data\n")
    assert "b.param: this is not an ncnn model from darknet-py" in error("b.param")
