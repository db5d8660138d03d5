"""What is done to the boxes of every format: EXIF, stated sizes and faulty numbers."""

import re

import numpy as np
import pytest

from darknet_py import DarknetError
from tests.projects import exports
from tests.projects.datasets import Dataset
from tests.projects.exports import Photo

NAMED = [exports.coco, exports.voc, exports.cvat, exports.labelme, exports.label_studio]
LOW, HIGH = (0, 8, 60, 40, 88), (0, 8, 8, 40, 24)  # in 64x96; only the second fits 96x64 too


def photographed(boxes, orientation=6):
    f, rng = Dataset(), np.random.default_rng(0)
    photos = [Photo(f"p{n}", (64, 96), orientation, [box]) for n, box in enumerate(boxes)]
    for photo in photos:
        exports.save(f.root / f"images/{photo.stem}.jpg", photo, rng)
    return f, photos


def swapped(photos):
    return [photo._replace(size=photo.size[::-1]) for photo in photos]


def box_of(f, stem):
    class_id, x, y, w, h = map(float, f.read(f"images/{stem}.txt").split())
    corners = np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * (64, 96, 64, 96)
    return (class_id, *corners.round(2))


@pytest.mark.parametrize("export", NAMED[:4])
@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_one_box_that_fits_only_upright_shows_that_only_the_size_is_wrong(export, orientation):
    f, photos = photographed([LOW, HIGH, HIGH], orientation)
    export(f, swapped(photos))
    f.init()
    assert (box_of(f, "p0"), box_of(f, "p1"), f.warnings) == (LOW, HIGH, "")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_one_box_that_fits_only_the_stored_pixels_shows_that_the_tool_ignored_exif(orientation):
    f, photos = photographed([LOW, HIGH], orientation)
    exports.voc(f, list(map(exports.seen_without_exif, photos)))
    f.init()
    assert (box_of(f, "p0"), box_of(f, "p1")) == (LOW, HIGH)


def test_boxes_that_fit_both_frames_need_a_choice_which_is_remembered():
    f, photos = photographed([HIGH] * 3)
    exports.voc(f, swapped(photos))
    with pytest.raises(DarknetError, match=r"p0\.jpg: .* -exif upright .* -exif stored"):
        f.init()
    for exif in ("upright", None):
        f.init(exif=exif)
        assert box_of(f, "p0") == HIGH
    f.init(exif="stored")
    assert box_of(f, "p0") == (0, 40, 8, 56, 40)


def test_an_image_that_was_turned_after_labelling_is_left_out():
    f, photos = photographed([HIGH] * 4, orientation=1)
    exports.voc(f, swapped(photos[:1]) + photos[1:])
    assert f.init()["rotated"] == (1, 1)
    assert "restore the files that were labelled" in f.warnings


def test_darknet_labels_cannot_be_in_the_stored_frame():
    f, photos = photographed([HIGH] * 3)
    exports.darknet(f, photos)
    with pytest.raises(DarknetError, match="-exif stored cannot apply"):
        f.init(exif="stored")


@pytest.mark.parametrize("export", NAMED)
@pytest.mark.parametrize("bad", ["NaN", "null", "Infinity"])
def test_one_faulty_box_is_left_out_and_named_but_many_are_refused(export, bad):
    def spoil(count):
        export(
            f,
            [x._replace(boxes=[HIGH, (0, 13, 8, 40, 24)]) for x in photos[:count]] + photos[count:],
        )
        for path in (*f.root.rglob("*.xml"), *f.root.rglob("*.json")):
            path.write_text(re.sub(r"\b(13|14|20\.3125)\b", bad, path.read_text()))

    f, photos = photographed([HIGH] * 6)
    spoil(5)
    with pytest.raises(DarknetError, match="5 of 11 boxes are faulty"):
        f.init()
    spoil(1)
    assert f.init()["faulty"] == (0, 1)
    assert "in a box of p0.jpg, " in f.warnings and box_of(f, "p0") == HIGH


def test_what_one_tool_does_with_exif_says_nothing_of_another():
    f, photos = photographed([LOW, HIGH], orientation=6)
    upside_down = Photo("down", (64, 96), 3, [HIGH])
    exports.save(f.root / "images/down.jpg", upside_down, np.random.default_rng(1))
    exports.voc(f, list(map(exports.seen_without_exif, photos)))
    exports.labelme(f, [upside_down])
    f.init()
    assert [box_of(f, stem) for stem in ("p0", "p1", "down")] == [LOW, HIGH, HIGH]


def test_boxes_that_fit_only_as_stored_beside_an_upright_size_need_a_choice():
    f, photos = photographed([LOW, HIGH])
    exports.voc(f, swapped(map(exports.seen_without_exif, photos)))
    with pytest.raises(DarknetError, match="-exif stored"):
        f.init()
    f.init(exif="stored")
    assert (box_of(f, "p0"), box_of(f, "p1")) == (LOW, HIGH)


@pytest.mark.parametrize("export", NAMED[:4])
@pytest.mark.parametrize("bad", ["NaN", "null"])
def test_a_stated_size_that_is_no_number_gives_way_to_the_images_own(export, bad):
    f, photos = photographed([HIGH] * 3, orientation=1)
    export(f, photos)
    for path in (*f.root.rglob("*.xml"), *f.root.rglob("*.json")):
        path.write_text(re.sub(r"\b96\b", bad, path.read_text()))
    f.init()
    assert (box_of(f, "p0"), f.warnings) == (HIGH, "")
