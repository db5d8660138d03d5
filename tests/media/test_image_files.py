import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from darknet_py import DarknetError, DarknetWarning
from darknet_py.media.images import decode_image, image_size, read_image, upright_size
from tests.media.damage import damaged_copies

RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8), (72, 48))
GREY = RGB[..., :1]


def encoded(format, pixels=RGB, mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


def with_range(white, pixels=GREY[..., 0]):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


def exif_with_end_marker():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes() + b"\xff\xd9"  # as a thumbnail has


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("lost", [1, 2, 300, 500])
def test_a_jpeg_that_is_cut_short_is_read_as_opencv_reads_it(lost, channels, progressive, capfd):
    data = encoded("JPEG", progressive=progressive, quality=95, exif=exif_with_end_marker())
    Path("cut.jpg").write_bytes(data[:-lost])
    with pytest.warns(DarknetWarning, match="cut.jpg: it is cut short"):
        ours = read_image("cut.jpg", channels)
    assert capfd.readouterr().err == ""
    theirs = cv2.imread("cut.jpg", cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE)
    assert np.array_equal(ours, np.atleast_3d(theirs)[..., ::-1])
    assert upright_size("cut.jpg") == image_size(ours) == (48, 72)


def test_bytes_after_a_jpegs_end_are_no_flaw():
    Path("motion.jpg").write_bytes(encoded("JPEG") + b"a phone's trailer")
    assert decode_image("motion.jpg").flaw is None


@pytest.mark.parametrize("white", [15, 100, 255, 1023, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_a_netpbm_files_maximum_is_white(magic, white):
    pixels = RGB if magic in ("P3", "P6") else GREY
    samples = with_range(white, pixels)
    text = " ".join(map(str, samples.ravel())).encode() + b"\n"
    body = text if magic < "P5" else samples.astype(">u2" if white > 255 else "u1").tobytes()
    Path("a.pgm").write_bytes(f"{magic}\n# 7 comments\n72 48\n{white}\n".encode() + body)
    assert np.abs(read_image("a.pgm") - pixels.astype(int)).max() <= 1 + 128 // white


@pytest.mark.parametrize("white", [4095, 65535])
def test_a_pngs_significant_bits_are_honoured_whether_stretched_or_not(white):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"sBIT", bytes([12]))
    Image.fromarray(with_range(white)).save("a.png", pnginfo=chunks)
    assert np.array_equal(read_image("a.png", 1), GREY)


def test_a_tiffs_maximum_is_white():
    Image.fromarray(with_range(4095)).save("a.tif", tiffinfo={281: 4095})
    assert np.array_equal(read_image("a.tif", 1), GREY)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_an_undeclared_range_is_named(name, bits):
    Image.fromarray(with_range(2**bits - 1)).save(name)
    for source in (name, Image.open(name)):
        with pytest.warns(DarknetWarning, match=f"{name}: it uses only {bits} of its 16 bits"):
            assert np.array_equal(read_image(source, 1)[..., 0], with_range(2**bits - 1) >> 8)


@pytest.mark.parametrize("channels", [1, 3])
def test_floats_run_from_zero_to_one_or_are_refused(channels):
    Image.fromarray(GREY[..., 0] / np.float32(255)).save("unit.tif")
    assert np.array_equal(read_image("unit.tif", channels), GREY.repeat(channels, 2))
    Image.fromarray(GREY[..., 0] - np.float32(40)).save("celsius.tif")
    with pytest.raises(DarknetError, match=r"celsius\.tif: its 32-bit samples run from"):
        read_image("celsius.tif", channels)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["colour", "grey"])
def test_alpha_is_ignored(name, pixels):
    Image.fromarray(np.dstack([pixels, RGB[..., 1] // 2 + 1])).save(name, lossless=True)
    assert np.array_equal(read_image(name), np.broadcast_to(pixels, RGB.shape))


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_alpha_of_sixteen_bits_is_ignored(name):
    cv2.imwrite(name, with_range(65535, np.dstack([RGB[..., ::-1], GREY])))
    assert np.array_equal(read_image(name), RGB)


@pytest.mark.skipif(".avif" not in Image.registered_extensions(), reason="needs Pillow 11.3")
def test_an_avif_is_read_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save("a.avif", quality=100, subsampling="4:4:4", exif=exif)
    assert np.abs(read_image("a.avif") - np.rot90(RGB, -1).astype(int)).max() < 5
    assert upright_size("a.avif") == (48, 72)


def test_a_small_file_that_claims_a_huge_size_is_refused():
    data = bytearray(encoded("PNG"))
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    with pytest.raises(DarknetError, match="past the limit"):
        read_image("huge.png")


SAMPLES = {
    "jpeg": lambda: encoded("JPEG", exif=exif_with_end_marker()),
    "progressive": lambda: encoded("JPEG", progressive=True),
    "png": lambda: encoded("PNG", exif=exif_with_end_marker()),
    "deep png": lambda: encoded("PNG", with_range(4095)),
    "bmp": lambda: encoded("BMP", mode="P"),
    "tiff": lambda: encoded("TIFF", mode="RGBA", compression="tiff_lzw"),
    "raw tiff": lambda: encoded("TIFF", mode="LA"),
    "deep tiff": lambda: encoded("TIFF", with_range(4095), tiffinfo={281: 4095}),
    "webp": lambda: encoded("WEBP"),
    "pgm": lambda: encoded("PPM", with_range(65535), "I"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", SAMPLES)
def test_a_damaged_image_is_read_or_refused_with_our_error(kind):
    refused = 0
    for data in damaged_copies(SAMPLES[kind](), 100):
        Path("image").write_bytes(data)
        try:
            assert min(upright_size("image")) > 0
            pixels = read_image("image")
        except DarknetError:
            refused += 1
        else:
            assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
    assert refused
