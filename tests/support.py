"""What several test modules share."""

from pathlib import Path
from typing import NamedTuple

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
