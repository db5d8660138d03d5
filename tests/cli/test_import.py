"""`import`, and the other places that take a YOLOv5 checkpoint."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import Detector
from darknet_py.cfg.plan import load_plan
from tests.cli.test_recorded_detections import paired_share
from tests.support import run_python, write_photograph
from tests.weights.checkpoints import RECORDED


@pytest.fixture
def best():
    return Path(shutil.copyfile(RECORDED / "release-5.0.pt", "best.pt"))


def test_the_three_files_find_what_the_checkpoint_finds(darknet, best):
    assert darknet("import best.pt out/v1.2.cfg").err == ""
    photograph = write_photograph("photograph.jpg")
    direct = Detector(best, device="cpu")(photograph, conf=0.001)
    imported = Detector("out/v1.2.cfg", "out/v1.2.weights", "out/v1.2.names", device="cpu")
    found = imported(photograph, conf=0.001)
    assert found.names == direct.names == ["red", "green", "blue"]
    assert len(found)
    assert np.array_equal(found.xyxy, direct.xyxy)


def test_nothing_is_replaced_unasked_and_a_refusal_writes_nothing(darknet, best):
    Path("net.names").write_text("mine")
    assert "net.names: this file exists" in darknet("import best.pt net", status=1).err
    assert "use 96 or 128" in darknet("import best.pt x -width 100", status=1).err
    assert "is a folder" in darknet("import best.pt out/", status=1).err
    assert sorted(x.name for x in Path().iterdir()) == ["best.pt", "net.names"]
    darknet("import best.pt net -overwrite -width 320 -height 256")
    assert (load_plan("net.cfg").net.width, load_plan("net.cfg").net.height) == (320, 256)


def test_a_network_that_darknet_cannot_run_says_so(darknet):
    result = darknet("import", RECORDED / "release-3.1.pt", "old")
    assert "activation=hard_swish, so Darknet and OpenCV cannot run" in result.err


def test_a_checkpoint_and_its_imported_weights_each_stand_alone(darknet, best):
    darknet("import best.pt net")
    assert darknet("info best.pt").out == darknet("info net.weights").out
    assert darknet("info net.cfg").out == darknet("info net.weights").out


def test_it_needs_no_torch(best):
    run = "from darknet_py.cli.main import main; main(['import', 'best.pt', 'net'])"
    assert "Wrote" in run_python("-c", f"import sys; sys.modules['torch'] = None; {run}").out


def test_the_real_yolov5n_finds_its_recorded_boxes(darknet, testdata):
    darknet("import", testdata / "models/yolov5n.pt", "n")
    coco = testdata / "datasets/coco74"
    squares = []
    for entry in (coco / "valid.txt").read_text().split()[:20]:
        squares.append(f"{Path(entry).stem}.bmp")
        image = cv2.imread(str(coco / entry))
        cv2.imwrite(
            squares[-1], cv2.resize(image, (640, 640), interpolation=cv2.INTER_LINEAR_EXACT)
        )
    darknet("detector test", coco / "coco.data", "n.cfg", "n.weights", *squares, "-out", "n.json")
    assert paired_share("n.json", testdata / "parity/yolov5/yolov5n.json") >= 0.97
