import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from darknet_py.weights.format import read_seen
from tests.support import DEVICES, PARITY, edit, floats, group_ends, posix_only, start

TRAIN = "detector train net.data net.cfg"
FINAL = Path("backup/net_final.weights")
LINE = re.compile(
    r"^ (\d+): ([\d.]+), ([\d.]+) avg loss, ([\d.]+) rate, "
    r"\d+\.\d{6} seconds, (\d+) images, \d+\.\d{6} hours left$",
    re.MULTILINE,
)
AUGMENTED = (
    "-set net.mosaic=1 -set net.flip=1 -set net.hue=.1 -set yolo.jitter=.3 -set yolo.random=1"
)


def logged(output):
    return np.array(LINE.findall(output), float)


def backup_tags():
    return {path.stem.removeprefix("net_") for path in Path("backup").glob("*.weights")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["yolov3", "yolov4", "scaled_v4"])
def test_darknets_weights_and_losses(darknet, case, device):
    shutil.copytree(PARITY / "training" / case, ".", dirs_exist_ok=True)
    result = darknet(f"{TRAIN} start.weights -dont_show -device {device} -precision fp32")
    assert result.err == ""
    assert FINAL.read_bytes()[:20] == Path("expected.weights").read_bytes()[:20]
    got, expected, begun = map(floats, (FINAL, "expected.weights", "start.weights"))
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected - begun)
    log = np.array(re.findall(r"[\d.]+", Path("expected.log").read_text()), float).reshape(-1, 4)
    np.testing.assert_allclose(logged(result.out)[:, :4], log, rtol=1e-4)
    assert logged(result.out)[-1, 4] == 48


def test_the_seed_decides_the_weights_and_the_workers_do_not(darknet, project):
    def weights(flags):
        darknet(f"{TRAIN} {AUGMENTED} -set net.max_batches=3 {flags}")
        return FINAL.read_bytes()

    assert weights("-seed 1 -workers 0") == weights("-seed 1 -workers 2") != weights("-seed 2")


def test_checkpoints_chart_previews_and_map(darknet, project):
    edit("net.data", "backup=", "saveweights=5\nsavelast=4\nbackup=")
    result = darknet(f"{TRAIN} start.weights -map -show_imgs")
    assert backup_tags() == {"5", "10", "last", "best", "final"}
    assert read_seen(Path("backup/net_10.weights")) == 40
    assert Path("chart.png").read_bytes() == Path("chart_net.png").read_bytes()
    assert len(list(Path().glob("aug_*.jpg"))) == 48
    assert "New best mAP!" in result.out
    report = darknet(f"detector map net.data net.cfg {FINAL}").out
    assert "mean average precision" in report
    assert report.partition("\n best threshold")[0] in result.out


def test_a_pipe_gets_the_lines_that_darknets_scripts_look_for(darknet, project):
    output = darknet(f"{TRAIN} start.weights -map -set net.max_batches=102").out
    assert (
        re.findall(r" \(next mAP calculation at (\d+) iterations\) ", output)
        == ["100"] * 100 + ["102"] * 2
    )
    assert len(re.findall(r" Last accuracy mAP@0.50 = (\d+\.\d\d) %, best = \1 % ", output)) == 2
    saved = re.findall(r"Saving weights to backup.net_(\w+)\.weights", output)
    assert saved[:3] == ["last", "best", "final"]


def test_a_checkpoint_resumes_at_its_iteration_and_clear_restarts(darknet, project):
    longer = f"{TRAIN} expected.weights -set net.max_batches=14"
    assert logged(darknet(longer).out)[:, 0].tolist() == [13, 14]
    assert logged(darknet(f"{longer} -clear").out)[0, 0] == 1


def test_backbones_and_other_class_counts_start_at_iteration_0(darknet, project):
    darknet("partial net.cfg expected.weights net.conv.10 10")
    assert "Loaded the first 10 of 21 layers" in darknet(f"{TRAIN} net.conv.10").out
    Path("net.names").write_text("a\nb\nc\nd\n")
    keys = "-set yolo.classes=4 -set 13.filters=27 -set 19.filters=27"
    output = darknet(f"{TRAIN} expected.weights {keys}").out
    assert "all but the output convolutions, which fit classes=3" in output
    assert logged(output)[0, 0] == 1


def test_a_new_run_moves_an_earlier_ones_checkpoints_aside(darknet, project):
    darknet(f"{TRAIN} start.weights")
    earlier = FINAL.read_bytes()
    assert "Earlier checkpoints" in darknet(f"{TRAIN} {FINAL} -clear").out
    assert [path.read_bytes() for path in Path("backup").glob("*/*.weights")] == [earlier]


