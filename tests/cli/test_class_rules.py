"""-agnostic and thresholds by class, in the commands, `Detector` and exported files alike."""

import ast
import json
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError, DarknetWarning, Detector
from darknet_py.boxes.geometry import from_corners, pairwise_iou
from darknet_py.boxes.nms import soften, suppress
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.boxes.seams import Finds, join_views
from darknet_py.cfg.class_thresholds import ByClass, TypedThreshold, threshold_of
from darknet_py.evaluate.report.pasting import pasteable
from darknet_py.infer.exported_files import read_exported_file
from tests.cli.test_controls import FILES, detector, scores_in
from tests.infer.test_exported import assert_same, images
from tests.support import needs_onnxruntime

NAMES = ["car", "big, red bus", "dog"]
TYPED, CONF = "0.25,big, red bus=0.2,dog=0.6", {"big, red bus": 0.2, 2: 0.6}
KINDS = [{}, {"tile": 48}, {"set": {"yolo.nms_kind": "softnms"}}]


@pytest.fixture
def named(project):
    Path("net.names").write_text("\n".join(NAMES))


def rows_of(found):
    columns = found.class_id.tolist(), found.confidence.tolist(), found.xyxy.tolist()
    return sorted(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.4", 0.4),
        ("dog=.25", 0.25),
        ("dog=.5", ByClass(0.25, (0.25, 0.25, 0.5))),
        (TYPED, ByClass(0.25, (0.25, 0.2, 0.6))),
        ("0, car = 1, 1=1e-1", ByClass(0, (1, 0.1, 0))),
        (".1,car,dog=.5", ByClass(0.1, (0.5, 0.1, 0.5))),
    ],
)
def test_typed_thresholds(text, expected):
    assert TypedThreshold.parse(text).resolved(NAMES) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((x, "needs a number from 0 to 1") for x in ("", "25", "0,5", "nan", "dog", "dog=58")),
        *(
            (x, "needs a number from 0 to 1")
            for x in ("dog=0,1", "dog=", ".2,dog=.3,", "dog=.3,.2")
        ),
        ("dgo=.5", "did you mean 'dog'"),
        ("3=.5", "there is no 3"),
        ("dog=.5,2=.6", "'dog' has two thresholds"),
    ],
)
def test_bad_thresholds(text, message):
    with pytest.raises(DarknetError, match=message):
        TypedThreshold.parse(text).resolved(NAMES)


@given(st.lists(st.text("a01. ,='\"$-#\n猫٣", max_size=3), min_size=1, max_size=4))
def test_what_the_report_prints_is_read_back_whatever_the_names(names):
    best = {number: (number + 1) / 10 for number in range(len(names))}
    flag, argument = pasteable(best, names)
    [_, text] = shlex.split(flag)
    for conf in (text, ast.literal_eval(argument.removeprefix("conf="))):
        assert threshold_of(conf, names) == ByClass(0.25, tuple(best.values()))


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize("settings", KINDS)
def test_thresholds_only_choose_among_the_boxes(named, settings, agnostic):
    """So each class gets what `map` measured for it, and no object changes its class."""
    model = detector(agnostic=agnostic, **settings)
    faint, found = model("image.png", conf=0.01), model("image.png", conf=CONF)
    assert rows_of(found) == rows_of(faint.filter(conf={"car": 0.25, **CONF}))
    assert rows_of(found) == rows_of(model("image.png", conf=TYPED)) != rows_of(model("image.png"))


@pytest.mark.parametrize("settings", KINDS)
def test_a_class_filter_gives_no_object_another_class(named, settings):
    model = detector(agnostic=True, **settings)
    dogs = model("image.png", classes="dog")
    assert rows_of(dogs) == rows_of(model("image.png").filter("dog")) != []


@pytest.mark.parametrize("settings", KINDS)
def test_agnostic_gives_each_box_one_class(named, settings):
    model = detector(**settings)
    darknets, found = (model("image.png", conf=0.1, agnostic=x) for x in (False, True))
    assert 0 < len(np.unique(found.xyxy, axis=0)) == len(found) < len(darknets)
    assert found.confidence[0] == darknets.confidence[0]


def test_agnostic_nms_works_across_classes():
    boxes = np.array([[0.5, 0.5, 0.2, 0.2], [0.51, 0.5, 0.2, 0.2], [0.1, 0.1, 0.1, 0.1]], "f4")
    found = ScoredBoxes(boxes, np.array([[0.6, 0], [0, 0.9], [0.5, 0]], "f4"))
    assert len(suppress(found, 0.45).boxes) == len(soften(found, 0.5, 0.25).boxes) == 3
    for kept in (suppress(found, 0.45, agnostic=True), soften(found, 0.5, 0.25, agnostic=True)):
        assert sorted(kept.scores.max(axis=1)) == pytest.approx([0.5, 0.9])
    lowered = soften(found, 0.5, 0.01, agnostic=True).scores
    iou = pairwise_iou(boxes[:1], boxes[1:2])[0, 0]
    assert lowered[lowered > 0].min() == pytest.approx(0.6 * np.exp(-(iou**2) / 0.5))


