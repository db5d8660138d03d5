import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from darknet_py import DarknetWarning, Detections
from darknet_py.media.drawing import draw_detections
from darknet_py.media.fonts import font_for
from darknet_py.media.images import read_image
from darknet_py.media.resize import network_input, stretch

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
SIZES = st.tuples(st.integers(1, 60), st.integers(1, 60))


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".tif"])
def test_rgba_and_odd_names(suffix):
    Image.fromarray(RGB).convert("RGBA").save(f"猫 1.jpg{suffix}")
    assert np.array_equal(read_image(f"猫 1.jpg{suffix}"), RGB)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bit_grey(channels):
    cv2.imwrite("deep.png", RGB[..., 0].astype(np.uint16) * 257)
    for source in ("deep.png", Image.open("deep.png")):
        assert np.array_equal(read_image(source, channels), RGB[..., :1].repeat(channels, 2))


def test_exif_rotation_is_applied_to_files_and_pil_images_alike():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save("turned.jpg", exif=exif)
    assert read_image("turned.jpg").shape == read_image(Image.open("turned.jpg")).shape == (9, 6, 3)


@given(SIZES, SIZES, st.sampled_from([1, 3]))
def test_stretch_is_bilinear_with_aligned_corners(source, target, channels):
    image = np.random.default_rng(0).integers(0, 256, (*source, channels), np.uint8)
    tensor = torch.from_numpy(image).permute(2, 0, 1)[None] / 255
    expected = torch.nn.functional.interpolate(tensor, target, mode="bilinear", align_corners=True)
    assert np.allclose(stretch(image, target[::-1]), expected[0].permute(1, 2, 0), atol=1e-5)


def test_a_letterbox_is_centred_on_grey():
    boxed = network_input(np.zeros((10, 40, 3), np.uint8), (8, 7), letter_box=True)
    assert boxed[:, 0, 0].tolist() == [0.5, 0.5, 0, 0, 0.5, 0.5, 0.5]


def drawn(name):
    box = np.array([[10, 40, 90, 90]], np.float32)
    found = Detections(box, np.ones(1), np.zeros(1, int), np.array([name]))
    return draw_detections(np.zeros((100, 100, 1), np.uint8), found)


def test_names_outside_ascii_are_drawn_with_their_own_letters():
    assert font_for("кошка é", 12) is not None
    assert not np.array_equal(drawn("кот"), drawn("ток"))


def test_a_name_that_no_font_has_is_drawn_as_its_number():
    with pytest.warns(DarknetWarning, match="no installed font"):
        assert np.array_equal(drawn("\U000f7a31"), drawn("class 0"))
