"""What `Detector` takes as an image, what it says to a wrong type, and how it prints."""

import inspect
import io
import os
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from darknet_py import DarknetError, DarknetWarning, Detector


@pytest.fixture
def detector(project):
    return Detector("net.cfg", "start.weights", ["car", "bus", "dog"], device="cpu")


def tensor_of(bgr):
    return torch.from_numpy(bgr[..., ::-1].copy()).permute(2, 0, 1)


def test_tensors_and_open_files_give_the_same_boxes_and_picture(detector):
    expected, tensor = detector("image.png"), tensor_of(cv2.imread("image.png"))
    written = io.BytesIO()
    written.write(Path("image.png").read_bytes())
    with Path("image.png").open("rb") as file:
        sources = [
            tensor,
            (tensor / 255).requires_grad_(),
            (tensor / 255).half(),
            file,
            file,
            written,
        ]
        results = [*detector(sources), *detector.stream(iter(sources), track=True)]
    for found in results:
        assert found.xyxy.tolist() == expected.xyxy.tolist() != []
        assert np.array_equal(found.crops()[0], expected.crops()[0])
    with pytest.raises(DarknetError, match="this is an input"):
        results[3].save("image.png")


def test_a_pipe_is_read_to_its_end(detector):
    def send(descriptor):
        with os.fdopen(descriptor, "wb") as file:
            file.write(cv2.imencode(".bmp", image)[1])

    image, (reading, writing) = cv2.resize(cv2.imread("image.png"), (400, 400)), os.pipe()
    threading.Thread(target=send, args=[writing]).start()
    with os.fdopen(reading, "rb", buffering=0) as file:
        assert detector(file).to_json() == detector(image).to_json()


def test_a_batch_in_one_array_gives_a_list(detector):
    image = cv2.imread("image.png")
    images = [image, 255 - image]
    expected = [found.xyxy.tolist() for found in detector(images)]
    for batch in (np.stack(images), torch.stack([*map(tensor_of, images)]) / 255):
        assert [found.xyxy.tolist() for found in detector(batch)] == expected
        assert [found.xyxy.tolist() for found in detector.stream(batch)] == expected
        assert (len(detector(batch[:1])), detector(batch[:0])) == (1, [])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (torch.zeros(32, 32, 3, dtype=torch.uint8), r"\(3, height, width\) in RGB order"),
        (torch.zeros(3, 32, 32, dtype=torch.int64), "not torch.int64"),
        (torch.full((3, 32, 32), 255.0), "from 0 to 1, not from 255"),
        (torch.full((3, 32, 32), -2.1), "from 0 to 1, not from -2.1"),
        (torch.full((3, 32, 32), torch.nan), "from 0 to 1, not from nan"),
        (torch.zeros(3, 0, 32), "empty"),
        (np.zeros((2, 3, 32, 32), np.float32), r"uint8 \(height, width, 3\)"),
        (io.StringIO("text"), 'open it with "rb"'),
        (io.BytesIO(), "cannot decode"),
        (None, "an image is a path"),
    ],
)
def test_an_image_that_could_be_misread_is_refused(detector, source, message):
    with pytest.raises(DarknetError, match=message):
        detector(source)


def test_a_closed_file_is_named(detector):
    with Path("image.png").open("rb") as file:
        pass
    with pytest.raises(DarknetError, match=r"^image\.png: it has been closed"):
        detector(file)


@pytest.mark.parametrize("wrong", [object(), -1.5, [object()] * 5, np.full((2, 2), -1.0), b"text"])
def test_a_wrong_type_in_any_argument_is_our_error(detector, wrong):
    calls = [
        (Detector, {"cfg": "net.cfg", "weights": "start.weights"}),
        (detector, {"source": "image.png"}),
        (detector.stream, {"source": ["image.png"]}),
        (detector.train, {"data": "net.data"}),
        (detector.prune, {"data": "net.data", "name": "fast"}),
        (detector.val, {"data": "net.data"}),
        (detector.export, {"path": "net.onnx"}),
    ]
    for call, arguments in calls:
        for name in inspect.signature(call).parameters:
            with pytest.raises((DarknetError, DarknetWarning)):  # too many names only warn
                result = call(**arguments | {name: wrong})
                list(result) if inspect.isgenerator(result) else pytest.fail(name)


def test_a_detector_and_a_score_print_their_main_facts(detector):
    assert repr(detector).splitlines() == [
        "Detector net, 3 classes",
        f"  weights: {Path('start.weights').absolute()}",
        "  input: 96x64",
        "  names: 'car', 'bus', 'dog'",
        "  device: cpu",
    ]
    untrained = repr(Detector("net.cfg", agnostic=True, classes=1, letter_box=True))
    assert all(
        x in untrained for x in ("none yet", "agnostic: True", "classes: '1'", "letter_box: True")
    )
    score = detector.val("net.data", iou_thresh=0.1)
    lines = repr(score).splitlines()
    assert lines[0].startswith(f"mAP@0.1 {score.mean_ap:.2%}; at 0.25: precision")
    tally = [str(score.classes[score.names[0]][key]) for key in ("truths", "tp", "fp")]
    assert lines[2].split()[1:] == [*tally, score.names[0]]


def test_an_exports_own_thresholds_by_class_hold_below_the_usual_one(detector, darknet):
    thresholds = {"car": 0.5, "bus": 0.05, "dog": 0.05}
    detector.export("net.onnx", nms=True, conf=thresholds)
    expected, exported = detector("image.png", thresholds), Detector("net.onnx")
    assert expected.confidence.min() < 0.24
    assert len(exported("image.png")) == len(next(exported.stream(["image.png"]))) == len(expected)
    assert darknet("detect net.onnx image.png -ext_output").out.count("%") == len(expected)


def test_a_result_and_odd_tensors_refuse_wrong_types_too(detector):
    found, tensor = detector("image.png"), tensor_of(cv2.imread("image.png"))
    calls = [(found.save, None), (found.save, io.BytesIO()), (found.merge, [1]), (found.merge, 1)]
    for call, wrong in [*calls, (detector, tensor.to_sparse()), (detector, tensor.to("meta"))]:
        with pytest.raises(DarknetError):
            call(wrong)
