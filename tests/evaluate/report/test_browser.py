"""The report page in a real browser: wide and narrow, by mouse and by keyboard."""

import os
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from darknet_py.evaluate.report.html import render_page
from darknet_py.progress import no_progress
from tests.evaluate.report.scenes import A, B, C, random_scenes, scored, write_images, write_labels
from tests.evaluate.report.test_page import MARKUP
from tests.evaluate.report.test_suspects import CLEAN, FOUND

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
# Whether the focused element is what a user sees at its own two corners and its middle.
FOCUS_IS_IN_VIEW = """() => {
    const own = document.activeElement, { left, top, right, bottom } = own.getBoundingClientRect();
    return [[left + 3, top + 3], [(left + right) / 2, (top + bottom) / 2], [right - 3, bottom - 3]]
        .every((point) => own.contains(document.elementFromPoint(...point)));
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not (path and find_spec("playwright")):
        is_required = os.environ.get("CI") and sys.platform == "linux"
        (pytest.fail if is_required else pytest.skip)("needs Playwright, and Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture(scope="module", params=[(1280, 720), (390, 844)], ids=["wide", "narrow"])
def tab(browser, request):
    width, height = request.param
    with browser.new_context(viewport={"width": width, "height": height}) as context:
        yield context.new_page()


@pytest.fixture
def show(tab):
    """Opens a score's page. The test fails if its script does, or if it breaks its own policy."""
    faults = []
    listeners = {
        "pageerror": lambda x: faults.append(x),
        "console": lambda x: faults.append(x.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(score):
        write_images(score)
        Path("page.html").write_text(render_page(score, "net", no_progress), encoding="utf-8")
        tab.goto(Path("page.html").absolute().as_uri())
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def words(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def class_row(page, name):
    return page.locator("#class-table tbody tr", has_text=name).locator("td").all_inner_texts()


def many_classes():
    scenes = [([(A, c)] * (1 + c % 2), [(A, c, 0.9)]) for c in range(20)]
    return scored(*scenes, names=[f"class {c}" for c in range(20)])


def test_a_suspects_card_says_which_line_of_which_file_to_change(show):
    mistakes = [(A, 2), (B, 1)], [(A, 0), (B, 1), (A, 0)], []
    score = scored(*CLEAN, *((truths, FOUND[: len(truths) or 1]) for truths in mistakes))
    write_labels(score)
    assert sorted(text[3:] for text in words(show(score), "#suspects figcaption")) == [
        "image20.png wrong classbird → cat · suspicion 0.99 replace line 1 of image20.txt "
        "2 0.2 0.2 0.2 0.2 with 0 0.2 0.2 0.2 0.2",
        "image21.png written twice; remove onecat remove line 3 of image21.txt 0 0.2 0.2 0.2 0.2",
        "image22.png missingcat · suspicion 0.90 add this line to a new file, image22.txt "
        "0 0.200000 0.200000 0.200000 0.200000",
    ]


def test_after_back_the_menus_agree_with_the_figures(show):
    def figures():
        return words(page, "#curve-values, #images-results > p, #suspects-results > p")

    page = show(scored(*CLEAN, *random_scenes(0, 4), ([], FOUND), ([], FOUND[:1])))
    by_choice = {"": figures()}
    for menu in page.locator("select").all():
        menu.select_option(label="dog")
    by_choice["1"] = figures()
    assert all(map(str.__ne__, *by_choice.values()))
    page.goto("about:blank")
    page.go_back()
    [choice] = {menu.input_value() for menu in page.locator("select").all()}
    assert figures() == by_choice[choice]


def test_only_a_click_or_a_key_changes_the_threshold(show):
    page = show(scored(*random_scenes(0, 4)))
    chart, bold = page.locator("#threshold-chart"), "#curve-values b:first-child"
    best, spot = words(page, bold), {"x": chart.bounding_box()["width"] - 40, "y": 100}
    chart.hover(position=spot)
    assert words(page, bold) == best
    chart.click(position=spot)
    [clicked] = words(page, bold)
    assert float(clicked) >= 0.9 > float(best[0])
    page.locator("#curve-threshold").press("ArrowLeft")
    assert words(page, bold) == [f"{float(clicked) - 0.01:.2f}"]


def test_the_page_has_one_tally(show):
    """In Darknet's, the faint detection takes the truth, and the confident one is false."""
    score = scored(([(A, 0), (B, 0)], [(A, 0, 0.1), (A, 0, 0.9)]))
    assert score.f1 == 0
    page = show(score)
    cards = words(page, ".figures > div")
    assert cards[1] == "F1 at 0.25 66.7% precision 100.0%, recall 50.0% TP 1, FP 0, FN 1"
    assert cards[2].endswith("precision 100.0%, recall 50.0% F1 66.7%")
    assert class_row(page, "cat")[2:8] == ["1", "0", "1", "100.0%", "50.0%", "66.7%"]


def test_a_class_filter_counts_that_class_and_finds_its_false_detections(show):
    page = show(scored(([(A, 0), (B, 0), (C, 1)], [(A, 0, 0.9), (B, 2, 0.9), (C, 1, 0.9)])))
    assert class_row(page, "bird")[3] == "1"
    for name, tally in (("bird", "no truths, 1 false detection"), ("cat", "found 1 of 2, 0 false")):
        page.locator("#class-table").get_by_text(name).click()
        assert words(page, "#images-results > p") == ["1 image"]
        assert tally in words(page, "#images figcaption")[0]
        assert words(page, "#images .caption") == ["cat → bird 0.90"]


@pytest.mark.parametrize("size", [(640, 360), (300, 600)], ids=["landscape", "portrait"])
def test_an_enlarged_picture_grows_and_the_keys_lead_on_and_back(show, size):
    page = show(scored(*random_scenes(0, 3), size=size))
    card = page.locator("#images button.stage").first
    small = card.locator(".picture").bounding_box()["width"]
    card.click()
    assert page.locator("dialog .picture").bounding_box()["width"] > 1.45 * small
    page.keyboard.press("ArrowRight")
    assert words(page, "dialog figcaption")[0].startswith("2. ")
    page.keyboard.press("Escape")
    assert card.evaluate("card => card === document.activeElement")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_tab_goes_through_every_card_in_order_with_a_ring(show):
    page = show(scored(*[([(A, 0)], [])] * 14))
    page.locator("#show-captions").focus()
    for rank in range(1, 15):
        page.keyboard.press("Tab")
        if rank == 13:
            assert words(page, ":focus") == ["Show more (2 left)"]
            page.keyboard.press("Enter")
        card = page.locator("figure:has(:focus)")
        assert card.locator("figcaption").inner_text().startswith(f"{rank}. ")
        assert card.evaluate("card => getComputedStyle(card).outlineStyle") == "solid"


def test_the_focus_in_the_table_is_never_hidden(show):
    page = show(many_classes())
    page.locator("#class-table a").last.focus()
    for _ in range(19 + 19):  # back through the rows, and then the headings
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(FOCUS_IS_IN_VIEW), words(page, ":focus")


def test_sorting_a_scrolled_table_shows_its_top(show):
    page = show(many_classes())
    frame = page.locator("#classes .scrolls")
    frame.evaluate("frame => { frame.scrollTop = 100; }")
    page.locator("#class-table").get_by_role("button", name="Class").first.dispatch_event("click")
    assert frame.evaluate("frame => frame.scrollTop") == 0
    assert words(page, "#class-table tbody th")[8:11] == ["class 8", "class 9", "class 10"]


def test_what_has_no_truths_has_no_figure_and_one_is_singular(show):
    page = show(scored(([(A, 0)], [(A, 0, 0.9), (B, 1, 0.9)])))
    assert set(class_row(page, "dog")) == {"0", "1", "\N{EN DASH}", "0.0%"}
    assert class_row(page, "dog").count("0.0%") == 1  # its precision
    text = page.locator("main").inner_text()
    assert "1 image · 1 truth ·" in text
    assert not re.findall(r"\b1 (?:false )?(?:images|truths|classes|suspects|detections)", text)


def test_the_thresholds_are_ready_to_paste(show):
    page = show(scored(*CLEAN, names=["traffic light", "dog"]))
    page.locator("code.paste").first.click()
    assert page.evaluate("`${getSelection()}`") == '-thresh "0.25,traffic light=0.45,dog=0.45"'
    assert words(page, "code.paste")[1] == 'conf={"traffic light": 0.45, "dog": 0.45}'


def test_markup_in_names_stays_text(show):
    page = show(scored(*CLEAN, ([(A, 2)], FOUND), names=MARKUP))
    assert all(name in page.locator("#suspects-results").inner_text() for name in MARKUP)
    assert page.locator("img:not([src^='data:'])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
