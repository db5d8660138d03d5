"""Detector's other methods give what the commands give."""

import io
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from darknet_py import DarknetError, DarknetWarning, Detector
from tests.support import edit, write_video

FILES = "net.data net.cfg start.weights"


@pytest.fixture
def detector(project):
    return Detector("net.cfg", "start.weights", "net.names", device="cpu")


def test_train_val_and_export_equal_their_commands(darknet, detector):
    darknet(f"detector train {FILES} -seed 3 -map -set yolo.jitter=.3")
    expected, events = Path("backup/net_final.weights").read_bytes(), []
    path = detector.train(
        "net.data",
        seed=3,
        map=True,
        set={"yolo.jitter": 0.3},
        on_iteration=events.append,
        on_evaluation=events.append,
    )
    assert (path.read_bytes(), detector.weights, len(events)) == (expected, path.absolute(), 13)

    score, report = (
        detector.val("net.data", coco=True),
        darknet(f"detector map net.data net.cfg {path} -coco").out,
    )
    assert f"= {score.mean_ap:f}" in report and score.mean_ap == events[-1].value
    assert re.findall(r"\] = (\S+)", report) == [f"{figure:.3f}" for figure in score.coco]

    darknet(f"export net.cfg {path} command.onnx -nms -names net.names -width 64 -height 32")
    assert (
        detector.export("own.onnx", nms=True, size=(64, 32)).read_bytes()
        == Path("command.onnx").read_bytes()
    )


def test_export_writes_the_weights_that_the_detector_runs(detector):
    before = detector.export("before.onnx").read_bytes()
    Path("expected.weights").replace("start.weights")
    assert detector.export("after.onnx").read_bytes() == before
    with pytest.raises(DarknetError, match="between 0 and 1"):
        detector.export("net.onnx", nms=True, conf=25)


def test_a_callback_stops_a_run_which_the_next_call_resumes(project):
    detector = Detector("net.cfg", device="cpu")
    with pytest.raises(DarknetError, match="no weights"):
        detector("image.png")
    assert (
        detector.train("net.data", on_iteration=lambda x: x.number == 5).name == "net_last.weights"
    )
    numbers = []
    detector.train("net.data", on_iteration=lambda x: numbers.append(x.number))
    assert numbers == list(range(6, 13))


def test_stream_of_a_video_equals_demo(darknet, detector):
    image = cv2.resize(cv2.imread("image.png"), (160, 120))
    write_video("clip.avi", [image, 255 - image, image[::-1].copy()])
    darknet(f"detector demo {FILES} clip.avi -json_file_output frames.json")
    frames = json.loads(Path("frames.json").read_text())
    for found, frame in zip(detector.stream("clip.avi"), frames, strict=True):
        expected = sorted((x["confidence"] for x in frame["objects"]), reverse=True)
        assert found.confidence == pytest.approx(expected, abs=1e-6)
        assert found.draw().shape == image.shape


def test_stream_of_a_folder_skips_what_it_cannot_read(detector):
    Path("broken.jpg").touch()
    with pytest.warns(DarknetWarning, match="broken.jpg"):
        [found] = detector.stream(".")
    assert (found.source, found.to_json()) == ("image.png", detector("image.png").to_json())


def test_soft_nms_keeps_overlapping_boxes_with_lower_scores(detector):
    edit("net.cfg", "greedynms", "softnms\nsoft_nms_sigma=50")
    soft = Detector("net.cfg", "start.weights", device="cpu")("image.png")
    hard, everything = detector("image.png"), detector("image.png", nms=1)
    assert len(hard) < len(soft) < len(everything)
    assert soft.confidence.sum() < everything.confidence[: len(soft)].sum()


def test_detections_slice_filter_crop_draw_and_convert(detector, monkeypatch):
    image = cv2.imread("image.png")
    found = detector(image)
    assert [len(x) for x in (found[0], found[:2], found[[0, 2, 3]], found[found.class_id > 9])] == [
        1,
        2,
        3,
        0,
    ]
    assert len(list(found)) == len(found) == len(found.crops())
    name = found.class_name[0]
    chosen = found.filter(name, conf=0.3)
    assert (
        chosen.to_json() == found[(found.class_name == name) & (found.confidence >= 0.3)].to_json()
    )
    assert chosen.to_json() == found.filter([found.class_id[0]], 0.3).to_json() != "[]"
    left, top, right, bottom = json.loads(found.to_json())[0]["xyxy"]
    assert np.array_equal(
        found.crops()[0], image[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
    )
    assert np.array_equal(found[:0].draw(), image) and not np.array_equal(found.draw(), image)
    found.save("found.png")
    assert np.array_equal(cv2.imread("found.png"), found.draw())
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == (96, 64)
    with pytest.raises(DarknetError, match="an input"):
        detector("image.png").save("image.png")
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=dict))
    assert found.to_supervision().keys() == {"xyxy", "confidence", "class_id", "data"}
