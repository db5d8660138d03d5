import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from darknet_py.cli.main import main
from darknet_py.errors import DarknetError
from darknet_py.weights.download import download_official
from tests.support import PARITY, ROOT, Result

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

CHOSEN_TESTDATA = os.environ.get("DARKNET_PY_TESTDATA")
TESTDATA = Path(CHOSEN_TESTDATA or ROOT.parent / "shared").resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the CPU cases of every test that also has a CUDA case, for `make gpu-twins`."""
    on_cuda = {item.function for item in items if item.get_closest_marker("cuda")}
    for item in items:
        if item.function in on_cuda and not any(map(item.get_closest_marker, ("cuda", "mps"))):
            item.add_marker("cpu_twin")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("mps") and not torch.backends.mps.is_available():
        pytest.skip("needs an Apple GPU")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Commands write to the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DARKNET_PY_WEIGHTS", str(tmp_path / "downloads"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for processes, where the package is not installed


@pytest.fixture(scope="session")
def testdata():
    """The folder of third-party cfgs, models and photographs, which the repository cannot hold."""
    if not (TESTDATA / "darknet-cfg").is_dir():
        reason = f"no third-party test data in {TESTDATA}; see CONTRIBUTING.md"
        (pytest.fail if CHOSEN_TESTDATA else pytest.skip)(reason)
    return TESTDATA


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """The official yolov4-tiny.weights, which the first run fetches into weights/."""
    folder, script = ROOT / "weights", TESTDATA / "get-yolov4-tiny"
    # pytest-xdist's workers share the folder above their own, and only one may fetch.
    with FileLock(tmp_path_factory.getbasetemp().parent / "yolov4-tiny.lock"):
        if script.exists() and os.name == "posix":
            subprocess.run(["bash", script, folder], check=True)
        try:
            return download_official("yolov4-tiny.weights", folder)
        except DarknetError as error:
            is_required = CHOSEN_TESTDATA or os.environ.get("CI")
            (pytest.fail if is_required else pytest.skip)(f"no official weights: {error}")


@pytest.fixture
def project(tmp_path):
    """The working directory holds net.data, net.cfg, start.weights and one labelled image."""
    shutil.copytree(PARITY / "training/yolov4", tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def darknet(capsys, monkeypatch, tmp_path_factory):
    """Runs a command line in this process, on the CPU unless it names a device.

    The test fails unless the command exits with `status`.
    """

    def run(line, *more, stdin=b"", status=0):
        source = tmp_path_factory.mktemp("stdin") / "stdin"
        source.write_bytes(stdin)
        words = [*line.split(), *map(str, more)]
        capsys.readouterr()
        with source.open() as file:
            monkeypatch.setattr("sys.stdin", file)
            actual = main(words if "-device" in words else [*words, "-device", "cpu"])
        result = Result(actual, *capsys.readouterr())
        assert actual == status, result.err or result.out
        return result

    return run
