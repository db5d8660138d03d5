"""Detector and Detections give the results and the warnings of the commands."""

import io
import json
import re
from pathlib import Path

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


def test_stream_of_a_list_from_another_machine_is_an_error(detector):
    Path("valid.txt").write_text("/content/a.jpg\n/content/b.jpg")
    with pytest.raises(DarknetError, match=r"none of the 2 images can be read\n.*a\.jpg"):
        list(detector.stream("valid.txt"))


def test_stream_of_a_list_gives_its_images(detector):
    Path("lists").mkdir()
    cv2.imwrite("lists/dark.png", cv2.imread("image.png") // 2)
    Path("lists/valid.txt").write_bytes(b"\xef\xbb\xbfimage.png\r\n\r\ndark.png")
    expected = detector(["image.png", "lists/dark.png"])
    for found, same in zip(detector.stream("lists/valid.txt"), expected, strict=True):
        assert (Path(found.source), found.to_json()) == (Path(same.source), same.to_json())


def test_export_replaces_another_programs_model_only_if_told_to(detector):
    Path("net.onnx").write_bytes(b"\x08\x09\x12\x07pytorch")
    with pytest.raises(DarknetError, match="or overwrite=True"):
        detector.export("net.onnx")
    assert detector.export("net.onnx", overwrite=True).stat().st_size > 10_000


def test_soft_nms_keeps_overlapping_boxes_with_lower_scores(detector):
    edit("net.cfg", "greedynms", "softnms\nsoft_nms_sigma=50")
    soft = Detector("net.cfg", "start.weights", device="cpu")("image.png")
    hard, everything = detector("image.png"), detector("image.png", nms=1)
    assert len(hard) < len(soft) < len(everything)
    assert soft.confidence.sum() < everything.confidence[: len(soft)].sum()


def test_detections_slice_filter_crop_and_draw(detector):
    image = cv2.imread("image.png")
    found = detector(image)
    parts = found[0], found[:2], found[[0, 2, 3]], found[found.class_id > 9]
    assert [len(part) for part in parts] == [1, 2, 3, 0]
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


def test_save_replaces_only_another_picture(detector):
    for source in ("image.png", Image.open("image.png")):
        with pytest.raises(DarknetError, match="an input"):
            detector(source).save("image.png")
    found = detector("image.png")
    Path("notes.png").write_text("my notes")
    with pytest.raises(DarknetError, match="not a picture"):
        found.save("notes.png")
    for part in (found, found[:0]):
        part.save("new/found.png")
    assert np.array_equal(cv2.imread("new/found.png"), cv2.imread("image.png"))


def test_supervision_takes_and_draws_the_detections(detector):
    import supervision

    image = cv2.imread("image.png")
    found = detector(image)
    theirs = found.to_supervision()
    assert isinstance(theirs, supervision.Detections)
    for name in ("xyxy", "confidence", "class_id"):
        assert np.array_equal(getattr(theirs, name), getattr(found, name))
    assert theirs["class_name"].tolist() == found.class_name.tolist()
    assert not np.array_equal(supervision.LabelAnnotator().annotate(image.copy(), theirs), image)
    assert len(supervision.Detections.merge([theirs, found[:0].to_supervision()])) == len(found)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["dog", "cars"], "no class is called 'cars'; did you mean 'car'"),
        ("CAR", "did you mean 'car'"),
        (["zebra"], "no class is called 'zebra'"),
        (3, "0 to 2; there is no 3"),
        (np.array([-1]), "there is no -1"),
        (np.float32(0.5), "give a score as conf="),
    ],
)
def test_filter_refuses_a_class_that_the_detector_lacks(project, classes, message):
    found = Detector("net.cfg", "start.weights", ["car", "dog", "bus"], device="cpu")("image.png")
    for part in (found, found[:0]):
        with pytest.raises(DarknetError, match=message):
            part.filter(classes)
    assert len(found.filter("car").filter(["dog", 2])) == 0


def test_a_call_finds_what_the_command_lists(darknet, project):
    Path("net.names").write_text("a\ndont_show b\nc\n")
    cv2.imwrite("tall.png", cv2.resize(cv2.imread("image.png"), (50, 90)))
    darknet(f"detector test {FILES} tall.png -letter_box -thresh .1 -out found.json")
    objects = json.loads(Path("found.json").read_text())[0]["objects"]
    objects.sort(key=lambda one: -one["confidence"])
    detector = Detector("net.cfg", "start.weights", "net.data", device="cpu", letter_box=True)
    found = detector("tall.png", conf=0.1)
    assert set(found.class_name) == {one["name"] for one in objects} == {"a", "c"}
    assert found.confidence == pytest.approx([one["confidence"] for one in objects], abs=1e-6)


def test_a_data_file_serves_as_it_does_for_the_command(project):
    Path("bare.data").write_text("train=train.txt")
    detector = Detector("net.cfg", "start.weights", "bare.data", device="cpu", precision="int8")
    assert detector.names == ["0", "1", "2"] and len(detector("image.png"))


def test_letter_box_holds_in_training_and_in_its_scores(darknet, project):
    cv2.imwrite("image.png", cv2.resize(cv2.imread("image.png"), (90, 80)))
    darknet(f"detector train {FILES} -set net.letter_box=1")
    expected, results = Path("backup/net_final.weights").read_bytes(), []
    detector = Detector("net.cfg", "start.weights", device="cpu", letter_box=True)
    assert detector.train("net.data", on_evaluation=results.append).read_bytes() == expected
    stretched = Detector(detector.weights, set={"net.letter_box": 0}, device="cpu")
    scores = results[-1].details, detector.val("net.data"), stretched.val("net.data")
    in_training, afterwards, if_stretched = (score.false_positives.tolist() for score in scores)
    assert in_training == afterwards != if_stretched


def test_train_gives_the_commands_warnings(darknet, detector):
    keys = {"net.learning_rate": 0, "net.max_batches": 2.5}
    Path("train.txt").write_text("image.png\ngone.png\n" + "image.png\n" * 60)
    printed = darknet(f"detector train {FILES}", *(f"-set={k}={v}" for k, v in keys.items())).err
    with pytest.warns(DarknetWarning) as caught:
        detector.train("net.data", set=keys)
    given = {re.sub(r"^.*?: ", "", line) for line in printed.splitlines()}
    for key, value in keys.items():  # Python's messages name its argument in place of the flag
        given = {line.replace(f"-set {key}={value}", f"set={ {key: value} }") for line in given}
    assert {str(x.message) for x in caught if x.category is DarknetWarning} == given
    assert all(part in printed for part in ("nothing is learnt", "is read as 2", "missing images"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.train("net.data", "expected.weights"), "add clear=True to train it anew"),
        (lambda x: x.train("net.data", set={"net.heu": 1}), "^set={'net.heu': 1}: .*mean hue"),
        (lambda x: x.export("net.onnx", precision="int8"), "as calibrate="),
        (lambda x: x.export("net.onnx", size=(32, 32, 3)), "^size is"),
        (lambda x: x.train("net.data", seed=-1), "^seed is a whole number"),
        (lambda x: x.val("net.data", iou_thresh=50), "^iou_thresh lies between 0 and 1"),
        (lambda x: x("image.png", conf="0.5"), "^conf lies between 0 and 1"),
    ],
)
def test_errors_name_arguments_and_not_flags(detector, call, message):
    with pytest.raises(DarknetError, match=message):
        call(detector)
