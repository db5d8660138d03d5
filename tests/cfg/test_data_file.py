from pathlib import Path

import pytest

from darknet_py import DarknetError
from darknet_py.cfg.data_file import load_data_file, read_names
from darknet_py.cfg.plan import load_plan


@pytest.mark.parametrize(
    "line",
    [
        "train=my data/list#1.txt",
        '\ufeff; note\r\n# note\r\n train = "my data/list#1.txt" \r\n',
        "train = my data\\list#1.txt\t",
        "train = my data/list#1.txt  # the images",
    ],
)
def test_a_path_as_people_write_it(line):
    Path("my data").mkdir()
    Path("my data/list#1.txt").touch()
    Path("obj.data").write_bytes(line.encode())
    assert load_data_file("obj.data").existing("train") == Path("my data/list#1.txt")


def test_paths_are_tried_from_the_working_directory_and_then_beside_the_file():
    Path("project").mkdir()
    Path("project/obj.data").write_text("train=train.txt")
    Path("project/train.txt").touch()
    data = load_data_file("project/obj.data")
    assert data.valid == Path("project/train.txt")
    Path("train.txt").touch()
    assert data.valid == Path("train.txt")


def test_only_blank_names_at_the_end_are_dropped():
    Path("obj.names").write_bytes("\ufefftraffic light \r\n\r\n猫\r\n\r\n".encode())
    assert read_names("obj.names") == ["traffic light", "", "猫"]


def test_a_wrong_number_of_names_points_at_both_files(project):
    Path("net.names").write_text("one\n")
    with pytest.raises(DarknetError, match=r"net.names: holds 1 names, but net.cfg:\d+ has"):
        load_data_file("net.data").class_names(load_plan("net.cfg"))


def test_a_cfg_in_place_of_the_data_file_is_recognised(project):
    with pytest.raises(DarknetError, match="is this the cfg"):
        load_data_file("net.cfg")
