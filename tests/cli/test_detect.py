import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from darknet_py.cli.main import main
from darknet_py.media.images import read_image, write_image
from tests.support import finish, posix_only, start

TEST = "detector test net.data net.cfg start.weights"


def frames():
    return json.loads(Path("out.json").read_text())


@pytest.fixture
def piped(capsys, monkeypatch):
    """Runs `detector test` with its list in a pipe, and returns stderr."""

    def run(flags, listed, status=0):
        reader, writer = os.pipe()
        os.write(writer, listed)
        os.close(writer)
        with os.fdopen(reader) as file:
            monkeypatch.setattr("sys.stdin", file)
            assert main(f"{TEST} {flags} -nogpu".split()) == status
            assert not file.closed
        return capsys.readouterr().err

    return run


def test_one_image_prints_boxes_and_saves_a_picture(darknet, project):
    result = darknet(f"{TEST} image.png -thresh .3 --ext_output -out out.json")
    assert result.err == ""
    lefts = [int(left) for left in re.findall(r"%\t\(left_x: +(-?\d+)", result.out)]
    assert lefts == sorted(lefts)
    assert len(lefts) == len(frames()[0]["objects"]) > 0
    assert read_image("predictions.jpg").shape == read_image("image.png").shape


def test_a_list_on_stdin_as_people_save_it(darknet, project):
    Path("my set").mkdir()
    shutil.copy("image.png", "my set/猫.png")
    listed = '\ufeffimage.png\r\n\r\n"my set\\猫.png" \r\nmy set'
    darknet(f"{TEST} -out out.json", stdin=listed.encode())
    assert [frame["frame_id"] for frame in frames()] == [1, 2, 3]
    assert frames()[0]["objects"] == frames()[1]["objects"] == frames()[2]["objects"] != []


@posix_only
def test_a_path_with_quotes_and_backslashes_comes_out_as_it_was_written(darknet, project):
    shutil.copy("image.png", 'a"b\\c.png')
    darknet(f"{TEST} -out out.json", './a"b\\c.png')
    assert frames()[0]["filename"] == './a"b\\c.png'


def test_an_unreadable_image_in_a_list_keeps_its_place(darknet, project):
    result = darknet(f"{TEST} -out out.json", stdin=b"gone.jpg\nimage.png\n", status=1)
    assert "gone.jpg: cannot read it" in result.err
    assert [frame.get("unreadable") for frame in frames()] == [True, None]
    assert Path("bad.list").read_text() == "gone.jpg\n"


def test_an_error_leaves_an_earlier_result_alone(darknet, piped, project):
    Path("out.json").write_text('[{"frame_id": 7}]')
    listed = "a.png".encode("utf-16")
    assert "not UTF-8" in darknet(f"{TEST} -out out.json", stdin=listed, status=1).err
    assert "not UTF-8" in piped("-out out.json", b"image.png\n\0\n", status=1)
    assert frames() == [{"frame_id": 7}]


def test_names_stay_text_and_dont_show_hides_a_class(darknet, project):
    name = 'é "a\\b" [red]\x1b[2J'
    Path("net.names").write_text(f"{name}\ndont_show 1\ndont_show 2\n", encoding="utf-8")
    result = darknet(f"{TEST} image.png -thresh .1 -out out.json")
    assert {entry["name"] for entry in frames()[0]["objects"]} == {name}
    assert '"a\\b" [red]\\x1b[2J: ' in result.out
    assert "dont_show" not in result.out


@pytest.mark.parametrize(
    "target", ["start.weights", "net.cfg", "net.names", "train.txt", "image.png", "image.txt"]
)
def test_out_never_overwrites_an_input(darknet, project, target):
    before = Path(target).read_bytes()
    assert "an input of the command" in darknet(f"{TEST} image.png -out {target}", status=1).err
    assert Path(target).read_bytes() == before


def test_detect_uses_class_numbers_where_cocos_names_do_not_fit(darknet, project):
    result = darknet("detect net.cfg start.weights image.png -out out.json")
    assert result.err == ""
    assert all(entry["name"] == str(entry["class_id"]) for entry in frames()[0]["objects"])
    assert 0.24 < min(entry["confidence"] for entry in frames()[0]["objects"]) < 0.25


