"""What a run does to, and learns from, the process and the machine that it runs on."""

import sys
from pathlib import Path

import pytest
import torch

from darknet_py import Detector
from darknet_py.processes import cores
from tests.support import run_python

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


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU OpenMP")
def test_training_from_python_loads_torch_with_short_spins(project, monkeypatch):
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    script = "import darknet_py; darknet_py.Detector('net.cfg', device='cpu').train('net.data')"
    assert "GOMP_SPINCOUNT = '2000'" in run_python("-c", script).err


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
