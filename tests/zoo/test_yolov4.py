import pytest

from darknet_py.cfg.data_file import load_data_file, read_names
from darknet_py.cfg.plan import load_plan
from darknet_py.zoo.yolov4 import MODELS
from tests.support import ROOT


@pytest.mark.parametrize("name", MODELS)
def test_the_committed_cfg_is_what_make_cfg_writes(name):
    assert (ROOT / f"cfg/{name}.cfg").read_text() == MODELS[name]().text()


@pytest.mark.parametrize("name", MODELS)
def test_our_plan_equals_the_official_one(name, testdata):
    assert load_plan(f"cfg/{name}.cfg") == load_plan(testdata / f"darknet-cfg/{name}.cfg")


def test_coco_names_are_spelt_as_darknet_prints_them(testdata):
    names = load_data_file("cfg/coco.data").class_names(load_plan("cfg/yolov4.cfg"))
    assert names == read_names(testdata / "darknet-cfg/coco.names")
