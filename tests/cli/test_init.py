import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.data.dataset import load_dataset
from darknet_py.media.images import write_image
from tests.weights.checkpoints import RECORDED

ROOT, NAMES = Path("my set"), ["cat", "no"]
LABEL = "0 0.25 0.5 0.3 0.4\n1 0.6 0.3 0.2 0.2\n"
CORNERS = [(10, 15, 40, 35), (50, 10, 70, 20)]  # in 100x50


def write(path, text):
    (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / path).write_text(text, encoding="utf-8")


def images(folder, numbers=range(10)):
    (ROOT / folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        pixels = np.random.default_rng([number, len(folder)]).integers(
            0, 255, (50, 100, 3), np.uint8
        )
        write_image(ROOT / folder / f"{number}.jpg", pixels)
    return numbers


def plain():
    write("classes.txt", "cat\nno\n")
    for number in images("."):
        write(f"{number}.txt", LABEL)
    return 8, 2


def ultralytics():
    write(
        "data.yaml",
        "path: /content/x\ntrain: ../train/images\nval: [va/images]\nnames: {1: no, 0: cat}",
    )
    for folder, count in (("train", 7), ("va", 3)):
        for number in images(f"{folder}/images", range(count)):
            write(f"{folder}/labels/{number}.txt", LABEL)
    return 7, 3


def coco():
    for split, count in (("train2017", 6), ("val2017", 4)):
        numbers = images(split, range(count))
        boxes = [
            (id_, [a, b, c - a, d - b], 0)
            for id_, (a, b, c, d) in zip((3, 9), CORNERS, strict=True)
        ]
        content = {
            "categories": [{"id": 9, "name": "no"}, {"id": 3, "name": "cat"}],
            "images": [
                {"id": n, "file_name": f"{n}.jpg", "width": 100, "height": 50} for n in numbers
            ],
            "annotations": [
                {"image_id": n, "category_id": id_, "bbox": box, "iscrowd": crowd}
                for n in numbers
                for id_, box, crowd in (*boxes, (3, [0, 0, 99, 49], 1))
            ],
        }
        write(f"annotations/instances_{split}.json", json.dumps(content))
    return 6, 4


def voc():
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}.0</ymax></bndbox>"
    objects = [(*pair, 0) for pair in zip(NAMES, CORNERS, strict=True)] + [("cat", (1, 1, 9, 9), 1)]
    text = "".join(
        f"<object><name>{name}</name><difficult>{hard}</difficult>"
        f"{box.format(*np.add(corners, 1))}</object>"
        for name, corners, hard in objects
    )
    for number in images("JPEGImages"):
        size = "<size><width>100</width><height>50</height></size>" if number % 2 else ""
        write(
            f"Annotations/{number}.xml",
            f"<annotation><filename>old.jpg</filename>{size}{text}</annotation>",
        )
    for name, listed in (("train", "01234"), ("val", "567"), ("test", "89")):
        write(f"ImageSets/Main/{name}.txt", "\r\n".join(listed))
    return 5, 3


def contents():
    return {path: path.read_bytes() for path in ROOT.rglob("*") if path.is_file()}


@pytest.mark.parametrize("make", [plain, ultralytics, coco, voc])
def test_each_format_gives_the_same_project_which_can_be_moved(darknet, make, monkeypatch):
    monkeypatch.setattr("darknet_py.train.speed.seconds_per_image", lambda *_: 0.1)
    counts, before = make(), contents()
    for is_again in (False, True):
        result = darknet("init -crowd skip -recipe darknet", ROOT)
        assert (result.err, "Nothing has changed" in result.out) == ("", is_again)
        assert before.items() <= contents().items()
        before = contents()
    rows = re.findall(r"(?m)^ +(\d+) +(\d+)  (train|valid|left out|in all)", result.out)
    *parts, total = np.array([row[:2] for row in rows], int)
    assert [part[0] for part in parts[:2]] == list(counts)
    assert sum(parts).tolist() == total.tolist() == [10, 30 if make in (coco, voc) else 20]
    assert "Names:  cat, no (2, from" in result.out
    assert "darknet-py download yolov4-tiny.conv.29" in result.out
    assert "about 11 hours on cpu in fp32.\nFaster: -minutes N, " in result.out
    ROOT.rename("moved")
    data, plan = load_data_file("moved/my_set.data"), load_plan("moved/yolov4-tiny-my_set.cfg")
    assert data.class_names(plan) == NAMES
    assert (plan.net.max_batches, plan.net.steps, plan.net.width) == (6000, (4800, 5400), 416)
    for split, count in zip(("train", "valid"), counts, strict=True):
        expected = np.roll(np.loadtxt(LABEL.splitlines() * count), -1, axis=1)
        assert np.allclose(load_dataset(data.existing(split), 2).all_truths, expected)


