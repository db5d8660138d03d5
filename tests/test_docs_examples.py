"""Each page's examples run from top to bottom, with every training cut to two small iterations.

`sh` and `python` blocks are run. A `console` block is for what a test cannot run, such as a command
that needs a GPU. Its commands must parse, and their inputs must exist at that point of the page.
"""

import hashlib
import re
import runpy
import shlex
import shutil
import warnings
from importlib.util import find_spec
from pathlib import Path

import cv2
import pytest

from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS
from darknet_py.cfg.plan import load_plan
from darknet_py.cli.main import main
from darknet_py.cli.parser import parse_arguments
from darknet_py.files.paths import or_bundled
from darknet_py.projects.recipes.guide import for_dataset
from darknet_py.projects.shapes import write_project
from darknet_py.weights.format import write_weights
from darknet_py.weights.official import OFFICIAL_FILES, or_downloaded
from darknet_py.weights.tools import random_weights
from tests.support import PARITY, needs_onnxruntime, serving, write_photograph, write_video
from tests.test_docs import PAGES, text_of
from tests.weights.test_timm import write_model

DOG = 16
SMALL = ["net.width=64", "net.height=64", "net.batch=4", "net.subdivisions=1", "net.max_batches=2"]
SET_SMALL = [word for key in SMALL for word in ("-set", key)]
RELEASE = Path("server/darknet_yolo_v4_pre")


def write_stand_in_weights(path):
    """Random weights for yolov4-tiny that see a few large dogs in any image."""
    plan = load_plan("cfg/yolov4-tiny.cfg")
    arrays = random_weights(plan).layers
    biases = [arrays[head.index - 1]["bias"].reshape(3, -1) for head in plan.heads]
    for bias in biases:
        bias[:, OBJECTNESS:] = -8
    biases[0][-1, [OBJECTNESS, FIRST_CLASS + DOG]] = 2
    write_weights(path, ((layer, arrays[layer.index]) for layer in plan.layers), 0)


def write_datasets():
    write_project(Path("shapes"), train_images=6, valid_images=2)
    for name, split in (("photos", "train"), ("raccoons", "valid")):
        shutil.copytree(f"shapes/{split}", name)
        shutil.copy("shapes/shapes.names", f"{name}/classes.txt")
    Path("photos/more").mkdir()
    write_photograph("photos/more/new.jpg")
    Path("obj.data").write_text("train=shapes/train\nvalid=shapes/valid\nnames=shapes/shapes.names")

    for number, name in enumerate(["cow", "hen", "pig"]):
        Path("animals", name).mkdir(parents=True)
        shutil.copy(f"shapes/train/{number:04}.jpg", f"animals/{name}")
    Path("animals.names").write_text("cow\nhen\npig")
    Path("animals.data").write_text("train=animals\nvalid=animals\nlabels=animals.names")


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """A folder of all that a reader brings. A page must make any other file that it uses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("reader"))
        write_datasets()
        write_photograph("dog.jpg")
        write_video("clip.avi", [cv2.imread("dog.jpg")] * 2)
        Path("clip.avi").rename("clip.mp4")
        shutil.copy(PARITY / "yolov5/release-5.0.pt", "yolov5n.pt")

        RELEASE.mkdir(parents=True)
        write_stand_in_weights(weights := f"{RELEASE}/yolov4-tiny.weights")
        backbone = f"{RELEASE}/yolov4-tiny.conv.29"
        assert main(["partial", "cfg/yolov4-tiny.cfg", weights, backbone, "29"]) == 0

        cfg = for_dataset(load_plan("cfg/yolov4-tiny.cfg"), 3, 6, SMALL)
        Path("obj.cfg").write_text(cfg.text())
        assert main(["detector", "train", "obj.data", "obj.cfg", backbone, "-device", "cpu"]) == 0
        Path("backup/obj_final.weights").rename("obj.weights")
        Path("backup/obj.model.json").rename("obj.model.json")
        shutil.rmtree("backup")
    return folder


@pytest.fixture
def readers_folder(readers_files, darknet, monkeypatch):
    """The working directory holds those files, and local stand-ins answer every download."""
    shutil.copytree(readers_files, ".", ignore=shutil.ignore_patterns("server"), dirs_exist_ok=True)
    for path in (readers_files / RELEASE).iterdir():
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        official = OFFICIAL_FILES[path.name]._replace(sha256=sha256)
        monkeypatch.setitem(OFFICIAL_FILES, path.name, official)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda _, name, revision: write_model("hub").parent / name,
    )
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # an example imports it directly
    with serving(readers_files / "server") as url:
        monkeypatch.setenv("DARKNET_PY_MIRROR", url)
        darknet("download yolov4-tiny yolov4-tiny.conv.29")
        yield


def examples(page):
    return re.findall(r"(?ms)^```(sh|console|python)\n(.*?)^```", text_of(page))


def pages_with_examples():
    for page in PAGES:
        if found := examples(page):
            uses_onnxruntime = any("onnx" in code for _, code in found)
            yield pytest.param(page, id=page.stem, marks=[needs_onnxruntime] * uses_onnxruntime)


def parsed(words):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # another command's flag is only a warning
        return parse_arguments(words)[1]


def assert_inputs_exist(words):
    arguments = vars(parsed(words))
    for role in arguments.keys() & {"data", "cfg", "weights"}:
        if path := arguments[role]:
            assert or_downloaded(or_bundled(path)).exists(), words


def run_line(line, darknet, monkeypatch):
    match shlex.split(line):
        case ["cd", folder]:
            monkeypatch.chdir(folder)
        case ["python", "-m", module, *words]:
            monkeypatch.setattr("sys.argv", [module, *words])
            runpy.run_path(find_spec(module).origin, run_name="__main__")
        case ["darknet-py", *words]:
            parsed(words)
            is_shrunk = not {"init", "train", "merge"}.isdisjoint(words[:2])
            assert "error" not in darknet("", *words, *SET_SMALL * is_shrunk).err
        case _:
            pytest.fail(f"a test cannot run this, so it belongs in a console block: {line}")


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run(page, readers_folder, darknet, monkeypatch):
    variables = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, variables)
        elif language == "sh":
            for line in code.splitlines():
                run_line(line, darknet, monkeypatch)
        else:
            for line in re.findall("(?m)^darknet-py (.*)", code):
                assert_inputs_exist(shlex.split(line))
