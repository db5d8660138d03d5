import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_py.media.images import read_image, write_image
from tests.support import edit

CHECK = "check net.data net.cfg"


def findings(result, severity):
    found = json.loads(result.out)["findings"]
    return [f"{x['file']}:{x['line']}: {x['message']}" for x in found if x["severity"] == severity]


def assert_all_found(lines, patterns):
    assert [p for p in patterns if not any(re.search(p, line) for line in lines)] == [], lines


def test_a_sound_project_passes_with_its_counts_and_pictures(darknet, project):
    result = darknet(f"{CHECK} start.weights -json")
    report = json.loads(result.out)
    assert (report["errors"], report["splits"]["train"]["images"]) == (0, 1)
    assert sum(report["splits"]["train"]["per_class"]) == len(
        Path("image.txt").read_text().splitlines()
    )
    assert [read_image(path).std() > 0 for path in report["pictures"]] == [True, True]
    assert_all_found(
        darknet(CHECK).out.splitlines(), ["note: training will use cpu in fp32", "Errors: 0."]
    )


def test_every_error_is_reported_at_once_with_its_line(darknet, project):
    edit("net.cfg", "filters=24", "filters=255")
    edit("net.cfg", "momentum=", "momentum=high#")
    edit("net.cfg", "mask=3,4,5", "mask=3,4,6")
    edit("net.cfg", "batch=4", "batch=1")
    Path("net.names").write_text("a\nb")
    Path("start.weights").write_text("<html>")
    Path("broken.jpg").write_text("no picture")
    Path("image.txt").write_text("0 .5 .5 .2 .2\n7 .5 .5 .2 .2\n0 48 32 9 9")
    Path("photos").mkdir()
    shutil.copy("image.png", "photos/far.png")
    Path("train.txt").write_text("image.png\nbroken.jpg\n/content/drive/far.png\n")
    result = darknet(f"{CHECK} start.weights -json", status=1)
    errors = findings(result, "error")
    assert sum("set filters=24" in line for line in errors) == 2
    assert_all_found(
        errors,
        [
            r"net.cfg:\d+: momentum must be a number",
            r"net.cfg:\d+: mask names anchor 6",
            r"net.cfg:\d+: batch=1",
            "net.names:.*holds 2 names",
            "start.weights:.*a web page",
            "broken.jpg:.*cannot decode",
            "image.txt:2: class 7",
            "image.txt:3: the box is in pixels",
            "far.png is not found; a file of that name lies in .*photos",
        ],
    )


def test_doubtful_things_are_warnings(darknet, project):
    edit("net.cfg", "[net]", "[net]\nmosiac=1\ncutout=.5")
    for name in ("twin", "bare"):
        shutil.copy("image.png", f"{name}.png")
    for name in ("image", "twin"):
        Path(f"{name}.txt").write_text("0 .5 .5 .005 .9\n0 .5 .5 .9 .01\n0 .5 .5 0 0")
    Path("valid.txt").write_text("twin.png\nbare.png")
    Path("net.data").write_text("classes=4\ntrain=train.txt\nvalid=valid.txt\nnames=net.names")
    keys = "net.steps=99 net.batch=5 yolo.max=2 14.mask=0,1,2 20.mask=3,4,5 19.activation=leaky"
    result = darknet(
        f"{CHECK} expected.weights -json", *(x for key in keys.split() for x in ("-set", key))
    )
    assert_all_found(
        findings(result, "warning"),
        [
            "did you mean mosaic", "step 99 never comes", "has 4 images, not batch=5",
            "swap their masks", "needs activation=linear", "add -clear", "net.data:1: the cfg has",
            "image.txt:3: the box has no area", "bare.txt.*missing", "train list too as image",
            "classes without an example", "boxes are too small", "set max=3", "set auto_anchor=1",
        ],
    )  # fmt: skip
    assert_all_found(findings(result, "note"), [r"net.cfg:\d+: only darknet-py understands cutout"])


