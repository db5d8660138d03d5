import multiprocessing
import os
import signal
from pathlib import Path
from threading import Event
from urllib.request import urlopen

import cv2
import numpy as np
import pytest

from darknet_py import DarknetWarning, Detector, Network
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.train.checkpoint.folder import BackupFolder
from darknet_py.train.checkpoint.saver import CheckpointSaver
from darknet_py.train.step import TrainStep
from darknet_py.weights.format import read_seen
from tests.support import EVERYTHING, edit, floats, linux_only, start

TRAIN = "detector train net.data net.cfg start.weights"
LAST, FINAL = Path("backup/net_last.weights"), Path("backup/net_final.weights")


def fail_in_backward(monkeypatch, decide):
    """`decide` gets the pass's images, the images seen and the cost, and returns a cost."""
    run = TrainStep.run_pass

    def failing(self, setup, inputs):
        return decide(len(inputs.pixels), inputs.seen[-1], run(self, setup, inputs))

    monkeypatch.setattr(TrainStep, "run_pass", failing)


def test_out_of_memory_raises_subdivisions_and_repeats_the_iteration(darknet, project, monkeypatch):
    def decide(images, seen, cost):
        if images > 1:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return cost

    fail_in_backward(monkeypatch, decide)
    keys = f"{EVERYTHING} -set net.dynamic_minibatch=0"
    assert "repeating iteration 1 with subdivisions=4" in darknet(f"{TRAIN} {keys}").err
    expected = FINAL.read_bytes()
    darknet(f"{TRAIN} {keys} -set net.subdivisions=4")
    assert FINAL.read_bytes() == expected
    fail_in_backward(monkeypatch, lambda _, seen, cost: decide(2, seen, cost))
    assert "even with one image" in darknet(TRAIN, status=1).err


def test_one_loss_that_is_not_finite_is_skipped(darknet, project, monkeypatch):
    fail_in_backward(monkeypatch, lambda _, seen, cost: cost * np.nan if seen == 20 else cost)
    result = darknet(TRAIN)
    assert result.out.count("avg loss") == 11
    assert "not finite at iteration 5" in result.err


def test_lasting_divergence_keeps_the_last_good_checkpoint(darknet, project, monkeypatch):
    edit("net.data", "backup=", "savelast=2\nbackup=")
    fail_in_backward(monkeypatch, lambda _, seen, cost: cost * np.nan if seen > 20 else cost)
    assert "lower learning_rate" in darknet(TRAIN, status=1).err
    assert (read_seen(Path("backup/net_last.weights")), FINAL.exists()) == (16, False)


def test_a_dead_worker_is_replaced_and_changes_nothing(project):
    def kill(iteration):
        for worker in multiprocessing.active_children() if iteration.number in (2, 7) else ():
            worker.kill()

    with pytest.warns(DarknetWarning, match="a worker died"):
        Detector("net.cfg", device="cpu").train(
            "net.data", "start.weights", workers=2, on_iteration=kill
        )
    assert np.allclose(floats(FINAL), floats("expected.weights"), atol=1e-4)


def test_a_cached_image_that_goes_bad_is_reported_and_survived(project):
    for suffix in ("png", "txt"):
        Path(f"copy.{suffix}").write_bytes(Path(f"image.{suffix}").read_bytes())
    Path("train.txt").write_text("image.png\ncopy.png")

    def spoil(iteration):
        if iteration.number == 3:
            Path("copy.png").write_text("spoilt")

    with pytest.warns(DarknetWarning, match="copy.png"):
        Detector("net.cfg", device="cpu").train("net.data", "start.weights", on_iteration=spoil)
    assert np.allclose(floats(FINAL), floats("expected.weights"), atol=1e-4)


def test_a_dark_12_bit_image_among_the_training_images_gets_one_warning(darknet, project):
    cv2.imwrite("deep.png", cv2.imread("image.png").astype(np.uint16) * 16 + 3)
    Path("deep.txt").touch()
    Path("train.txt").write_text("image.png\ndeep.png")
    [line] = darknet(f"{TRAIN} -workers 1").err.splitlines()
    assert line.startswith("warning: deep.png: ") and "12" in line


def test_an_error_in_the_middle_saves_the_work_so_far(project):
    with pytest.raises(ZeroDivisionError):
        Detector("net.cfg", device="cpu").train(
            "net.data", on_iteration=lambda x: 1 / (x.number - 3)
        )
    assert read_seen(Path("backup/net_last.weights")) == 12