def test_the_printed_command_trains_yolov5_which_then_detects_and_exports(darknet):
    plain()
    flags = "-model yolov5n -width 64 -height 64 -set net.max_batches=2 -set net.batch=4 -anchors"
    output = darknet(f"init {flags}", ROOT).out
    assert "average IoU of 9" in output
    assert re.search(r"2 iterations of 4 images.* at 64x64.\nIt should take about \d+ ", output)
    assert "For that time, yolov4-tiny suits best" in output
    darknet("", *shlex.split(output.splitlines()[-1])[1:])
    files = ROOT / "yolov5n-my_set.cfg", ROOT / "backup/yolov5n-my_set_final.weights"
    darknet("detect", *files, ROOT / "0.jpg")
    darknet("export -nms", *files, "net.onnx")
    assert Path("predictions.jpg").exists()


@pytest.mark.parametrize(
    ("model", "start"),
    [
        ("yolov4-p6 -recipe darknet", "yolov4-p6.conv.289"),
        ("yolov7-tiny -recipe darknet", "yolov7-tiny.conv.87"),
        ("yolov7-tiny", "yolov7-tiny.weights"),
        ("yolov4-tiny-3l", "yolov4-tiny.conv.29"),
    ],
)
def test_each_model_names_the_weights_that_it_starts_from(darknet, model, start):
    plain()
    download, train = darknet(f"init -quick -model {model}", ROOT).out.splitlines()[-2:]
    assert download.endswith(f"download {start}")
    assert train.endswith(f" {start} -map -device cpu")


def test_only_lines_that_change_what_darknet_would_find_get_a_note(darknet):
    plain()
    output = darknet("init -quick -model mobilenetv3-small", ROOT).out
    assert re.findall("only darknet-py understands (.*)", output) == ["activation=hard_swish"]


def test_a_yolov5_checkpoint_is_fine_tuned_and_its_cfg_outlives_it(darknet):
    plain()
    shutil.copyfile(RECORDED / "release-5.0.pt", "yolov5n.pt")
    darknet("init -quick -model yolov5n.pt -set net.max_batches=2 -set net.batch=4", ROOT)
    # Another network under the same name, as every run's best.pt is.
    shutil.copyfile(RECORDED / "release-7.0-p6.pt", "yolov5n.pt")
    output = darknet("init -quick -model yolov5n.pt -width 128 -height 64", ROOT).out
    training = darknet("", *shlex.split(output.splitlines()[-1])[1:]).out
    assert "0 of 2 classes keep their outputs" in training
    assert (ROOT / "backup/yolov5n-pt-my_set_final.weights").exists()

    Path("yolov5n.pt").unlink()
    before = (ROOT / "yolov5n-pt-my_set.cfg").read_text()
    darknet("init -quick -model yolov5n", ROOT)
    assert (ROOT / "yolov5n-pt-my_set.cfg").read_text() == before


def test_a_project_reads_its_own_files_from_inside_another(darknet, monkeypatch):
    plain()
    darknet("init -quick", ROOT)
    other = shutil.copytree(ROOT, Path("other", ROOT))
    for label in other.glob("[0-9].txt"):
        label.write_text(LABEL * 2)
    shutil.rmtree(other / "results")
    monkeypatch.chdir(ROOT)
    files = Path("..", other, "my_set.data"), Path("..", other, "yolov4-tiny-my_set.cfg")
    report = json.loads(darknet("check -json -quick", *files).out)
    assert report["splits"]["train"]["per_class"] == [16, 16]
    assert {Path(picture).parent for picture in report["pictures"]} == {files[0].parent / "results"}
