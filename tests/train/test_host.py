"""What a run does to, and learns from, the process and the machine that it runs on."""

import os
import threading
import time
from pathlib import Path

import pytest
import torch

from darknet_py import Detector
from darknet_py.processes import contention, cores
from tests.support import linux_only, run_python

SCRIPT = """
import os, threading, torch
from darknet_py import Detector

print("started")
detector = Detector("net.cfg", device=DEVICE)
def state():
    threads = torch.get_num_threads(), threading.active_count()
    return dict(os.environ), torch.get_rng_state().tolist(), threads

before = state()
detector.train("net.data", workers=1, set={"shortcut.drop_connect": 0.5})
assert state() == before, set(os.environ) - set(before[0])
"""


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_a_script_without_a_main_guard_runs_once_and_keeps_its_settings(
    project, monkeypatch, device
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    Path("script.py").write_text(SCRIPT.replace("DEVICE", repr(device)))
    result = run_python("script.py")
    assert (result.out.count("started"), result.err.count("Training net on")) == (1, 1)
    assert "warning" not in result.err.lower() and "Traceback" not in result.err


def test_the_python_interface_leaves_the_allocator_alone(project, monkeypatch):
    monkeypatch.setattr("platform.libc_ver", lambda: pytest.fail("the allocator was touched"))
    assert Detector("net.cfg", device="cpu").train("net.data").exists()


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        (
            "4:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_are_counted_by_the_containers_quota(monkeypatch, own, files, expected):
    for name, text in {**files, "own": own, "memory.max": "1000"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "_CGROUPS", Path())
    monkeypatch.setattr(cores, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(cores, "visible_cores", lambda: 64)
    assert cores.usable_cores() == expected
    assert (cores.usable_memory() == 1000) == own.startswith("0")


def test_training_uses_no_more_threads_than_the_quota(project, monkeypatch):
    monkeypatch.setattr("darknet_py.train.host.usable_cores", lambda: 1)
    before, during = torch.get_num_threads(), set()
    torch.set_num_threads(3)
    try:
        Detector("net.cfg", device="cpu").train(
            "net.data", on_iteration=lambda _: during.add(torch.get_num_threads())
        )
        assert (during, torch.get_num_threads()) == ({1}, 3)
    finally:
        torch.set_num_threads(before)


@linux_only
def test_idle_teams_exist_only_while_the_machine_is_busy(monkeypatch):
    teams, living = [], []

    def shares(statistics, stop):
        for share in (0.1, 0.5, 0.3, 0.1, 0.3):
            yield share
            time.sleep(0.05)
            living.append(sum(thread.is_alive() for thread in teams))

    monkeypatch.setattr(contention, "_waiting_shares", shares)
    monkeypatch.setattr(contention, "visible_cores", lambda: 8)
    with contention.yielding_when_busy(4, lambda: teams.append(threading.current_thread())):
        pass
    assert living == [0, 2, 2, 0, 0]  # with the working team, 10 threads on 8 cores


@linux_only
def test_torch_still_uses_gnu_openmp_and_gives_each_thread_a_team():
    """`yielding_when_busy` rests on both."""
    program = """import os, torch; from darknet_py.processes import contention
import time; torch.set_num_threads(3); torch.ones(2**20).sum()
count = lambda: len(os.listdir("/proc/self/task"))
before, done = count(), []
with contention._idle_teams(1, lambda: done.append(torch.ones(2**20).sum())):
    while not done: time.sleep(0.01)
    print(count() - before, "libgomp" in open("/proc/self/maps").read())"""
    assert run_python("-c", program, env=os.environ | {"MKL_DYNAMIC": "false"}).out == "3 True\n"