def test_map_reads_the_difficult_list_and_counts_unreadable_images_as_missed(darknet, project):
    def counts():
        output = darknet("detector map net.data net.cfg start.weights").out
        return [int(count) for count in re.findall(r"_count = (\d+)", output)]

    detections, truths = counts()
    Path("broken.jpg").write_text("not a picture")
    shutil.copy("image.txt", "broken.txt")
    Path("train.txt").write_text("image.png\nbroken.jpg\n")
    assert counts() == [detections, 2 * truths]

    Path("hard.txt").write_text("".join(f"0 .{x} .5 .2 .4\n" for x in range(1, 10)))
    Path("difficult.txt").write_text("hard.jpg\nnone.jpg\n")
    Path("net.data").write_text("valid=train.txt\ndifficult=difficult.txt")
    assert counts()[0] < detections


def copies(*paths):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("image.png", path)


def files_in(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def snapshot(*paths):
    return [(Path(path).read_bytes(), Path(path).stat().st_mtime_ns) for path in paths]


def test_a_txt_file_is_a_list_unless_it_is_an_images_label(darknet, project):
    copies("set/a.png", "set/b.png")
    Path("set/list.txt").write_bytes(b"\xef\xbb\xbfa.png\r\nset\\b.png\r\n")
    darknet(f"{TEST} set/list.txt -out out.json")
    assert [Path(frame["filename"]) for frame in frames()] == [Path("set/a.png"), Path("set/b.png")]
    assert "passed over: 1" in darknet(f"{TEST} image.png image.txt -out out.json").err
    assert len(frames()) == 1


def test_darknets_prompt_comes_before_each_line_and_at_the_end(darknet, project):
    output = darknet(TEST, stdin=b"image.png\n\nimage.png\n").out
    assert [part.count("Predicted") for part in output.split("Enter Image Path: ")] == [0, 1, 1, 0]


def test_save_dir_keeps_folders_and_numbers_namesakes(darknet, piped, project):
    copies("set/a/x.png", "set/b/x.png", "set/b/x.bmp")
    for _ in range(2):  # its own pictures are replaced
        darknet(f"{TEST} set/*/* -save_dir out")
    assert files_in("out") == ["a/x.jpg", "b/x.jpg", "b/x_2.jpg"]
    darknet(f"{TEST} set/a -save_dir flat")
    assert files_in("flat") == ["x.jpg"]
    piped("-save_dir streamed", f"set/a/x.png\n../{project.name}/set/b/x.png".encode())
    assert files_in("streamed") == ["set/a/x.jpg", "set/b/x.jpg"]
    assert "among the images" in darknet(f"{TEST} set/b -save_dir set/b", status=1).err


def test_save_dir_replaces_a_photograph_only_if_told(darknet, project):
    copies("new/a.png", "new/b.png", "album/b.jpg")
    before = snapshot("album/b.jpg")
    result = darknet(f"{TEST} new -save_dir album", status=1)
    assert "no earlier output" in result.err
    assert (result.out, files_in("album"), snapshot("album/b.jpg")) == ("", ["b.jpg"], before)
    darknet(f"{TEST} new -save_dir album -overwrite")
    assert snapshot("album/b.jpg") != before


def test_a_forgotten_name_after_out_costs_no_file(darknet, project):
    copies("g/1.jpg", "g/2.jpg")
    Path("instances.json").write_text('{"images": []}')
    before = snapshot("g/1.jpg", "instances.json")
    assert "not JSON" in darknet(f"{TEST} -overwrite -out g/1.jpg g/2.jpg", status=1).err
    assert "no earlier output" in darknet(f"{TEST} g -out instances.json", status=1).err
    assert snapshot("g/1.jpg", "instances.json") == before


@pytest.mark.parametrize("source", ["folder", "file", "pipe"])
def test_predictions_jpg_is_left_alone_where_it_is_an_input(darknet, piped, project, source):
    write_image(Path("predictions.jpg"), np.zeros((30, 40, 3), np.uint8))
    darknet(f"{TEST} predictions.jpg -out out.json -thresh .1")
    [alone], before = frames(), snapshot("predictions.jpg")
    flags, listed = "-out out.json -thresh .1", b"image.png\npredictions.jpg\nimage.png\n"
    if source == "pipe":
        error = piped(flags, listed)
    else:
        error = darknet(f"{TEST} {flags} {'.' if source == 'folder' else ''}", stdin=listed).err
    assert "predictions.jpg: the picture is not saved" in error
    assert snapshot("predictions.jpg") == before
    assert frames()[1]["objects"] == alone["objects"]


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize("later", ["d2/1.jpg", "d2/d1/1.jpg"])
def test_save_dir_spares_an_image_that_is_named_later(darknet, piped, project, later, is_piped):
    copies("d1/1.jpg", later)
    before, listed = snapshot(later), f"d1/1.jpg\n{later}\n".encode()
    if is_piped:
        piped("-save_dir d2 -overwrite", listed)
    else:
        darknet(f"{TEST} -save_dir d2 -overwrite", stdin=listed, status=int("d1" in later))
    assert snapshot(later) == before


def test_out_spares_the_empty_label_of_a_piped_image(piped, project):
    Path("image.txt").write_text("")
    assert "an input of the command" in piped("-out image.txt", b"image.png\n", status=1)
    assert Path("image.txt").read_text() == ""


@posix_only
@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_ends_it_as_sigterm_does_unless_under_nohup(project, nohup):
    reader, writer = os.pipe()
    hang_up = signal.SIG_IGN if nohup else signal.SIG_DFL
    process = start(
        f"{TEST} -out out.json -nogpu",
        stdin=reader,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hang_up),
    )
    os.write(writer, b"image.png\nimage.png\n")
    for _ in range(2):
        next(line for line in process.stdout if "Predicted" in line)
    process.send_signal(signal.SIGHUP)
    os.close(writer)
    finish(process, status=0 if nohup else 128 + signal.SIGINT)
    os.close(reader)
    assert frames()[0]["objects"]
    assert not list(Path().glob(".*.part"))


