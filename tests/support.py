"""What several test modules share."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from darknet_py.cfg.plan import parse_plan
from darknet_py.infer.backends.onnxruntime import onnxruntime_session
from darknet_py.infer.backends.openvino import openvino_session
from darknet_py.infer.backends.table import BACKENDS
from darknet_py.processes.signals import handling_signals

ROOT = Path(__file__).parent.parent
PARITY = ROOT / "tests/parity"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and resource limits")
posix_only = pytest.mark.skipif(
    os.name != "posix", reason="needs fork, signals, terminals or links"
)
needs_onnxruntime = pytest.mark.skipif(
    sys.version_info >= (3, 15) and not BACKENDS["onnxruntime"].is_installed,
    reason="ONNX Runtime has no build for this Python",
)

# Turns on every random choice, and every kind of state that a run carries between iterations.
EVERYTHING = " ".join(
    f"-set {key}"
    for key in (
        "net.mosaic=1", "net.flip=1", "net.hue=.1", "yolo.jitter=.3", "yolo.random=1",
        "net.dynamic_minibatch=1", "net.adversarial_lr=.1", "0.cbn=1", "net.blur=3",
        "net.gaussian_noise=9", "net.box_cutmix=.3", "net.box_rotation=9", "net.gridmask=.3",
        "net.ema_alpha=.9", "net.ema_kind=yolov5", "shortcut.drop_connect=.2",
    )
)  # fmt: skip

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.cuda),
    pytest.param("mps", marks=pytest.mark.mps),
]
BACKEND_NAMES = [
    pytest.param(name, marks=[needs_onnxruntime] if name == "onnxruntime" else [])
    for name in BACKENDS
]
SESSIONS = [openvino_session, pytest.param(onnxruntime_session, marks=needs_onnxruntime)]

# Layers that no recording of Darknet covers. Each may follow a layer of 8x8x4.
UNRECORDED_LAYERS = [
    "[local] filters=3 size=3 pad=1",
    "[implicit] filters=4 mean=1 [scale_channels] from=0",
    "[batchnorm]",
    "[conv] filters=4 activation=linear [frn]",
    "[cbam] reduction=2 size=3",
    "[conv] filters=4 activation=prelu",
    "[activation] activation=hard_swish",
    "[connected] output=5 batch_normalize=1",
    "[lrn] size=3 alpha=.1",
    "[reorg] stride=2 reverse=1",
    "[conv] filters=16 [reorg3d] stride=2 reverse=1",
    "[max] size=3 maxpool_zero_nonmax=1",
    "[max] stride=2 [shortcut] from=0",
    "[upsample] [shortcut] from=0",
    "[upsample] stride=-2 scale=.5",
    "[local_avgpool] size=3 stride=2",
    "[crop] crop_width=4 crop_height=6",
    "[softmax] spatial=1",
    "[softmax] groups=4 temperature=2",
    "[conv] filters=4 [shortcut] from=0 weights_type=per_channel weights_normalization=softmax",
]


class Result(NamedTuple):
    """How a command ended, and what it printed."""

    status: int
    out: str
    err: str


def plan_of(words, *overrides):
    """A plan from a cfg written on one line: word N stands on line N."""
    return parse_plan(words.split(), Path("net.cfg"), overrides)


def recordings(folder):
    return [pytest.param(path, id=path.stem) for path in sorted((PARITY / folder).glob("*.npz"))]


def floats(weights_path):
    return np.fromfile(weights_path, "<f4", offset=20)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def write_photograph(path):
    """A real photograph: the portrait of Grace Hopper among matplotlib's sample data."""
    from matplotlib.cbook import get_sample_data

    cv2.imwrite(str(path), cv2.imread(str(get_sample_data("grace_hopper.jpg", asfileobj=False))))
    return Path(path)


def write_video(path, frames, rate=25):
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"MJPG"), rate, size)
    for frame in frames:
        writer.write(frame)
    writer.release()


def start_python(*arguments, wrapper=(), **options):
    """Starts this Python in a process group of its own, with its output in pipes, as text.

    `wrapper` is a command that runs it, such as strace. `options` go to `subprocess.Popen`.
    """
    command = [*wrapper, sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    # The tests themselves may be running under nohup, which a child would inherit.
    with handling_signals([signal.SIGHUP] if os.name == "posix" else [], signal.SIG_DFL):
        return subprocess.Popen(command, start_new_session=True, text=True, **options)


def start(line, *python_arguments, **options):
    """Starts a darknet-py command line, as `start_python` does."""
    return start_python(*python_arguments, "-m", "darknet_py", *line.split(), **options)


def finish(process, status=0, seconds=300):
    """Waits for a started process. The test fails unless it exits with `status` in time."""
    with process:
        try:
            out, err = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
            raise
    assert process.returncode == status, err or out
    return Result(process.returncode, out, err)


def run_python(*arguments, status=0, **options):
    """Runs this Python to its end, as `start_python` and `finish` do."""
    return finish(start_python(*arguments, **options), status)


def group_ends(process, seconds=20):
    """Waits for a process, and says whether all that it started end too. Linux only."""
    process.wait()
    for _ in range(10 * seconds):
        if not processes_in_group(process.pid):
            return True
        time.sleep(0.1)
    return False


def processes_in_group(group):
    """The command line of each running process in a group, by its id. Linux only."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, own_group = (folder / "stat").read_text().rpartition(")")[2].split()[:3]
            if int(own_group) == group and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


@contextmanager
def serving(folder):
    """Serves a folder's files on loopback, and gives the URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=Path(folder).resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
