"""The files with which LabelImg and CVAT open what -save_labels wrote."""

import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.datasets.writers.predictions import Labelling, LabelSaver
from darknet_py.datasets.writers.unreviewed import unreviewed
from darknet_py.errors import DarknetError
from darknet_py.files.outputs import Outputs

SAVE = "detector test net.data net.cfg start.weights -save_labels"
NAMES = "car\nbus\ndog\n"
DRAWN = "1 .5 .5 .1 .1\n"


@pytest.fixture(autouse=True)
def photos(project):
    Path("net.names").write_text(NAMES)
    Path("set/sub").mkdir(parents=True)
    for name in ("a.png", "b.png", "sub/猫.png"):
        shutil.copy("image.png", f"set/{name}")


def archived():
    with ZipFile("cvat_labels.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_each_folder_gets_a_class_list_and_the_archive_has_kept_labels_too(darknet):
    Path("set/b.txt").write_bytes(b"\xef\xbb\xbf1 .5 .5 .1 .1\r\n")
    darknet(f"{SAVE} set set/sub")
    assert Path("set/classes.txt").read_text() == Path("set/sub/classes.txt").read_text() == NAMES
    files = archived()
    assert files["obj.names"] == NAMES
    assert "train = data/train.txt\nnames = data/obj.names" in files["obj.data"]
    assert files["train.txt"].split() == [
        f"data/obj_train_data/{name}.png" for name in ("a", "b", "sub/猫")
    ]
    assert files["obj_train_data/sub/猫.txt"] == Path("set/a.txt").read_text() != ""
    assert files["obj_train_data/b.txt"] == "1 .5 .5 .1 .1\n"
    darknet(SAVE, *Path("set").glob("*.*"), "cvat_labels.zip")  # as a shell expands set/*
    assert len(archived()["train.txt"].split()) == 2


def test_a_users_longer_list_stays_and_a_shorter_one_grows(darknet):
    longer = b"\xef\xbb\xbfcar\r\nbus\r\ndog\r\ncat"
    Path("set/classes.txt").write_bytes(longer)
    Path("set/sub/classes.txt").write_text("car\n")
    assert "'bus', 'dog' are added" in darknet(f"{SAVE} set set/sub").err
    assert Path("set/classes.txt").read_bytes() == longer
    assert Path("set/sub/classes.txt").read_text() == NAMES
    assert archived()["obj.names"] == NAMES + "cat\n"


def classes_in(label):
    """The name of each box, by the list beside the label file."""
    names = Path(label).with_name("classes.txt").read_text().splitlines()
    return [names[int(line.split()[0])] for line in Path(label).read_text().splitlines()]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("set/sub/classes.txt", "Dog\ncat\ncar\n"),
        ("set/set.names", "Dog\ncat\ncar\n"),
        ("set/data.yaml", "names: {0: Dog, 1: cat, 2: car}"),
    ],
)
def test_labels_are_written_by_name_in_the_projects_numbers(darknet, file, text):
    darknet(f"{SAVE} set -thresh .05")
    expected = classes_in("set/a.txt")
    assert set(expected) == {"car", "bus", "dog"}
    Path("set/classes.txt").unlink()
    Path(file).write_text(text)
    darknet(f"{SAVE} set/sub -thresh .05")
    assert Path("set/sub/classes.txt").read_text() == "Dog\ncat\ncar\nbus\n"
    assert [name.lower() for name in classes_in("set/sub/猫.txt")] == expected


def test_overwrite_keeps_the_drawn_boxes_aside(darknet):
    Path("set/b.txt").write_text(DRAWN)
    assert "earlier version of 1 label file" in darknet(f"{SAVE} set -overwrite").err
    assert Path("set/b.txt").read_text() == Path("set/a.txt").read_text()
    assert [x.read_text() for x in Path("set/.old-labels").rglob("*.txt")] == [DRAWN]


def test_a_class_is_added_once_to_files_that_exist(darknet):
    line = "detector test net.data net.cfg start.weights set -save_labels -classes dog -thresh .05"
    Path("set/classes.txt").write_text("cow\ncat\n")
    Path("set/b.txt").write_text(DRAWN.strip())
    for more in ("", "", "-overwrite"):
        darknet(f"{line} {more}")
        assert Path("set/b.txt").read_text() == DRAWN + Path("set/a.txt").read_text()
    assert set(classes_in("set/b.txt")) == {"cat", "dog"}
    assert Path("set/classes.txt").read_text() == "cow\ncat\ndog\n"


@pytest.mark.parametrize("line", ["2 .3 .3 .2 .2 1 .5 .5 .1 .1", "1 .5 .5 .1 .1 2 .3 .3 .2 .2"])
def test_a_class_is_replaced_box_by_box_in_a_line_that_has_several(darknet, line):
    Path("set/classes.txt").write_text(NAMES)
    Path("set/b.txt").write_text(line)
    darknet(f"{SAVE} set -classes dog -overwrite -thresh .05")
    drawn = "1 0.500000 0.500000 0.100000 0.100000\n"
    assert Path("set/b.txt").read_text() == drawn + Path("set/a.txt").read_text()


