"""The docs' links, tables and quoted messages agree with the code."""

import re
import runpy

import pytest

from darknet_py.cfg.lint import extensions
from tests.support import ROOT, plan_of

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_tables_are_current(page):
    text = text_of(page)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall("(?m)^#+ (.*)", text_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["regenerated"](text) == text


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
    assert len(rows) == 46
    for section, cell, whose in rows:
        keys = [f"{section}.{line}" for line in re.findall(r"`(\w+=.*?)`", cell)]
        own = "" if f"[{section}]" in f"[net] [convolutional] {layers}" else f"[{section}]"
        plan = plan_of(f"[net] width=8 height=8 channels=3 {own} {layers}", *keys)
        assert bool(extensions(plan)) == (whose == "ours"), (section, keys)
