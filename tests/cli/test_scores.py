import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_py import Detector
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cli.commands.score import _say_best_threshold
from darknet_py.media.images import encode_jpeg, read_image
from tests.evaluate.report.scenes import NEAR_A, A, scored
from tests.support import edit

FILES = "net.data net.cfg start.weights"


@pytest.fixture
def self_labelled(darknet, project):
    """The image's labels are the network's own most confident boxes."""
    darknet(f"detector test {FILES} image.png -thresh .3 -save_labels -overwrite")


def test_voc_coco_and_imagenet_files_hold_the_same_boxes(darknet, project):
    Path("net.names").write_text("a\n../../b\nc/d\n")
    darknet(f"detector valid {FILES} -out run_")
    files = sorted(path.name for path in Path("results").iterdir())
    assert files == ["run_.._.._b.txt", "run_a.txt", "run_c_d.txt"]
    edit("net.data", "backup=", "eval=coco\nbackup=")
    darknet(f"detector valid {FILES}")
    found = json.loads(Path("results/coco_results.json").read_text())
    coco = np.array([[x["score"], *x["bbox"][:2]] for x in found if x["category_id"] == 1])
    voc = np.loadtxt("results/run_a.txt", usecols=(1, 2, 3))
    np.testing.assert_allclose(voc, coco + np.array([0, 1, 1]), atol=1e-5)
    edit("net.data", "eval=coco", "eval=imagenet")
    darknet(f"detector valid {FILES}")
    imagenet = np.loadtxt("results/imagenet-detection.txt")
    np.testing.assert_array_equal(imagenet[(imagenet[:, :2] == 1).all(axis=1), 2:5], coco)


def test_results_replace_only_earlier_results(darknet, project):
    for _ in range(2):
        darknet(f"detector valid {FILES}")
    Path("net.names").write_text("image\nb\nc\n")
    edit("net.data", "backup=", "results=.\nbackup=")
    Path("notes_b.txt").write_text("my notes")
    Path("net_confusion.png").write_text("my notes")
    Path("annotations.json").write_text('{"images": []}')
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert "is an input" in darknet(f"detector valid {FILES} -out", "", status=1).err
    assert (
        "notes_b.txt: this is not" in darknet(f"detector valid {FILES} -out notes_", status=1).err
    )
    refused = darknet(f"detector map {FILES} -plots", status=1)
    assert "this is not a picture" in refused.err and not refused.out
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    edit("net.data", "backup=", "eval=coco\nbackup=")
    assert "-overwrite" in darknet(f"detector valid {FILES} -out annotations", status=1).err
    darknet(f"detector valid {FILES} -out annotations -overwrite")


def test_a_format_that_is_not_served_is_refused(darknet, project):
    edit("net.data", "backup=", "eval=kitti\nbackup=")
    assert re.search(
        r"net.data:\d: eval=kitti is not", darknet(f"detector valid {FILES}", status=1).err
    )


def test_recall_finds_the_networks_own_boxes(darknet, self_labelled):
    line = darknet(f"detector recall {FILES}").err
    found, total = map(int, re.match(r" +0 +(\d+) +(\d+)\tRPs/Img: \S+\tIOU: ", line).groups())
    assert total >= found > 0.6 * total


def test_a_score_of_the_training_images_says_so(darknet, project):
    assert "training images" not in darknet(f"detector map {FILES}").out
    edit("net.data", "valid=", "# valid=")
    assert "these are the training images" in darknet(f"detector map {FILES}").out


def test_coco_figures_from_labels_and_plots(darknet, self_labelled):
    result = darknet(f"detector map -coco {FILES} -plots")
    figures = re.findall(r"\] = (\S+)", result.out)
    assert len(figures) == 12
    assert float(figures[1]) > 0.2
    for name in ("precision_recall", "confusion"):
        assert read_image(f"results/net_{name}.png").std() > 0


@pytest.mark.parametrize(
    ("text", "message"), [("{\n,", "a.json:2: this is not JSON"), ("{}", "'categories' is missing")]
)
def test_a_bad_annotations_file_is_named(darknet, project, text, message):
    Path("a.json").write_text(text)
    assert message in darknet(f"detector map {FILES} -coco a.json", status=1).err


def test_a_coco_file_of_text_gives_the_figures_of_the_labels(darknet, self_labelled):
    labels, names = np.loadtxt("image.txt"), Path("net.names").read_text().split()
    boxes = np.hstack([labels[:, 1:3] - labels[:, 3:] / 2, labels[:, 3:]]) * (96, 64, 96, 64)
    content = {
        "images": [{"id": 5, "file_name": "image.png"}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"image_id": "5", "category_id": f"{label[0]:.0f}", "bbox": list(map(str, box))}
            for label, box in zip(labels, boxes, strict=True)
        ],
    }
    Path("a.json").write_text(json.dumps(content))
    expected = darknet(f"detector map {FILES} -coco").out
    assert darknet(f"detector map {FILES} -coco a.json").out == expected


def test_calc_anchors_finds_the_clusters_in_darknets_files(darknet, project):
    sizes = np.repeat([[0.5, 0.25], [0.1, 0.2]], 30, 0)
    sizes += np.random.default_rng(0).normal(0, 0.002, sizes.shape)
    Path("image.txt").write_text("".join(f"1 .5 .5 {w} {h}\n" for w, h in sizes))
    output = darknet(
        "detector calc_anchors net.data -num_of_clusters 2 -width 100 -height 200 -show"
    )
    assert Path("anchors.txt").read_text() == " 10, 40,  50, 50"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 0, 60, 0"
    assert float(re.search(r"avg IoU = (\S+) %", output.out)[1]) > 95
    assert read_image("anchors.png").std() > 0