def test_saved_labels_lie_inside_the_image(darknet, project):
    darknet(f"{TEST} image.png -thresh .1 -save_labels -overwrite -out out.json")
    found = np.array([[*one["relative_coordinates"].values()] for one in frames()[0]["objects"]])
    assert (found[:, :2] + found[:, 2:] / 2 > 1.01).any()
    centres, sizes = np.hsplit(np.loadtxt("image.txt")[:, 1:], 2)
    assert (sizes > 0).all()
    assert (np.abs(centres - 0.5) + sizes / 2 <= 0.5 + 1e-12).all()


def test_save_labels_keeps_existing_files_unless_told(darknet, project):
    copies("set/new.png", "set/old.png")
    Path("set/old.txt").write_text("mine")
    assert "-overwrite replaces" in darknet(f"{TEST} set -save_labels").err
    assert Path("set/old.txt").read_text() == "mine"
    assert re.fullmatch(r"([012]( -?\d\.\d{6}){4}\n)+", Path("set/new.txt").read_text())
    darknet(f"{TEST} set -save_labels -overwrite")
    assert Path("set/old.txt").read_text() == Path("set/new.txt").read_text()


def test_a_batch_in_a_terminal_gets_a_summary_in_place_of_darknets_lines(
    darknet, project, monkeypatch
):
    copies("set/a.png", "set/c.png")
    Path("set/[red]b.jpg").touch()
    piped = darknet(f"{TEST} set -out out.json", status=1)
    assert piped.out.count("Predicted in") == 2 and "Images:" not in piped.out
    expected = frames()
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
    summary = darknet(f"{TEST} set -out out.json", status=1).out
    assert "Predicted in" not in summary and frames() == expected
    assert f"Objects: {2 * len(expected[1]['objects'])}." in summary
    assert re.search(r"Unreadable: 1, .*\n  set.\[red\]b.jpg: cannot decode", summary)
    assert darknet(f"{TEST} set -ext_output", status=1).out.count("Predicted in") == 2
    assert darknet(f"{TEST} set/a.png set/c.png").out.count("Predicted in") == 2


def test_predictions_jpg_is_the_last_image_and_may_have_no_captions(darknet, project):
    write_image(Path("tall.png"), read_image("image.png").repeat(3, axis=0))
    pictures = []
    for flag in ("", "-no_captions"):
        darknet(f"{TEST} image.png tall.png {flag}")
        pictures.append(read_image("predictions.jpg"))
    assert pictures[0].shape == read_image("tall.png").shape
    assert not np.array_equal(*pictures)