def test_resuming_keeps_its_past_and_a_better_best(darknet, project):
    edit("net.data", "backup=", "saveweights=100\nbackup=")
    darknet(f"{TRAIN} start.weights -map -set net.max_batches=200 -set net.steps=150")
    best = Path("backup/net_best.weights").read_bytes()
    result = darknet(
        f"{TRAIN} backup/net_100.weights -map -set net.max_batches=101 -set net.scales=900"
    )
    assert "New best mAP!" not in result.out
    assert Path("backup/net_best.weights").read_bytes() == best
    assert backup_tags() == {"100", "best", "final"}
    assert len(list(Path("backup").glob("*/*.weights"))) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("expected.weights", r"expected.weights: is at iteration 12.*-clear"),
        ("gone.weights", "gone.weights: cannot read it"),
        ("-set net.batch=1 -set net.subdivisions=1", "testing form"),
        ("-set net.max_batches=0", "set max_batches"),
        ("-set net.steps=1,2", r"net.cfg:\d+: policy=steps needs a scale for each"),
        ("-set net.track=1", "track=1 is not supported in training"),
        ("-set yolo.random=1 -set net.resize_step=8", "resize_step=16"),
        ("-set yolo.mask=4,5,6", "mask names anchor 6"),
        ("-set 6.stopbackward=1", "freezes layer 0, which has no weights"),
        ("-device cpu,cuda:99", "there is no device"),
    ],
)
def test_a_doomed_run_stops_before_it_writes_anything(darknet, project, words, message):
    result = darknet(f"{TRAIN} {words}", status=1)
    assert re.match(f"error: .*{message}", result.err)
    assert not Path("backup").exists()


@pytest.mark.parametrize("folder", ["Q:\\Users\\me\\backup", "/content/unmounted/yolo/backup"])
def test_a_backup_folder_from_another_machine_is_not_made(darknet, project, folder):
    edit("net.data", "=backup", f"={folder}")
    assert "seems to be on another machine" in darknet(TRAIN, status=1).err


def test_continuing_with_a_larger_batch_overwrites_nothing(darknet, project):
    edit("net.data", "backup=", "saveweights=4\nbackup=")
    darknet(f"{TRAIN} start.weights")
    earlier = {path.read_bytes() for path in Path("backup").glob("*.weights")}
    darknet(f"{TRAIN} {FINAL} -set net.batch=8")
    assert earlier < {path.read_bytes() for path in Path("backup").rglob("*.weights")}
    aside = {path.name for path in Path("backup").glob("*/*")}
    record = {"net.model.json", "net.trained.cfg", "net.trained.names"}
    assert aside == {"net_8.weights", "net_12.weights", "net_final.weights", "net_log.csv", *record}


def test_a_backup_folder_that_cannot_be_made(darknet, project):
    Path("backup").touch()
    assert "backup: cannot write checkpoints here" in darknet(TRAIN, status=1).err


def test_divergence_stops_the_run_and_saves_nothing_of_it(darknet, project):
    result = darknet(f"{TRAIN} start.weights -set net.learning_rate=1e30", status=1)
    assert backup_tags() == set()
    assert "lower learning_rate" in result.err


def test_an_unreadable_image_is_listed_and_redrawn(darknet, project):
    Path("broken.jpg").write_text("not a picture")
    Path("broken.txt").touch()
    Path("train.txt").write_text("broken.jpg\nimage.png\n")
    result = darknet(f"{TRAIN} start.weights")
    assert result.err.count("unreadable images are skipped") == 1
    assert Path("bad.list").read_text() == "broken.jpg\n"
    assert np.allclose(floats(FINAL), floats("expected.weights"), atol=1e-4)


def test_without_coco_it_says_how_to_get_it(darknet):
    result = darknet("detector train cfg/coco.data cfg/yolov4.cfg", status=1)
    assert re.search(r"(?s)coco.data:3: .*cocodataset.org.*download coco", result.err)


@posix_only
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "closed pipe"])
def test_a_stopped_run_saves_and_says_how_to_resume(darknet, project, how):
    with start(f"{TRAIN} start.weights -clear 1 -set net.max_batches=9999") as process:
        next(filter(LINE.match, process.stdout))
        if how == "closed pipe":
            process.stdout.close()
        else:
            os.killpg(process.pid, getattr(signal, how))
        message = process.stderr.read()
    assert process.returncode > 128
    assert group_ends(process)

    done = read_seen(Path("backup/net_last.weights")) // 4
    words = shlex.split(message.partition("To resume: darknet-py")[2])
    resumed = darknet("", *words, "-set", f"net.max_batches={done + 1}")
    assert logged(resumed.out)[:, 0].tolist() == [done + 1]


@posix_only
def test_a_terminal_shows_a_bar_instead_of_lines(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    reader, terminal = os.openpty()
    with (
        start(f"{TRAIN} start.weights -map", stdout=terminal) as process,
        os.fdopen(reader, "rb", 0) as screen,
    ):
        os.close(terminal)
        shown = b""
        while b"Saved" not in shown:
            shown += screen.read(4096)
        process.wait()
    assert re.search(rb"12/12.*loss \S+ rate \S+ \S+ img/s best \S+% 0:00:00 left", shown)
    assert b"avg loss" not in shown
