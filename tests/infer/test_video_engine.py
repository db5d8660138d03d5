"""Where a recurrent network's state is kept, and where it must not be."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_float
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import Detector
from darknet_py.compat import darknet as stand_in
from darknet_py.compat import dnn
from darknet_py.infer.image_list import candidates_in_list
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.infer.video_engine import for_video
from tests.parity import recorded
from tests.parity.forward import load_recording
from tests.support import BACKEND_NAMES, PARITY, write_video

IMAGE = np.random.default_rng(0).integers(0, 255, (24, 32, 3), np.uint8)


@pytest.fixture
def crnn():
    """Leaves crnn.cfg and recorded.weights in the working directory."""
    shutil.copy(PARITY / "kinds/crnn.cfg", ".")
    recording, plan, weights = load_recording("crnn.cfg", PARITY / "kinds/crnn.npz")
    return recording, plan, weights, recorded.make_frames(recording["input_shape"], 4)


@pytest.mark.parametrize("backend", BACKEND_NAMES)
def test_videos_that_share_an_engine_do_not_share_their_state(crnn, backend):
    _, plan, weights, frames = crnn
    engine = Runtime("cpu", backend=backend).build(plan, weights)

    def play(video):
        own = for_video(engine)
        return np.array([own(frame) for frame in video])

    videos = [frames, frames[::-1].copy()] * 2
    with ThreadPoolExecutor(4) as pool:
        played = list(pool.map(play, videos))
    for video, outputs in zip(videos, played, strict=True):
        assert np.array_equal(outputs, play(video))
        assert np.allclose(outputs[0], engine(video[0]), atol=1e-5)
        assert not np.allclose(outputs[1], engine(video[1]), atol=1e-3)
    side_by_side = play(np.concatenate(videos[:2], axis=1))
    assert np.allclose(side_by_side, np.concatenate(played[:2], axis=1), atol=1e-5)


def test_a_frame_of_another_size_starts_afresh(crnn):
    _, plan, weights, frames = crnn
    engine = Runtime("cpu", backend="torch").build(plan, weights)
    video, smaller = for_video(engine), frames[1][..., :16].copy()
    video(frames[0])
    assert np.allclose(video(smaller), engine(smaller), atol=1e-5)


def test_a_detector_keeps_state_only_within_one_stream(crnn):
    write_video("same.avi", [IMAGE] * 3)
    detector = Detector("crnn.cfg", "recorded.weights", device="cpu")
    before = detector(IMAGE).confidence.tolist()
    first, again = ([x.confidence.tolist() for x in detector.stream("same.avi")] for _ in "12")
    assert first == again
    assert first[0] != first[1]
    assert [x.confidence.tolist() for x in detector([IMAGE, IMAGE])] == [before, before]


def test_demo_follows_the_frames_and_test_does_not(crnn, darknet):
    write_video("same.avi", [IMAGE] * 2)
    cv2.imwrite("a.png", IMAGE)
    Path("net.data").write_text("classes = 2")
    files = "net.data crnn.cfg recorded.weights"
    darknet(f"detector demo {files} same.avi -dont_show -json_file_output demo.json")
    darknet(f"detector test {files} -dont_show -out test.json", stdin=b"a.png\na.png\n")
    demo, test = (json.loads(Path(f"{name}.json").read_text()) for name in ("demo", "test"))
    assert demo[0]["objects"] != demo[1]["objects"]
    assert test[0]["objects"] == test[1]["objects"] != []


@pytest.mark.parametrize("track", [0, 1])
def test_a_dataset_is_a_video_if_the_cfg_says_so(crnn, track):
    _, plan, weights, _ = crnn
    cv2.imwrite("a.png", IMAGE)
    predictor = Predictor(Runtime("cpu").build(plan.with_keys([f"net.track={track}"]), weights))
    first, second = candidates_in_list(predictor, ["a.png"] * 2, Path("valid.txt"), 0)
    assert np.array_equal(first[1], second[1]) != track


def test_the_stand_ins_follow_the_calls_on_one_network(crnn):
    recording, _, _, frames = crnn
    stand_in.set_gpu(-1)
    network = stand_in.load_net("crnn.cfg", "recorded.weights")
    net = dnn.readNetFromDarknet("crnn.cfg", "recorded.weights")
    for frame in frames:
        stand_in.network_predict(network, frame.ctypes.data_as(POINTER(c_float)))
        net.setInput(frame)
        assert np.array_equal(net.forward(), net.forward())
    boxes = stand_in.get_network_boxes(network, 1, 1, 0.25, 0.5, None, 1, None)
    scores = sorted(score for _, score, _ in stand_in.remove_negatives(boxes, "ab", len(boxes)))
    assert scores == pytest.approx(np.sort(recording["decoded"][:, 1]), abs=1e-4)
    inner = recorded.sample(net.forward("crnn_3"), 3, 256)
    assert inner == pytest.approx(recording["samples"][3], abs=1e-3)


def test_reset_rnn_forgets_the_frames(crnn):
    stand_in.set_gpu(-1)
    network = stand_in.load_net(b"crnn.cfg", b"recorded.weights")
    frame = crnn[3][0].ctypes.data_as(POINTER(c_float))
    first, second = (stand_in.network_predict(network, frame).outputs for _ in range(2))
    stand_in.reset_rnn(network)
    assert np.array_equal(stand_in.network_predict(network, frame).outputs, first)
    assert not np.array_equal(first, second)
