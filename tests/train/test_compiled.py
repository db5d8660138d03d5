"""Training through the real compiler. The tests share one process, and so their compilations."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import PARITY, edit, finish, floats, posix_only, run_python, start
from tests.train.test_faults import FINAL, LAST, TRAIN

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
needs_a_compiler = pytest.mark.skipif(
    not any(map(shutil.which, ("g++", "clang++", "cl"))), reason="needs a C++ compiler"
)


def assert_near(expected):
    begun = floats("start.weights")
    assert np.linalg.norm(floats(FINAL) - expected) < 1e-3 * np.linalg.norm(expected - begun)


def train_compiled(darknet, words):
    result = darknet(f"{words} -compile -precision fp32")
    assert "merged mini-batches" in result.out and "compiled batch norm" in result.out
    assert "Compiling" in result.out
    # No path was dropped. A CUDA build of torch logs a line of its own where there is no GPU.
    assert [line for line in result.err.splitlines() if "No CUDA runtime" not in line] == []


@needs_a_compiler
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["yolov3", "yolov4", "scaled_v4"])
def test_the_merged_and_compiled_step_gives_darknets_weights(darknet, case, device):
    shutil.copytree(PARITY / "training" / case, ".", dirs_exist_ok=True)
    train_compiled(darknet, f"{TRAIN} -device {device}")
    assert_near(floats("expected.weights"))


@needs_a_compiler
@pytest.mark.parametrize("subdivisions", [1, 2, 4])
@pytest.mark.parametrize("technique", ["none", "CmBN and DropBlock"])
def test_it_takes_the_plain_steps_whatever_the_subdivisions(
    darknet, project, technique, subdivisions
):
    # Images of noise: in a flat area max-pooling has ties, which any rounding breaks differently.
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (5, 64, 96, 3), "u1")
    ):
        cv2.imwrite(f"{number}.png", pixels)
        labels = Path("image.txt").read_text().splitlines()[:number]
        Path(f"{number}.txt").write_text("\n".join(labels))
    Path("image.txt").unlink()
    Path("train.txt").write_text("".join(f"{number}.png\n" for number in range(5)))
    keys = f"-set net.batch=8 -set net.subdivisions={subdivisions}"
    if subdivisions == 1:  # a lone mini-batch has its own code, which scaled_v4 compiled for swish
        edit("net.cfg", "activation=mish", "activation=swish")
    if technique != "none":
        edit("net.cfg", "batch_normalize=1", "batch_normalize=2")
        edit("net.cfg", "[upsample]", "[dropout]\ndropblock=1\nprobability=.3\n[upsample]")
    darknet(f"{TRAIN} {keys}")
    expected = floats(FINAL)
    train_compiled(darknet, f"{TRAIN} {keys}")
    assert_near(expected)


@needs_a_compiler
def test_a_compiled_run_resumes_exactly_without_the_flag_and_at_random_sizes(darknet, project):
    edit("net.data", "backup=", "savelast=17\nbackup=")
    keys = "-set net.max_batches=32 -set yolo.random=1 -set net.mosaic=1 -map"
    train_compiled(darknet, f"{TRAIN} {keys}")
    expected = FINAL.read_bytes()
    assert "Compiling" in darknet(f"detector train net.data net.cfg {LAST} {keys}").out
    assert FINAL.read_bytes() == expected


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_compiled_graphs_pass_their_checks_in_16_bits_at_random_sizes(darknet, project, precision):
    keys = "-set net.max_batches=150 -set yolo.random=1 -set net.mosaic=1 -map"
    result = darknet(f"{TRAIN} {keys} -compile -precision {precision} -device cuda")
    assert "CUDA graphs" in result.out
    assert result.err == ""


@posix_only
def test_ctrl_c_reaches_the_run_but_not_a_compiler_that_it_has_started():
    program = """import signal, subprocess, threading, time
from darknet_py.processes.signals import shielding_subprocesses
threading.Thread(target=time.sleep, args=(9,), daemon=True).start()
signal.signal(signal.SIGINT, lambda *_: print("asked to stop"))
with shielding_subprocesses():
    compiler = subprocess.Popen(["sleep", "0.5"])
    import os; os.killpg(0, signal.SIGINT)
    print(compiler.wait())"""
    assert sorted(run_python("-c", program).out.splitlines()) == ["0", "asked to stop"]


def test_a_machine_without_a_compiler_trains_and_says_why(project, monkeypatch):
    monkeypatch.setenv("CXX", str(Path("no-such-compiler").absolute()))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("cache").absolute()))
    errors = finish(start(f"{TRAIN} -compile -nogpu")).err
    assert errors.startswith("warning: training goes on without compiled batch norm: it failed")
    assert "compiler" in errors.partition("it failed")[2].lower()
    assert errors.count("\n") == 1
    assert_near(floats("expected.weights"))