def test_map_and_check_count_flawed_images_that_are_not_the_first(darknet, self_labelled):
    pixels = read_image("image.png")
    Path("cut.jpg").write_bytes(encode_jpeg(pixels)[:-40])
    Image.fromarray(pixels[..., 0].astype(np.uint16) << 4).save("dark.png")
    for stem in ("cut", "dark"):
        Path(f"{stem}.txt").write_text(Path("image.txt").read_text())
    load_data_file("net.data").valid.write_text("image.png\ncut.jpg\ndark.png\n")
    assert darknet(f"detector map {FILES}").err.count("2 images have flaws") == 1
    findings = json.loads(darknet("check net.data net.cfg -json").out)["findings"]
    flawed = {Path(one["file"]).name for one in findings if one["topic"] == "flawed images"}
    assert flawed == {"cut.jpg", "dark.png"}


def test_the_json_and_the_page_hold_the_figures_of_the_text(darknet, self_labelled):
    plain = darknet(f"detector map {FILES}").out
    output = darknet(f"detector map {FILES} -report new/r.html -out r.json").out
    assert output == f"{plain}Saved r.json\nSaved {Path('new/r.html')}\n"
    facts = json.loads(Path("r.json").read_text())
    assert f"(mAP@0.50) = {facts['mean_ap']:f}," in plain
    assert f"best threshold: -thresh {facts['thresholds']['best']['threshold']:.2f} " in plain
    for name, one in facts["classes"].items():
        assert (
            f"name = {name}, ap = {one['ap']:.2%}   \t (TP = {one['tp']}, FP = {one['fp']})"
            in plain
        )
    assert f"<dd>{facts['mean_ap']:.1%}</dd>" in Path("new/r.html").read_text("utf-8")


def test_map_says_so_where_darknets_lines_differ_at_the_best_threshold(capsys):
    confident, faint = (A, 0, 0.9), (NEAR_A, 0, 0.1)
    _say_best_threshold(scored(([(A, 0)], [confident, faint])))
    assert capsys.readouterr().out.endswith("-thresh 0.50 gives F1 1.00 (P 1.00, R 1.00)\n")
    _say_best_threshold(scored(([(A, 0)], [faint, confident])))
    assert "R 1.00)\n at 0.50 Darknet's lines above say 0.00," in capsys.readouterr().out


def test_an_image_in_place_of_a_list_is_named_as_such(darknet, project):
    result = darknet(f"detector map {FILES} -valid image.png", status=1)
    assert "image.png: this is one image" in result.err


def test_a_report_replaces_only_an_earlier_report(darknet, project):
    for _ in range(2):
        darknet(f"detector map {FILES} -report r.html -out r.json")
    Path("mine.html").write_text("<!DOCTYPE html><p>mine")
    Path("mine.json").write_text('{"images": []}')
    for flags, message in (
        ("-report mine.html", "-overwrite"),
        ("-out mine.json", "-overwrite"),
        ("-report image.txt -overwrite", "is an input"),
        ("-report both -out both", "two outputs"),
    ):
        refused = darknet(f"detector map {FILES} {flags}", status=1)
        assert message in refused.err and not refused.out
    darknet(f"detector map {FILES} -report mine.html -out mine.json -overwrite")


def test_any_folder_or_list_can_be_scored(darknet, self_labelled):
    Path("test").mkdir()
    for stem in ("whole", "broken"):
        for suffix in (".png", ".txt"):
            shutil.copy(f"image{suffix}", f"test/{stem}{suffix}")
    Path("test/broken.png").write_text("no image")
    Path("test.txt").write_text("test/whole.png\n")
    assert darknet(f"detector map {FILES} -valid test.txt") == darknet(f"detector map {FILES}")

    darknet(f"detector map {FILES} -valid test -out r.json -report r.html")
    facts = json.loads(Path("r.json").read_text())
    is_unreadable = {Path(one["file"]).stem: "unreadable" in one for one in facts["images"]}
    assert is_unreadable == {"broken": True, "whole": False}
    assert "broken" not in json.dumps(facts["suspects"])


def test_difficult_boxes_go_only_with_the_valid_list(darknet, self_labelled):
    valid = load_data_file("net.data").valid
    edit("net.data", "backup=", f"difficult={valid}\nbackup=")
    shutil.copy(valid, "test.txt")
    assert not darknet(f"detector map {FILES} -valid ./{valid}").err
    assert "not applied to test.txt" in darknet(f"detector map {FILES} -valid test.txt").err


def test_a_class_filter_leaves_the_chosen_classes_as_they_were(darknet, self_labelled):
    darknet(f"detector map {FILES} -out all.json")
    everything = json.loads(Path("all.json").read_text())["classes"]
    name = max(everything, key=lambda name: everything[name]["ap"])
    output = darknet(f"detector map {FILES} -classes {name} -out one.json -coco").out
    facts = json.loads(Path("one.json").read_text())
    assert re.findall(r"name = (\S+),", output) == [*facts["classes"]] == [name]
    assert (facts["mean_ap"], facts["truths"]) == (
        everything[name]["ap"],
        everything[name]["truths"],
    )
    assert facts["images"][0]["truths"] == facts["truths"] and facts["coco"][1] > 0.2
    assert {suspect["class"] for suspect in facts["suspects"]} <= {name}

    detector = Detector("net.cfg", "start.weights", device="cpu")
    assert detector.val("net.data", classes=[name], coco=True).to_dict() == facts
