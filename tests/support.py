"""What several test modules share."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from darknet_py.cfg.plan import parse_plan

ROOT = Path(__file__).parent.parent
PARITY = ROOT / "tests/parity"

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.cuda),
    pytest.param("mps", marks=pytest.mark.mps),
]


# Each may follow a layer of 8x8x4.
UNRECORDED_LAYERS = [
    "[local] filters=3 size=3 pad=1",
    "[implicit] filters=4 mean=1 [scale_channels] from=0",
    "[batchnorm]",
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


def write_video(path, frames, rate=25):
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"MJPG"), rate, size)
    for frame in frames:
        writer.write(frame)
    writer.release()


def iterate(learner, iteration, rate, mini_batches):
    loss = learner.accumulate(iteration, mini_batches)
    learner.update(iteration, rate)
    return loss
