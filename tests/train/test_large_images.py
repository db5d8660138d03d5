"""Runs on images that are much larger than the network."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import Detector
from darknet_py.cfg.plan import load_plan
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.media import images
from darknet_py.train.validation_images import ValidationImages

KEYS = {"shrink": 1.5, "shuffle": 1, "precise_bn": 4, "checkpoint_interval": 5, "exposure": 2}
KEYS = {f"net.{name}": value for name, value in KEYS.items()}
FINAL = Path("backup/net_final.weights")


@pytest.fixture
def photographs(project):
    picture, rng = cv2.resize(cv2.imread("image.png"), (601, 450)), np.random.default_rng(0)
    for number in range(6):
        cv2.imwrite(f"{number}.jpg", cv2.add(picture, rng.integers(0, 40, picture.shape, "B")))
        Path(f"{number}.txt").write_text(Path("image.txt").read_text())
    Path("image.txt").unlink()
    Path("train.txt").write_text("0.jpg\n1.jpg\n2.jpg\n3.jpg\n")
    Path("valid.txt").write_text("4.jpg\n5.jpg\n")
    lines = [x for x in Path("net.data").read_text().splitlines() if not x.startswith("valid")]
    Path("net.data").write_text("\n".join([*lines, "valid=valid.txt"]))


def test_each_is_decoded_once_and_the_last_score_is_that_of_map(photographs, monkeypatch):
    reads, read, scores = Counter(), images.read_bytes, []
    monkeypatch.setattr(images, "read_bytes", lambda *x: reads.update([str(x[0])]) or read(*x))
    detector = Detector("net.cfg", "start.weights", device="cpu")
    detector.train("net.data", set=KEYS, on_evaluation=scores.append, progress=False)
    # The first image of each list is also read to see that the list is usable.
    assert [reads[f"{number}.jpg"] for number in range(6)] == [2, 1, 1, 1, 2, 1]
    after = detector.val("net.data")
    assert len(scores) == 3
    assert scores[-1].details.detection_count == after.detection_count > 0
    assert scores[-1].value == after.mean_ap


def test_neither_the_cache_nor_workers_nor_a_resume_change_anything(darknet, photographs):
    flags = " ".join(f"-set {key}={value}" for key, value in KEYS.items()) + " -map"
    results = set()
    for more in ("start.weights -cache 0", "start.weights -workers 1", "backup/net_last.weights"):
        out = darknet(f"detector train net.data net.cfg {more} {flags}").out
        results.add(
            (FINAL.read_bytes(), out.rpartition("detections_count")[2].split("New")[0][:200])
        )
    assert len(results) == 1


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("letter_box", [0, 1])
def test_a_kept_image_gives_the_boxes_of_the_whole_one(photographs, backend, letter_box):
    plan = load_plan("net.cfg", [f"net.letter_box={letter_box}"])
    predictor = Predictor(Runtime("cpu", "fp32", backend).load(plan, "expected.weights"))
    kept = ValidationImages(plan.net, 1, 1).read("4.jpg").pixels
    ours, theirs = predictor.candidates([kept, images.read_image("4.jpg")], 0)
    assert kept.shape[0] == 64 and len(ours) > 0
    assert np.allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_only_as_many_are_kept_as_fit_and_a_changed_file_is_read_again(photographs):
    kept = ValidationImages(load_plan("net.cfg").net, 2, budget_mb=0.1)
    first, second = kept.read("4.jpg"), kept.read("5.jpg")
    assert (kept.read("4.jpg") is first, kept.read("5.jpg") is second) == (True, False)
    Path("4.jpg").write_bytes(Path("5.jpg").read_bytes())
    assert np.array_equal(kept.read("4.jpg").pixels, second.pixels)
