"""`prune` and `Detector.prune`. A count of operations stands in for the stopwatch."""

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from darknet_py import Detector
from darknet_py.files.outputs import Outputs
from darknet_py.pruning import recovery, speed, stages, table
from darknet_py.train.trainer import Trainer
from darknet_py.weights.model import load_model, save_model
from tests.support import edit, posix_only

PRUNE = "prune net.data net.cfg start.weights small -epochs 8"


@pytest.fixture(autouse=True)
def counted_speed(project, monkeypatch):
    def against_original(stopwatch, predictor, *_):
        return speed.Speed(0.01, stopwatch.original.plan.flops / predictor.plan.flops)

    monkeypatch.setattr(speed.Stopwatch, "_against_original", against_original)
    monkeypatch.setattr(stages, "_STAGE_SPEEDUP", 1.2)  # this network has little to spare
    monkeypatch.setattr(speed, "_TURN_SECONDS", 0)
    shutil.copy("train.txt", "valid.txt")
    edit("net.data", "valid=train.txt", "valid=valid.txt")


def pretend_ap(monkeypatch, *scores):
    """The original's AP, and then that of each model that is scored."""
    remaining = iter(scores)
    monkeypatch.setattr(
        stages, "figures_of", lambda *given: table.figures_of(*given)._replace(ap=next(remaining))
    )


def test_the_result_is_the_users_cfg_and_can_be_scored_trained_and_exported(darknet):
    edit("net.cfg", "[maxpool]", "# mine\n[maxpool]\nstopbackward=1")
    inputs = {path: path.read_bytes() for path in Path().iterdir()}
    out = darknet(f"{PRUNE} -speedup 1.6").out
    assert all(path.read_bytes() == content for path, content in inputs.items())
    assert "stage 2" in out
    assert not [*Path("backup").iterdir()]

    original, small = load_model("net.cfg", "start.weights"), load_model("small.weights")
    speedup = original.plan.flops / small.plan.flops
    assert speedup >= 1.6
    assert f"It is {speedup:.2f} times as fast" in out
    assert small.names == Path("net.names").read_text().split()
    assert small.plan.net == original.plan.net
    assert "# mine\n[maxpool]\nstopbackward=1" in Path("small.cfg").read_text()
    score = Detector("small.weights", device="cpu").val("net.data", coco=True)
    assert f"{100 * score.coco[0]:8.2f}  AP" in out
    assert f"{100 * score.mean_ap:8.2f}  mAP@0.5" in out
    assert (
        "starting at iteration 0" in darknet("detector train net.data small.cfg small.weights").out
    )
    darknet("export small.weights small.onnx")


@posix_only
def test_after_ctrl_c_the_same_command_ends_with_the_same_bytes(darknet, monkeypatch):
    command, updates = f"{PRUNE} -speedup 1.6 -set net.max_batches=3", []
    darknet(command)
    whole, update = Path("small.weights").read_bytes(), Trainer._update_weights

    def interrupted(trainer, loss):
        updates.append(trainer.iteration)
        if len(updates) == 4:
            os.kill(os.getpid(), signal.SIGINT)
        return update(trainer, loss)

    monkeypatch.setattr(Trainer, "_update_weights", interrupted)
    assert "run the same command again" in darknet(command, "-overwrite", status=130).err
    assert "Resuming from" in darknet(command, "-overwrite").out
    assert updates == [0, 1, 2, 0, 1, 2]
    assert Path("small.weights").read_bytes() == whole


def test_without_a_speedup_the_last_model_that_holds_is_written(darknet, monkeypatch):
    pretend_ap(monkeypatch, 0.5, 0.4, 0.495, 0.48, 0.485, 0.495)
    out = darknet(PRUNE).out
    assert out.count("Training stage") == 4
    assert "The accuracy is held" in out
    original, small = load_model("net.cfg", "start.weights"), load_model("small.weights")
    assert 1.2 <= original.plan.flops / small.plan.flops < 1.2**2


def test_minutes_are_shared_among_the_stages(darknet, monkeypatch):
    lengths, train = [], Trainer.train
    monkeypatch.setattr(recovery, "seconds_per_image", lambda *_: 30)
    monkeypatch.setattr(stages, "time", SimpleNamespace(monotonic=lambda: 120 * sum(lengths)))

    def counted(trainer):
        result = train(trainer)
        lengths.append(trainer.iteration)  # of 4 images, so each is taken as two minutes
        return result

    monkeypatch.setattr(Trainer, "train", counted)
    darknet("prune net.data net.cfg start.weights small -speedup 1.6 -minutes 20")
    assert lengths == [1, 9]


def test_a_loss_of_accuracy_is_said_plainly(darknet, monkeypatch):
    pretend_ap(monkeypatch, 0.5, 0.3, 0.3)
    assert "nothing is written" in darknet(PRUNE, status=1).err
    assert not Path("small.weights").exists()

    pretend_ap(monkeypatch, 0.5, 0.3)
    detector = Detector("net.cfg", "start.weights", device="cpu")
    result = detector.prune("net.data", "small", speedup=1.2, epochs=4, progress=False)
    assert not result.is_accurate
    assert "NOT held: it has lost 20.0 points" in str(result)
    assert Detector(result.weights, device="cpu").names == Path("net.names").read_text().split()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{PRUNE} -speedup 1", "must be above 1"),
        (f"{PRUNE} -speedup 500", "even with nearly all channels gone"),
        ("prune net.data net.cfg start.weights net -speedup 2 -overwrite", "an input"),
        ("prune one.data net.cfg start.weights small -speedup 2", "labels for all 3"),
        ("prune alone.data net.cfg start.weights small", "no valid list"),
        ("prune net.data other/net.weights small -speedup 2", "in the same order"),
    ],
)
def test_refusals_come_before_any_training(darknet, command, cause):
    Path("one.data").write_text("train=train.txt\nnames=one.names")
    Path("one.names").write_text("raccoon")
    Path("alone.data").write_text("train=train.txt")
    model = load_model("net.cfg", "start.weights")
    reversed_names = Path("net.names").read_text().split()[::-1]
    save_model(replace(model, names=reversed_names), "other/net", Outputs())
    assert cause in darknet(command, status=1).err
    assert not [*Path().glob("backup/*"), *Path().glob("small.*")]
