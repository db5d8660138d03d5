from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.compat import dnn
from tests.compat.opencv_calls import answers


def test_answers_are_those_recorded_from_opencv_4(project):
    expected = np.load(Path(__file__).with_name("opencv4.npz"))
    for name, got in answers(dnn).items():
        assert (got.shape, got.dtype.kind) == (expected[name].shape, expected[name].dtype.kind)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, expected[name], atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(got, expected[name], name)


def test_files_may_be_given_as_bytes_and_mistakes_are_explained(project):
    net = dnn.readNetFromDarknet(
        np.fromfile("net.cfg", np.uint8), Path("start.weights").read_bytes()
    )
    with pytest.raises(DarknetError, match="call setInput"):
        net.forward()
    with pytest.raises(DarknetError, match="blobFromImage"):
        net.setInput(np.zeros((64, 96, 3)))
    net.setInput(np.zeros((1, 3, 64, 96)))
    with pytest.raises(DarknetError, match="did you mean yolo_14"):
        net.forward("yolo_41")


def test_a_cfg_without_weights_is_refused(project):
    with pytest.raises(DarknetError, match="weights file too"):
        dnn.readNet("net.cfg")


def test_a_model_that_is_not_darknets_goes_to_opencv():
    assert type(dnn.ClassificationModel(cv2.dnn.Net())) is cv2.dnn.ClassificationModel


def test_indices_read_as_before_and_after_opencv_4_5_4(project):
    net = dnn.readNet("net.cfg", "start.weights")
    names, ids = net.getLayerNames(), net.getUnconnectedOutLayers()
    assert [names[i[0] - 1] for i in ids] == [names[i - 1] for i in ids] == ["yolo_14", "yolo_20"]
    kept = dnn.NMSBoxes([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9], 0.1, 0.4)
    assert [i[0] for i in kept] == list(kept.flatten()) == [1]
    assert [kept[k][0] for k in range(len(kept))] == kept[:, 0].tolist() == [1]


def test_classes_and_scores_read_as_before_and_after_opencv_4_5_4(project):
    model = dnn.DetectionModel("start.weights", "net.cfg")
    model.setInputParams(scale=1 / 255)
    classes, scores, _ = model.detect(cv2.imread("image.png"), 0.25, 0.45)
    for column in (classes, scores):
        plain = np.asarray(column)
        assert [x[0] for x in column] == [x.item() for x in column] == list(column) == list(plain)
        assert (str(column), str(column[0])) == (str(plain), str(plain[0]))
        assert type(column.max()) is type(plain.max())
        assert np.array(list(column)).shape == plain.shape