def test_two_runs_cannot_share_their_checkpoints(darknet, project):
    with BackupFolder(load_data_file("net.data"), load_plan("net.cfg")).locked():
        assert "another run is writing" in darknet(TRAIN, status=1).err
    darknet(TRAIN)


def test_workers_and_the_cache_change_nothing(darknet, project):
    darknet(f"{TRAIN} {EVERYTHING} -workers 0 -cache 0")
    expected = FINAL.read_bytes()
    darknet(f"{TRAIN} {EVERYTHING} -workers 2")
    assert len(list(Path("backup").rglob(FINAL.name))) == 2
    assert FINAL.read_bytes() == expected


@pytest.mark.parametrize(
    "message", ["could not create a primitive", "GET was unable to find an engine to execute this"]
)
def test_a_missing_kernel_is_not_taken_for_a_lack_of_memory(darknet, project, monkeypatch, message):
    def decide(images, seen, cost):
        if images > 1:
            raise RuntimeError(message)
        return cost

    fail_in_backward(monkeypatch, decide)
    errors = darknet(f"{TRAIN} -verbose", status=1).err
    assert f"error: RuntimeError: {message}" in errors
    assert "Traceback" in errors
    assert "out of memory" not in errors
    monkeypatch.setattr(
        "darknet_py.nn.device.compute._PROBE_BYTES", 2**60
    )  # now memory really is short
    assert "with subdivisions=4" in darknet(TRAIN).err


def test_the_loop_goes_on_while_a_checkpoint_is_written_from_its_snapshot(project, monkeypatch):
    edit("net.data", "backup=", "saveweights=7\nbackup=")
    Detector("net.cfg", device="cpu").train("net.data", "start.weights")
    expected, save, reached_the_end = (
        Path("backup/net_7.weights").read_bytes(),
        CheckpointSaver.save,
        Event(),
    )

    def slow_save(*arguments):
        assert reached_the_end.wait(60)
        save(*arguments)

    monkeypatch.setattr(CheckpointSaver, "save", slow_save)
    Detector("net.cfg", device="cpu").train(
        "net.data", "start.weights", on_iteration=lambda x: x.number == 12 and reached_the_end.set()
    )
    assert Path("backup/net_7.weights").read_bytes() == LAST.read_bytes() == expected


def test_the_csv_and_tensorboard_have_every_iteration_and_score(darknet, project):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    darknet(f"{TRAIN} -map -tensorboard")
    rows = np.genfromtxt("backup/net_log.csv", delimiter=",", names=True)
    assert rows["iteration"].tolist() == list(range(1, 13))
    assert np.isnan(rows["map"]).tolist() == [True] * 11 + [False]
    events = EventAccumulator("backup/net_tensorboard").Reload()
    assert [x.value for x in events.Scalars("train/loss")] == pytest.approx(rows["loss"])


@linux_only
def test_the_chart_is_served(project):
    with start(f"{TRAIN} -set net.max_batches=9999 -mjpeg_port 0 -nogpu") as process:
        url = process.stderr.readline().split()[-1]
        with urlopen(url) as stream:
            assert url.startswith("http://127.0.0.1:")
            assert b"image/jpeg" in stream.read(200)
        os.killpg(process.pid, signal.SIGKILL)


def test_exploded_weights_replace_no_checkpoint(darknet, project):
    edit("net.data", "backup=", "savelast=1\nbackup=")
    assert "lower learning_rate" in darknet(f"{TRAIN} -set net.learning_rate=3e3", status=1).err
    assert (
        abs(Network.from_cfg("net.cfg", "backup/net_last.weights").layers[0].conv.weight.data).max()
        < 1e6
    )


def test_resuming_from_an_older_checkpoint_keeps_the_log_and_the_average(darknet, project):
    edit("net.data", "backup=", "saveweights=4\nbackup=")
    keys = "-set net.ema_alpha=.9 -set net.ema_kind=yolov5 -map"
    darknet(f"{TRAIN} {keys}")
    Path("backup/net_best.weights").write_text("damaged")
    earlier = {path.read_bytes() for path in Path("backup").glob("net*")}
    result = darknet(f"detector train net.data net.cfg backup/net_4.weights {keys}")
    assert "net_best.unreadable" in result.err
    assert earlier <= {path.read_bytes() for path in Path("backup").rglob("net*")}
