"""However a run ends, resuming it gives the bytes of one that never stopped."""

import errno
import io
import json
import os
import random
import shutil
import signal
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

from darknet_py.train.checkpoint.state import read_state
from darknet_py.weights.format import read_seen
from tests.support import EVERYTHING, edit, floats, group_ends, linux_only, start

TRAIN = "detector train net.data net.cfg"
LAST, FINAL = Path("backup/net_last.weights"), Path("backup/net_final.weights")


class Killed(BaseException):
    pass


@pytest.fixture
def often(project):
    edit("net.data", "backup=", "savelast=2\nbackup=")


def outcome():
    """The final weights, and the log without its timings."""
    rows = [line.split(",") for line in Path("backup/net_log.csv").read_text().splitlines()]
    result = FINAL.read_bytes(), [row[:7] + row[8:] for row in rows]
    shutil.rmtree("backup")
    return result


def die_at_rename(monkeypatch, count):
    replace, calls = Path.replace, iter(range(count))

    def dying(self, target):
        if next(calls, None) is None:
            raise Killed
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", dying)


@linux_only
def test_many_kills_at_random_moments(darknet, often):
    flags = f"{EVERYTHING} -set net.max_batches=80 -set net.steps=60 -map -nogpu"
    darknet(f"{TRAIN} start.weights {flags} -seed 5")
    expected, rng = outcome(), random.Random(0)
    for _ in range(6):
        begin = LAST if LAST.exists() else "start.weights -seed 5"
        with start(f"{TRAIN} {begin} {flags} -workers {rng.randrange(3)}") as process:
            for _ in range(rng.randrange(2, 8)):
                next((line for line in process.stdout if "avg loss" in line), None)
            time.sleep(rng.random() / 50)
            process.send_signal(signal.SIGKILL)
            assert group_ends(process)
    assert "and its state" in darknet(f"{TRAIN} {LAST} {flags}").out
    assert not list(Path("backup").glob(".*.part"))
    assert outcome() == expected


@pytest.mark.parametrize(
    "keys", [EVERYTHING, "-set net.adam=1 -precision fp16"], ids=["sgd", "adam"]
)
def test_a_kill_at_every_step_of_a_save(darknet, often, monkeypatch, keys):
    monkeypatch.setattr("darknet_py.train.monitoring.chart.save_chart", lambda *_: b"")
    flags = f"{keys} -set net.max_batches=4 -set net.steps=3 -map -workers 0"
    darknet(f"{TRAIN} start.weights {flags}")
    expected = outcome()
    for count in range(5, 14):  # the record, its two copies, the state and the weights come first
        with monkeypatch.context() as patch, pytest.raises(Killed):
            die_at_rename(patch, count)
            darknet(f"{TRAIN} start.weights {flags}")
        result = darknet(f"{TRAIN} {LAST} {flags}")
        assert result.err == ""
        assert Path("backup/net_best.weights").exists()
        assert outcome() == expected


@pytest.mark.parametrize("saves_before", [5, 6, 7])
def test_a_full_disk_leaves_the_checkpoint_whole(darknet, often, monkeypatch, saves_before):
    monkeypatch.setattr("darknet_py.train.monitoring.chart.save_chart", lambda *_: b"")
    darknet(f"{TRAIN} start.weights")
    expected, room = outcome(), iter(range(saves_before))

    def flush(descriptor):
        if os.path.isfile(descriptor) and next(room, None) is None:  # noqa: PTH113
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", flush)
        assert "No space left" in darknet(f"{TRAIN} start.weights", status=1).err
    assert darknet(f"{TRAIN} {LAST}").err == ""
    assert outcome() == expected


@pytest.mark.parametrize("fault", ["other weights", "damage"])
def test_a_state_that_does_not_belong_is_not_used(darknet, often, fault):
    darknet(f"{TRAIN} start.weights -set net.flip=1")
    shutil.copy("expected.weights" if fault == "other weights" else LAST, "plain.weights")
    shutil.copy("plain.weights", LAST)
    if fault == "damage":
        state = bytearray(LAST.with_suffix(".state").read_bytes())
        state[len(state) // 2] ^= 1
        LAST.with_suffix(".state").write_bytes(state)
    assert "momentum starts afresh" in darknet(f"{TRAIN} {LAST} -set net.max_batches=14").err
    without_state = FINAL.read_bytes()
    darknet(f"{TRAIN} plain.weights -set net.max_batches=14")
    assert FINAL.read_bytes() == without_state


def test_the_state_has_a_version_and_a_later_one_is_refused(darknet, often):
    darknet(f"{TRAIN} start.weights")
    arrays = dict(np.load(LAST.with_suffix(".state"), allow_pickle=False))
    facts = json.loads(arrays["facts"].item())
    assert (facts["version"], facts["iteration"], read_seen(LAST)) == (3, 12, 48)
    with LAST.with_suffix(".state").open("wb") as file:
        np.savez(file, **{**arrays, "facts": json.dumps({**facts, "version": 4})})
    assert "a later darknet-py" in darknet(f"{TRAIN} {LAST}", status=1).err


def test_any_damage_to_a_state_is_survived(darknet, often):
    darknet(f"{TRAIN} start.weights")
    path, rng = LAST.with_suffix(".state"), random.Random(0)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    facts = json.loads(arrays["facts"].item())

    def saved(content):
        np.savez(file := io.BytesIO(), **content)
        return file.getvalue()

    broken = [b"", whole[: len(whole) // 2], saved({"other": 1})]
    broken += [saved({**arrays, name: "text"}) for name in arrays if "momentum" not in name]
    broken += [
        saved({**arrays, "facts": json.dumps(facts | {name: [-1]})})
        for name in facts
        if name != "compute"
    ]
    flipped = []
    for _ in range(60):  # mostly in the headers, which have no checksum
        data = bytearray(whole)
        data[rng.choice([rng.randrange(200), -rng.randrange(1, 2000)])] ^= 1 << rng.randrange(8)
        flipped.append(data)
    for content in broken + flipped:
        path.write_bytes(content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            state = read_state(LAST)
        assert (state is None) == bool(caught)
        assert state is None or (content not in broken and state.iteration == 12)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_resumes_to_darknets_weights(darknet, project, version):
    shutil.copytree(Path(__file__).with_name(f"version_{version}"), "backup")
    assert darknet(f"{TRAIN} {LAST}").err == ""
    got, expected, begun = map(floats, (FINAL, "expected.weights", "start.weights"))
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected - begun)