@pytest.mark.parametrize("scores", [(0.9, 0.6), (0.6, 0.9)])
def test_halves_that_two_tiles_name_differently_are_one_object(scores):
    windows = np.array([[0, 0, 100, 100], [80, 0, 180, 100], [0, 0, 180, 100]])
    halves = [[60, 40, 100, 60]], [[80, 40, 120, 60]]
    found = [
        Finds(np.array(halves[c], "f4"), np.array([c]), np.array([scores[c]], "f4")) for c in (0, 1)
    ]
    joined = join_views([*found, found[0].where(np.array([False]))], windows, agnostic=True)
    assert from_corners(joined.corners).tolist() == [[90, 50, 60, 20]]
    assert joined.classes.tolist() == [np.argmax(scores)]


@pytest.mark.parametrize("flags", ["", "-agnostic"])
def test_commands_tracks_and_the_detector_agree(darknet, named, flags):
    darknet(f"detector test {FILES} image.png -out test.json {flags} -thresh", TYPED)
    demo = f"detector demo {FILES} image.png -json_file_output demo.json -track {flags} -thresh"
    darknet(demo, TYPED)
    model = detector(agnostic=bool(flags))
    found = model("image.png", conf=CONF)
    assert found.confidence.tolist() == scores_in("test.json")
    assert found.confidence.tolist() == scores_in("demo.json")
    first, second = model.stream(iter([cv2.imread("image.png")] * 2), CONF, track=True)
    assert rows_of(first) == rows_of(second) == rows_of(found)
    assert first.track_id.tolist() == second.track_id.tolist()


def test_detect_keeps_its_own_default_for_the_other_classes(darknet, named):
    darknet("detect net.cfg start.weights image.png -out test.json -thresh 2=.9")
    expected = detector()("image.png", conf="0.24,dog=0.9")
    assert expected.confidence.tolist() == scores_in("test.json")


def test_map_counts_each_class_at_its_own_threshold(darknet, named):
    line = f"detector map {FILES} -agnostic -iou_thresh .1 -out map.json -report map.html -plots"
    assert "own thresholds: big, red bus 0.2, dog 0.6" in darknet(line, "-thresh", TYPED).out
    facts, model = json.loads(Path("map.json").read_text()), detector(agnostic=True)
    assert facts == model.val("net.data", conf=CONF, iou_thresh=0.1).to_dict()
    assert (facts["thresh"], facts["class_thresh"]) == (0.25, {NAMES[1]: 0.2, "dog": 0.6})
    for name, thresh in zip(NAMES, (0.25, 0.2, 0.6), strict=True):
        alone = model.val("net.data", conf=thresh, iou_thresh=0.1)
        assert facts["classes"][name] == alone.classes[name]
    assert alone.detection_count < model.val("net.data", agnostic=False).detection_count
    assert "<bdi>dog</bdi> 0.6" in Path("map.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("file", "options", "backend"),
    [
        ("net.xml", {"agnostic": True, "conf": CONF}, "auto"),
        ("net.onnx", {"conf": CONF}, "openvino"),
        *(
            pytest.param("net.onnx", options, "onnxruntime", marks=needs_onnxruntime)
            for options in (
                {"agnostic": True, "opset": 12},
                {"agnostic": True, "conf": CONF, "opset": 21, "batch": 2},
            )
        ),
    ],
)
def test_an_exported_nms_holds_them(named, file, options, backend):
    model = detector()
    exported = Detector(model.export(file, nms=True, **options), backend=backend)
    expected = model(images(), options.get("conf", 0.25), agnostic=options.get("agnostic"))
    assert_same(exported(images(), conf=0.2 if "conf" in options else 0.25), expected)
    assert read_exported_file(Path(file)).interface.facts()["format_version"] == 2


def test_the_command_exports_the_same_file(darknet, named):
    darknet("export net.cfg start.weights a.onnx -names net.names -nms -agnostic -thresh", TYPED)
    own = detector(agnostic=True).export("b.onnx", nms=True, conf=CONF)
    assert own.read_bytes() == Path("a.onnx").read_bytes()


def test_what_cannot_hold_them_says_so(darknet, named):
    assert "add -nms" in darknet("export net.cfg start.weights net.onnx -agnostic").err
    with pytest.warns(DarknetWarning, match="add nms=True"):
        detector().export("net.onnx", conf=CONF)
    assert_same(Detector("net.onnx", agnostic=True)(images()), detector(agnostic=True)(images()))
    detector().export("net.onnx", nms=True)
    assert read_exported_file(Path("net.onnx")).interface.facts()["format_version"] == 1
    assert "export it again" in darknet("detect net.onnx image.png -agnostic", status=1).err
    assert "one -thresh" in darknet(f"detector train {FILES} -thresh dog=.5", status=1).err
