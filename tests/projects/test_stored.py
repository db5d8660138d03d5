"""Projects with the records of earlier versions."""

import json
import shutil
from pathlib import Path

import pytest

from darknet_py.projects.init.record import RECORD_NAME
from tests.projects.datasets import Dataset

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("decodes", [True, False])
@pytest.mark.parametrize("folder", ["img", "renamed"])
@pytest.mark.parametrize("version", ["version_1", "version_2", "version_2_quick"])
def test_an_earlier_record_keeps_its_split_even_in_a_renamed_folder(version, folder, decodes):
    f = Dataset()
    shutil.copytree(STORED / version, f.root)
    shutil.copytree(STORED / "img", f.root / folder)
    lists = [f.read(f"set_{split}.txt").replace("img", folder) for split in ("train", "valid")]
    assert f.init(decodes=decodes) == {"train": (8, 8), "valid": (2, 2)}
    assert [f.read(f"set_{split}.txt") for split in ("train", "valid")] == lists
    assert (f.warnings, f.project.written.label_files) == ("", 0)
    assert f.project.cfgs.recipe.name == ("darknet" if version == "version_1" else "finetune")
    assert json.loads(f.read(RECORD_NAME))["version"] == 3
