"""The docs' `sh` and `python` examples run, and their `console` ones at least parse."""

import hashlib
import re
import runpy
import shlex
import shutil
from pathlib import Path

import cv2
import pytest

from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS
from darknet_py.cfg.lint import extensions
from darknet_py.cfg.plan import load_plan
from darknet_py.cli.parser import parse_arguments
from darknet_py.projects.recipes.guide import for_dataset
from darknet_py.projects.shapes import write_project
from darknet_py.weights.format import write_weights
from darknet_py.weights.official import OFFICIAL_FILES
from darknet_py.weights.tools import random_weights
from tests.support import ROOT, needs_onnxruntime, plan_of, serving, write_photograph, write_video

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
DOG = 16
SMALL = ["net.width=64", "net.height=64", "net.batch=4", "net.max_batches=2"]


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page, languages):
    return re.findall(rf"(?ms)^```({languages})\n(.*?)^```", text_of(page))


def write_stand_in_weights(path):
    """Random weights for yolov4-tiny that see a few large dogs in any image."""
    plan = load_plan("cfg/yolov4-tiny.cfg")
    arrays = random_weights(plan).layers
    biases = [arrays[head.index - 1]["bias"].reshape(3, -1) for head in plan.heads]
    for bias in biases:
        bias[:, OBJECTNESS:] = -8
    biases[0][-1, [OBJECTNESS, FIRST_CLASS + DOG]] = 2
    write_weights(path, ((layer, arrays[layer.index]) for layer in plan.layers), 0)


@pytest.fixture
def example_files(darknet, monkeypatch):
    """The files that the examples name, all generated, and a mirror that serves the weights.

    Trainings are cut down to two small iterations.
    """
    write_project(Path("shapes"), train_images=6, valid_images=2)
    shutil.copytree("shapes/train", "photos")
    shutil.copy("shapes/shapes.names", "photos/classes.txt")
    Path("photos/more").mkdir()
    write_photograph("photos/more/new.jpg")
    shutil.copytree("shapes/valid", "raccoons")
    shutil.copy("shapes/shapes.names", "raccoons/classes.txt")
    Path("obj.data").write_text("train=shapes/train\nvalid=shapes/valid\nnames=shapes/shapes.names")
    Path("obj.cfg").write_text(for_dataset(load_plan("cfg/yolov4-tiny.cfg"), 3, 6, SMALL).text())
    write_photograph("dog.jpg")
    write_video("clip.avi", [cv2.imread("dog.jpg")] * 2)
    Path("clip.avi").rename("clip.mp4")

    release = Path("server/darknet_yolo_v4_pre")
    release.mkdir(parents=True)
    weights = release / "yolov4-tiny.weights"
    write_stand_in_weights(weights)
    darknet("partial cfg/yolov4-tiny.cfg", weights, release / "yolov4-tiny.conv.29", 29)
    for path in release.iterdir():
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        official = OFFICIAL_FILES[path.name]._replace(sha256=sha256)
        monkeypatch.setitem(OFFICIAL_FILES, path.name, official)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # an example imports it directly
    with serving("server") as url:
        monkeypatch.setenv("DARKNET_PY_MIRROR", url)
        darknet("download yolov4-tiny yolov4-tiny.conv.29")
        darknet("detector train obj.data obj.cfg yolov4-tiny.conv.29")
        Path("backup/obj_final.weights").rename("obj.weights")
        yield


def pages_with_examples():
    for page in PAGES:
        if found := examples(page, "sh|python"):
            uses_onnxruntime = any("onnxruntime" in code for _, code in found)
            yield pytest.param(page, id=page.stem, marks=[needs_onnxruntime] * uses_onnxruntime)


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run(page, example_files, darknet, monkeypatch):
    variables = {}
    for language, code in examples(page, "sh|python"):
        if language == "python":
            exec(code, variables)
        for program, *words in map(shlex.split, code.splitlines() if language == "sh" else ()):
            if program == "cd":
                monkeypatch.chdir(*words)
                continue
            keys = SMALL if words[0] in ("init", "merge") else []
            shrunk = [x for key in keys for x in ("-set", key)]
            assert program == "darknet-py"
            assert "error" not in darknet("", *words, *shrunk).err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_other_commands_parse_links_lead_somewhere_and_tables_are_current(page):
    for _, code in examples(page, "console"):
        for line in re.findall("(?m)^darknet-py (.*)", code):
            parse_arguments(shlex.split(line))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall("(?m)^#+ (.*)", text_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["regenerated"](text_of(page)) == text_of(
        page
    )


def test_every_message_in_troubleshooting_is_in_the_source():
    source = re.sub(r'"\s+f?"', "", "".join(map(text_of, ROOT.glob("darknet_py/**/*.py"))))
    cells = re.findall(r"(?m)^\| (`.*?`) \|", text_of(ROOT / "docs/troubleshooting.md"))
    assert [x for cell in cells for x in re.findall("`(.*?)`", cell) if x not in source] == []


def test_every_techniques_line_is_read_and_is_whose_it_is_said_to_be():
    rows = re.findall(
        r"(?m)^\|.*?\| `\[(\w+)\]`.*?\| (.*) \| (stock|ours) \|$",
        text_of(ROOT / "docs/techniques.md"),
    )
    layers = (
        "[empty] " * 6
        + "[shortcut] from=0 [dropout] [conv] filters=6 [yolo] classes=1 iou_loss=iou"
    )
    assert len(rows) == 44
    for section, cell, whose in rows:
        keys = [f"{section}.{line}" for line in re.findall(r"`(\w+=.*?)`", cell)]
        own = "" if f"[{section}]" in f"[net] [convolutional] {layers}" else f"[{section}]"
        plan = plan_of(f"[net] width=8 height=8 channels=3 {own} {layers}", *keys)
        assert bool(extensions(plan)) == (whose == "ours"), (section, keys)