def test_no_class_is_added_to_labels_whose_numbers_are_unknown(darknet):
    Path("a/b/c").mkdir(parents=True)
    shutil.copy("image.png", "a/b/c")
    Path("a/b/c/image.txt").write_text(DRAWN)
    assert "list the classes" in darknet(f"{SAVE} a/b/c -classes dog", status=1).err
    assert Path("a/b/c/image.txt").read_text() == DRAWN


@pytest.mark.parametrize("renames", range(4))
def test_at_any_moment_each_file_agrees_with_the_list_and_the_note(darknet, monkeypatch, renames):
    darknet(f"{SAVE} set/sub")
    expected, replace, calls = classes_in("set/sub/猫.txt"), Path.replace, iter(range(renames))
    Path("set/classes.txt").write_text("cow\ncat\n")
    Path("set/a.txt").write_text(DRAWN)

    def interrupted(self, target):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    darknet(f"{SAVE} set -overwrite", status=130)
    for label in Path("set").glob("?.txt"):
        is_drawn = label.read_text() == DRAWN
        assert classes_in(label) == (["cat"] if is_drawn else expected)
        assert bool(unreviewed([label])) != is_drawn
    assert DRAWN in [x.read_text() for x in Path("set").rglob("a.txt")]


def test_a_label_is_unreviewed_until_it_is_changed_or_accepted(darknet):
    darknet(f"{SAVE} set set/sub")
    a, b, c = labels = [Path(f"set/{name}.txt") for name in ("a", "b", "sub/猫")]
    a.write_bytes(a.read_bytes().replace(b"\n", b"\r\n"))
    assert unreviewed(labels) == {a, b, c}
    a.write_text(DRAWN)
    assert unreviewed(labels) == {b, c}
    [note] = Path("set").glob("*.unreviewed")
    note.write_text("".join(x for x in note.read_text().splitlines(True) if "b.txt" not in x))
    assert unreviewed(labels) == {c}
    text = note.read_text()
    note.write_text(text, encoding="utf-16")
    with pytest.raises(DarknetError, match="not UTF-8"):
        unreviewed(labels)
    note.write_text(text.replace("version 1", "version 2"))
    with pytest.raises(DarknetError, match="a later darknet-py"):
        unreviewed(labels)


def test_an_object_that_tiles_found_under_two_classes_is_one_line_to_the_pixel():
    box = [10_001 / 30_000, 0.5, 13 / 30_000, 0.25]
    found = ScoredBoxes(np.float32([box, box]), np.float32([[0.4, 0], [0, 0.9]]))
    labelling = Labelling(["car", "bus"], None, ["car", "bus"], False, is_tiled=True)
    Path("net.names").unlink()
    LabelSaver(labelling, Outputs(), [], []).save(Path("set/a.png"), found)
    number, x, _, width, _ = map(float, Path("set/a.txt").read_text().split())
    assert (number, round(30_000 * x, 1), round(30_000 * width, 1)) == (1, 10_001, 13)


def test_a_detector_without_names_takes_the_folders(darknet):
    Path("set/classes.txt").write_text(NAMES)
    darknet("detect net.cfg start.weights set -save_labels")
    assert Path("set/classes.txt").read_text() == archived()["obj.names"] == NAMES


def test_blank_and_repeated_names_are_told_apart(darknet):
    Path("net.names").write_text("\ncar\ncar\n")
    for _ in range(2):
        darknet(f"{SAVE} set")
    assert Path("set/classes.txt").read_text() == "0\ncar\ncar (2)\n"


def test_an_image_called_classes_and_another_programs_archive_cost_nothing(darknet):
    with ZipFile("cvat_labels.zip", "w") as archive:
        archive.writestr("obj.data", "mine")
    assert "archive for CVAT is not saved" in darknet(f"{SAVE} set").err
    assert archived() == {"obj.data": "mine"}
    shutil.copy("image.png", "set/classes.png")
    assert "would be the class list" in darknet(f"{SAVE} set -overwrite", status=1).err
    assert Path("set/classes.txt").read_text() == NAMES


def test_the_programs_own_pictures_get_no_labels_that_would_make_them_train(darknet):
    for name in ("chart.png", "chart_net.png", "chart_of_sales.png", "set/chart.png"):
        shutil.copy("image.png", name)
    assert "chart_net.png: it has the name of" in darknet(f"{SAVE} . set").err
    labelled = sorted(path.as_posix() for path in Path().rglob("chart*.txt"))
    assert labelled == ["chart_of_sales.txt", "set/chart.txt"]
