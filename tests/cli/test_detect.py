import json
import os
import re
import shutil
from pathlib import Path

import pytest

from darknet_py.media.images import read_image

TEST = "detector test net.data net.cfg start.weights"


def frames():
    return json.loads(Path("out.json").read_text())


def test_one_image_prints_boxes_and_saves_a_picture(darknet, project):
    result = darknet(f"{TEST} image.png -thresh .3 --ext_output -out out.json")
    assert (result.status, result.err) == (0, "")
    lefts = [int(left) for left in re.findall(r"%\t\(left_x: +(-?\d+)", result.out)]
    assert lefts == sorted(lefts)
    assert len(lefts) == len(frames()[0]["objects"]) > 0
    assert read_image("predictions.jpg").shape == read_image("image.png").shape


def test_a_list_on_stdin_as_people_save_it(darknet, project):
    Path("my set").mkdir()
    shutil.copy("image.png", "my set/猫.png")
    listed = '\ufeffimage.png\r\n\r\n"my set\\猫.png" \r\nmy set'
    assert darknet(f"{TEST} -out out.json", stdin=listed.encode()).status == 0
    assert [frame["frame_id"] for frame in frames()] == [1, 2, 3]
    assert frames()[0]["objects"] == frames()[1]["objects"] == frames()[2]["objects"] != []


@pytest.mark.skipif(os.name != "posix", reason="Windows forbids such names")
def test_a_path_with_quotes_and_backslashes_comes_out_as_it_was_written(darknet, project):
    shutil.copy("image.png", 'a"b\\c.png')
    assert darknet(f"{TEST} -out out.json", './a"b\\c.png').status == 0
    assert frames()[0]["filename"] == './a"b\\c.png'


def test_an_unreadable_image_in_a_list_keeps_its_place(darknet, project):
    result = darknet(f"{TEST} -out out.json", stdin=b"gone.jpg\nimage.png\n")
    assert result.status == 1
    assert "gone.jpg: cannot read it" in result.err
    assert [frame.get("unreadable") for frame in frames()] == [True, None]
    assert Path("bad.list").read_text() == "gone.jpg\n"


def test_an_error_leaves_an_earlier_result_alone(darknet, project):
    Path("out.json").write_text("[1]")
    assert "not UTF-8" in darknet(f"{TEST} -out out.json", stdin="a.png".encode("utf-16")).err
    assert frames() == [1]


def test_names_stay_text_and_dont_show_hides_a_class(darknet, project):
    name = 'é "a\\b" [red]\x1b[2J'
    Path("net.names").write_text(f"{name}\ndont_show 1\ndont_show 2\n", encoding="utf-8")
    result = darknet(f"{TEST} image.png -thresh .1 -out out.json")
    assert {entry["name"] for entry in frames()[0]["objects"]} == {name}
    assert '"a\\b" [red]\\x1b[2J: ' in result.out
    assert "dont_show" not in result.out


@pytest.mark.parametrize(
    "target", ["start.weights", "net.cfg", "net.names", "train.txt", "image.png", "image.txt"]
)
def test_out_never_overwrites_an_input(darknet, project, target):
    before = Path(target).read_bytes()
    assert "an input of the command" in darknet(f"{TEST} image.png -out {target}").err
    assert Path(target).read_bytes() == before


def test_partial_never_overwrites_an_input_or_invents_layers(darknet, project):
    assert "an input of" in darknet("partial net.cfg start.weights ./start.weights 3").err
    assert darknet("partial net.cfg start.weights three 3").status == 0
    assert "only the first 3" in darknet("partial net.cfg three more 9").err
    assert "has 21 layers" in darknet("partial net.cfg start.weights more 22").err


def test_detect_uses_class_numbers_where_cocos_names_do_not_fit(darknet, project):
    result = darknet("detect net.cfg start.weights image.png -out out.json")
    assert (result.status, result.err) == (0, "")
    assert all(entry["name"] == str(entry["class_id"]) for entry in frames()[0]["objects"])
    assert 0.24 < min(entry["confidence"] for entry in frames()[0]["objects"]) < 0.25


def test_map_reads_the_difficult_list_and_counts_unreadable_images_as_missed(darknet, project):
    def counts():
        output = darknet("detector map net.data net.cfg start.weights").out
        return [int(count) for count in re.findall(r"_count = (\d+)", output)]

    detections, truths = counts()
    Path("broken.jpg").write_text("not a picture")
    shutil.copy("image.txt", "broken.txt")
    Path("train.txt").write_text("image.png\nbroken.jpg\n")
    assert counts() == [detections, 2 * truths]

    Path("hard.txt").write_text("".join(f"0 .{x} .5 .2 .4\n" for x in range(1, 10)))
    Path("difficult.txt").write_text("hard.jpg\nnone.jpg\n")
    Path("net.data").write_text("valid=train.txt\ndifficult=difficult.txt")
    assert counts()[0] < detections


def copies(*paths):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("image.png", path)


def test_a_pattern_saves_one_picture_each_even_for_namesakes(darknet, project):
    copies("set/a/x.png", "set/b/x.png", "set/b/y.png")
    assert darknet(f"{TEST} set/*/*.png -save_dir out").status == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["x.jpg", "x_2.jpg", "y.jpg"]
    assert "among the images" in darknet(f"{TEST} set/b -save_dir set/b").err


def test_save_labels_keeps_existing_files_unless_told(darknet, project):
    copies("set/new.png", "set/old.png")
    Path("set/old.txt").write_text("mine")
    assert "-overwrite replaces" in darknet(f"{TEST} set -save_labels").err
    assert Path("set/old.txt").read_text() == "mine"
    assert re.fullmatch(r"([012]( -?\d\.\d{4}){4}\n)+", Path("set/new.txt").read_text())
    darknet(f"{TEST} set -save_labels -overwrite")
    assert Path("set/old.txt").read_text() == Path("set/new.txt").read_text()