def test_small_boxes_in_large_images_get_a_tile_size_that_cures_them(darknet, project):
    write_image(Path("image.png"), np.zeros((1000, 1500, 3), np.uint8))
    Path("image.txt").write_text("".join(f"0 {x / 10} .5 .008 .012\n" for x in range(1, 10)))
    warnings = findings(darknet(f"{CHECK} -set yolo.max=5 -json"), "warning")
    assert_all_found(warnings, ["9 of 9 boxes are too small.*init -tile 288", "set max=9"])
    warnings = findings(darknet(f"{CHECK} -set yolo.max=5 -tile 288 -json"), "warning")
    assert [line for line in warnings if "too small" in line or "max=" in line] == []
    warnings = findings(darknet(f"{CHECK} -tile 640 -json"), "warning")
    assert_all_found(warnings, ["on tiles of 640, 9 of 9 boxes are too small.*tile=288"])


@pytest.mark.parametrize(("large", "severity"), [(9, "warning"), (39, "note")])
def test_a_few_small_boxes_are_only_noted(darknet, project, large, severity):
    Path("image.txt").write_text("0 .5 .5 .02 .02\n" + "0 .5 .5 .3 .3\n" * large)
    found = findings(darknet(f"{CHECK} -json"), severity)
    assert_all_found(found, [f"1 of {large + 1} boxes are too small"])


def test_new_anchors_are_not_advised_for_outputs_that_are_kept(darknet, project):
    Path("image.txt").write_text("0 .5 .5 .9 .04")
    assert_all_found(findings(darknet(f"{CHECK} -json"), "warning"), ["init -anchors"])
    assert "-anchors" not in darknet(f"{CHECK} -set net.keep_boxes=1 -json").out


def test_a_network_that_is_already_large_is_still_advised_to_use_tiles(darknet, project):
    write_image(Path("image.png"), np.zeros((200, 4000, 3), np.uint8))
    Path("image.txt").write_text("0 .5 .5 .0031 .1\n")
    warnings = findings(darknet(f"{CHECK} -width 1024 -quick -json"), "warning")
    assert_all_found(warnings, ["too small.*init -tile 1280"])


def test_the_sheet_names_its_files(darknet, project):
    titles = []
    for name in ("first", "other", "\U0010fffd" + "long" * 40):
        for suffix in (".png", ".txt"):
            shutil.copy(f"image{suffix}", f"{name}{suffix}")
        Path("train.txt").write_text(f"{name}.png", encoding="utf-8")
        sheet = read_image(json.loads(darknet(f"{CHECK} -json").out)["pictures"][0])
        titles.append(sheet[:16] < 128)
    assert all(title[:, :446].any() and not title[:, 446:].any() for title in titles)
    assert (titles[0] != titles[1]).any()


@pytest.mark.parametrize("broken", ["net.cfg", "net.data", "train.txt"])
def test_an_unreadable_file_does_not_hide_the_others_faults(darknet, project, broken):
    edit("net.cfg", "[net]", "[net]\nhue=x")
    Path("image.txt").write_text("cat .5 .5 .1 .1")
    Path(broken).write_bytes("text".encode("utf-16"))
    other = "'cat' is not a number" if broken == "net.cfg" else "hue must be a number"
    assert_all_found(
        findings(darknet(f"{CHECK} -json", status=1), "error"), [f"{broken}.*UTF-8", other]
    )


def test_a_cut_jpeg_an_unlisted_image_and_a_valid_list_that_repeats_train(darknet, project):
    for number in range(4):
        write_image(Path(f"{number}.jpg"), read_image("image.png") // (number + 1))
        shutil.copy("image.txt", f"{number}.txt")
    Path("0.jpg").write_bytes(Path("0.jpg").read_bytes()[:-200])
    Path("train.txt").write_text("image.png\n0.jpg\n1.jpg\n2.jpg")
    Path("net.data").write_text("train=train.txt\nvalid=train.txt")
    warnings = findings(darknet(f"{CHECK} -json"), "warning")
    assert_all_found(warnings, ["0.jpg.*cut short", "in no list: 1, such as 3.jpg"])
    assert sum("in the train list too" in line for line in warnings) == 1


def test_a_device_that_is_not_there_is_an_error(darknet, project):
    result = darknet(f"{CHECK} -json -device tpu", status=1)
    assert_all_found(findings(result, "error"), ["there is no device 'tpu'"])
