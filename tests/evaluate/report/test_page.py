import base64
import hashlib
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from darknet_py.evaluate.report import html
from darknet_py.evaluate.report.pictures import boxes_in_view, close_up, most_wanted
from darknet_py.progress import no_progress
from tests.evaluate.report.scenes import A, B, random_scenes, scored, write_images

MARKUP = ["</script><script>alert(1)</script>", "\"'><img src=x onerror=alert(1)>", "<!--{{ 7 }}"]


class Page(HTMLParser):
    """A rendered report: its tags with their attributes, its scripts and its other text."""

    def __init__(self, score, model="net.weights"):
        super().__init__()
        self.tags, self.scripts, self.texts = [], [], []
        self.feed(html.render_page(score, model, no_progress))
        self.data = json.loads(self.scripts[0])

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip():
            (self.scripts if self.lasttag == "script" else self.texts).append(data)


def test_names_stay_text():
    scenes = random_scenes(0, 6)
    plain = Page(scored(*scenes))
    page = Page(scored(*scenes, names=MARKUP, file=MARKUP[0] + "{}"), MARKUP[1])
    assert [(tag, [*attrs]) for tag, attrs in page.tags] == [(t, [*a]) for t, a in plain.tags]
    assert set(MARKUP) <= set(page.texts) and page.data["names"] == MARKUP
    assert page.data["images"][0]["file"].startswith(MARKUP[0])


def test_the_page_may_load_nothing_and_run_only_its_own_script():
    page = Page(scored(([], [])))
    addresses = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(address.startswith(("#", "data:")) for address in addresses)
    [policy] = [attrs["content"] for _, attrs in page.tags if "http-equiv" in attrs]
    digest = base64.b64encode(hashlib.sha256(page.scripts[1].encode()).digest()).decode()
    assert policy.startswith("default-src 'none';") and policy.endswith(f"'sha256-{digest}'")


def test_a_picture_comes_with_its_boxes():
    score = scored(([(A, 0)], [(A, 0, 0.1), (B, 1, 0.75)]))
    write_images(score)
    picture = Page(score).data["images"][0]["picture"]
    assert Image.open(io.BytesIO(base64.b64decode(picture["src"].split(",")[1]))).size == (400, 300)
    assert picture["truths"] == [[0.1, 0.1, 0.3, 0.3, 0, 1, 0.1]]
    assert picture["detections"] == [[0.6, 0.6, 0.8, 0.8, 1, 2, 0.75, -1]]


def test_a_long_list_is_cut_short_and_says_so(monkeypatch):
    for limit, value in (("_MOST_IMAGES", 8), ("_MOST_PICTURES", 5), ("_CLOSE_UP_BYTES", 1)):
        monkeypatch.setattr(html, limit, value)
    score = scored(*[([(A, 0), (A, 0)], [(A, 0, 0.9)])] * 10)
    write_images(score)
    page = Page(score)
    assert ["picture" in one for one in page.data["images"]] == [True] * 5 + [False] * 3
    assert ["picture" in one for one in page.data["suspects"]] == [True] + [False] * 9
    assert any("holds the worst 8;" in text for text in page.texts)


def test_a_rare_kind_and_a_rare_class_get_pictures_too():
    entries = [[("missed", 0, 0, 9)]] * 1000 + [[("duplicate", 0, 0, 1)], [("missed", 0, 7, 1)]]
    assert set(most_wanted(entries, 40)) == {*range(38), 1000, 1001}


@given(
    st.tuples(*[st.floats(-1, 2)] * 2, *[st.floats(0, 3)] * 2),
    st.tuples(*[st.integers(1, 20_000)] * 2),
)
def test_a_close_up_lies_in_the_image_and_holds_its_box(box, size):
    boxes = np.array([box], "f4")
    view = close_up(boxes, size)
    assert (view >= 0).all() and (view <= 1).all()
    extent = (view[2:] - view[:2]) * size
    assert (extent > 0.99).all()
    [in_view], [in_image] = boxes_in_view(boxes, view), boxes_in_view(boxes, np.r_[0, 0, 1, 1])
    shown, whole = (in_view[2:] - in_view[:2]) * extent, (in_image[2:] - in_image[:2]) * size
    assert shown == pytest.approx(whole, abs=0.1)
