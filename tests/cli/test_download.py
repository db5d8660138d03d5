import hashlib
import io
import json
import shutil
import signal
import time
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.data.dataset import load_dataset
from darknet_py.weights.layout import layer_ends
from darknet_py.weights.official import BACKBONES, OFFICIAL_FILES, backbone_layers
from darknet_py.weights.tools import random_weights, write_backbone
from tests.files.servers import STALL, unreliable_server
from tests.support import finish, posix_only, serving, start

TINY = Path("server/darknet_yolo_v4_pre/yolov4-tiny.weights")


@pytest.fixture
def mirror(monkeypatch):
    TINY.parent.mkdir(parents=True)
    with serving("server") as url:
        monkeypatch.setenv("DARKNET_PY_MIRROR", url)
        yield url


def test_a_missing_official_file_names_its_download_and_is_then_found(
    darknet, project, mirror, tiny_weights
):
    shutil.copy(tiny_weights, TINY)
    detect = "detect cfg/yolov4-tiny.cfg yolov4-tiny.weights image.png"
    assert "get it with: darknet-py download yolov4-tiny\n" in darknet(detect, status=1).err
    darknet(f"download yolov4-tiny -mirror {mirror}")
    darknet(detect)


def test_a_detector_by_name_alone(mirror, tiny_weights):
    shutil.copy(tiny_weights, TINY)
    assert Detector("yolov4-tiny").names[16] == "dog"
    with pytest.raises(DarknetError, match="did you mean yolov4-tiny"):
        Detector("yolov4tiny")


def test_nothing_wrong_is_kept_and_nothing_of_the_users_replaced(darknet, mirror):
    assert "the server answers 404" in darknet("download yolov4-tiny", status=1).err
    TINY.write_text("<html>")
    assert "6 bytes instead of 24,251,276" in darknet("download yolov4-tiny", status=1).err
    TINY.write_bytes(bytes(24_251_276))
    assert "wrong checksum" in darknet("download yolov4-tiny", status=1).err
    assert list(Path("downloads").iterdir()) == []
    Path(TINY.name).write_text("mine")
    assert "not the official file" in darknet("download yolov4-tiny -out .", status=1).err
    assert Path(TINY.name).read_text() == "mine"


def test_coco_is_fetched_and_laid_out_for_coco_data(darknet, mirror, testdata):
    source, splits = testdata / "datasets/coco74", ("train2017", "val2017")
    for folder in ("annotations", "zips"):
        Path("server", folder).mkdir()
    assert any(
        x["iscrowd"] for x in json.loads((source / "instances.json").read_text())["annotations"]
    )
    with ZipFile("server/annotations/annotations_trainval2017.zip", "w") as annotations:
        for split in splits:
            annotations.write(source / "instances.json", f"annotations/instances_{split}.json")
            with ZipFile(f"server/zips/{split}.zip", "w") as archive:
                for image in source.glob("images/*.jpg"):
                    archive.write(image, f"{split}/{image.name}")
    darknet("download coco")
    shutil.rmtree("server/zips")
    darknet("download coco")
    expected = load_dataset(source / "valid.txt", 80).all_truths
    for split in ("train", "valid"):
        ours = load_dataset(load_data_file("cfg/coco.data").existing(split), 80)
        assert np.allclose(ours.all_truths, expected, atol=2e-6)


def test_a_damaged_archive_resumes_and_is_not_unpacked_as_if_whole(darknet, monkeypatch):
    monkeypatch.setattr("darknet_py.files.transfer._STALL_SECONDS", 0.3)
    with ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("annotations/a.json", b"right" * 1000)
    with unreliable_server(
        packed.getvalue().replace(b"right", b"wrong", 1), [(STALL, 900)]
    ) as server:
        error = darknet(f"download coco -mirror {server.url}", status=1).err
    assert server.starts == [0, 900]
    assert "it is damaged (Bad CRC-32" in error
    assert Path("data/coco/annotations/a.json").stat().st_size < 5000


@posix_only
def test_a_hang_up_leaves_only_what_the_next_run_resumes():
    incomplete = Path("downloads/yolov4-tiny.weights.incomplete")
    with unreliable_server(bytes(24_251_276), [(STALL, 10**6)]) as server:
        process = start(f"download yolov4-tiny -mirror {server.url}")
        while process.poll() is None and not (incomplete.exists() and incomplete.stat().st_size):
            time.sleep(0.02)
        process.send_signal(signal.SIGHUP)
        assert finish(process, status=130).err == ""
    assert list(incomplete.parent.iterdir()) == [incomplete]


def write_stand_in(name):
    """Puts random weights on the mirror, in place of an official file."""
    official = OFFICIAL_FILES[name]
    plan, path = load_plan(f"cfg/{official.model}.cfg"), Path("server", official.folder, name)
    path.parent.mkdir(exist_ok=True)
    write_backbone(random_weights(plan), plan, len(plan.layers), path)
    return path


@pytest.mark.parametrize("name", OFFICIAL_FILES)
def test_each_official_size_is_that_of_its_cfg(name):
    official = OFFICIAL_FILES[name]
    ends = layer_ends(load_plan(f"cfg/{official.model}.cfg"))
    assert official.size == 20 + ends[backbone_layers(name) - 1 if ".conv." in name else -1]


@pytest.mark.parametrize("model", BACKBONES)
def test_each_backbone_fits_its_model_and_leaves_out_the_classes(model):
    name = BACKBONES[model]
    count, plan = backbone_layers(name), load_plan(f"cfg/{model}.cfg")
    source = load_plan(f"cfg/{OFFICIAL_FILES[name].model}.cfg")
    assert [x.arrays for x in plan.layers[:count]] == [x.arrays for x in source.layers[:count]]
    assert count <= min(plan.raw_outputs)


def test_a_backbone_without_an_address_is_cut_from_the_whole_weights(darknet, mirror, monkeypatch):
    whole = write_stand_in("yolov7-tiny.weights")
    assert "wrong checksum" in darknet("download yolov7-tiny.conv.87", status=1).err
    sha256 = hashlib.sha256(whole.read_bytes()).hexdigest()
    monkeypatch.setitem(
        OFFICIAL_FILES, whole.name, OFFICIAL_FILES[whole.name]._replace(sha256=sha256)
    )
    for _ in range(2):
        darknet("download yolov7-tiny.conv.87")
    assert Path("downloads/yolov7-tiny.conv.87").read_bytes() == whole.read_bytes()[:17_843_092]
    assert Detector("yolov7-tiny", device="cpu").weights.name == whole.name


def test_a_file_without_a_checksum_is_checked_against_its_cfg(darknet, mirror, monkeypatch):
    name = "yolov3-tiny.weights"  # smaller than any that really has none
    monkeypatch.setitem(OFFICIAL_FILES, name, OFFICIAL_FILES[name]._replace(sha256=None))
    path = write_stand_in(name)
    data = path.read_bytes()
    path.write_bytes(data[:-4])
    assert "bytes instead of 35,434,956" in darknet("download yolov3-tiny", status=1).err
    for wrong in (bytes(len(data)), data[:-4] + b"\xff" * 4):
        path.write_bytes(wrong)
        assert "does not hold valid weights" in darknet("download yolov3-tiny", status=1).err
    path.write_bytes(data)
    darknet("download yolov3-tiny")
    assert Path("downloads", name).read_bytes() == data
