import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.files import io, outputs
from darknet_py.files.io import atomic_write
from darknet_py.files.outputs import Outputs, mark_jpeg
from darknet_py.media.images import encode_jpeg, read_image
from tests.support import PARITY, posix_only

JPEG = encode_jpeg(np.full((8, 8, 3), 99, np.uint8))
SAMPLES = {
    "PICTURE": JPEG,
    "VIDEO": b"\0\0\0\x20ftypisom\0\0\x02\0",
    "WEIGHTS": (PARITY / "training/yolov4/start.weights").read_bytes(),
    "ONNX": b"\x08\x08\x12\x07pytorch\x1a\x052.4.0",
    "JSON": b'{"images": []}',
    "VOC_RESULTS": b"dog 0.500000 1.000000 2.000000 30.000000 40.000000\n",
}


def existing(content, name="file"):
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize("kind", SAMPLES)
def test_not_even_overwrite_replaces_a_file_of_another_kind(kind):
    others = [content for name, content in SAMPLES.items() if name != kind]
    for content in [*others, b"[net]\nwidth=32\n", b"0 0.5 0.5 0.2 0.1\n", b"notes"]:
        with pytest.raises(DarknetError, match=r"file: this is not .* so it is not replaced"):
            Outputs(overwrite=True).claim(existing(content), getattr(outputs, kind))
    assert Outputs(overwrite=True).claim(existing(SAMPLES[kind]), getattr(outputs, kind))


@pytest.mark.parametrize(
    ("kind", "earlier", "foreign"),
    [
        (outputs.MARKED_PICTURE, mark_jpeg(JPEG), JPEG),
        (outputs.FRAMES_JSON, b'[\n{\n "frame_id":1, ', b'[{"id": 1, "annotations": []}]'),
        (outputs.FRAMES_JSON, b"[\n\n]\n", SAMPLES["JSON"]),
        (outputs.COCO_RESULTS, b'[\n{"image_id":1, ', SAMPLES["JSON"]),
        (outputs.ONNX, b"\x08\x08\x12\x0adarknet-py", SAMPLES["ONNX"]),
    ],
    ids=["picture", "frames", "no frames", "results", "onnx"],
)
def test_only_an_earlier_output_is_replaced_unasked(kind, earlier, foreign):
    assert Outputs().claim(existing(earlier), kind)
    assert Outputs().claim(existing(b""), kind)
    with pytest.raises(DarknetError, match=r"no earlier output.*-overwrite"):
        Outputs().claim(existing(foreign), kind)


def test_the_mark_changes_no_pixel():
    assert (read_image(existing(mark_jpeg(JPEG), "a")) == read_image(existing(JPEG, "b"))).all()


@posix_only
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_any_name(link):
    link(existing(JPEG), "other")
    with pytest.raises(DarknetError, match="an input of the command"):
        Outputs([None, "gone", "file"], overwrite=True).claim("other", outputs.PICTURE)


def test_a_path_that_cannot_be_written_is_refused_at_once():
    claims = Outputs()
    assert claims.claim("new/a", outputs.JSON).parent.is_dir()
    for path, cause in [
        ("new/../new/a", "two outputs have this name"),
        ("new", "this is a folder"),
        (existing(b"") / "a", "cannot make this folder"),
    ]:
        with pytest.raises(DarknetError, match=cause):
            claims.claim(path, outputs.VIDEO)


def save(path, content):
    with atomic_write(path) as file:
        file.write(content)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_no_more_open(mode):
    existing(b"old").chmod(mode)
    with atomic_write("file") as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(Path("file").stat().st_mode) == mode


def test_threads_that_save_one_path_each_save_it_whole():
    contents = [bytes([number]) * 50_000 for number in range(24)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: save("file", content), contents))
    assert Path("file").read_bytes() in contents
    assert list(Path().iterdir()) == [Path("file")]


@posix_only
def test_the_longest_name_can_be_saved():
    save("é" * 127, b"new")
    assert Path("é" * 127).read_bytes() == b"new"


@pytest.mark.parametrize(("refusals", "content"), [(2, b"new"), (3, b"old")])
def test_a_save_waits_for_a_scanner_that_holds_the_file(monkeypatch, refusals, content):
    replace, attempts = Path.replace, []

    def held(source, target):
        attempts.append(target)
        if len(attempts) <= refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(io, "_RENAME_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "replace", held)
    if content == b"new":
        save(existing(b"old"), b"new")
    else:
        with pytest.raises(DarknetError, match="file: cannot write it: Access is denied"):
            save(existing(b"old"), b"new")
    assert [path.read_bytes() for path in Path().iterdir()] == [content]
