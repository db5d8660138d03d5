"""What the benchmarks work on, and how they report."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from darknet_py.cfg.plan import load_plan
from darknet_py.train.loader import IterationBatch
from darknet_py.weights.format import write_weights
from darknet_py.weights.tools import random_weights


class Row(NamedTuple):
    """One line of a benchmark's Markdown table."""

    work: str
    measured: str

    def __str__(self):
        return f"| {self.work} | {self.measured} |"


def print_rows(rows):
    """Prints a table as its rows arrive. `rows` is a generator, and runs in a scratch folder."""
    print("| Work | Measured |\n|---|---|")
    home = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for row in rows:
            print(row, flush=True)
        os.chdir(home)


def write_cfg(source, name, *overrides):
    Path(name).write_text(load_plan(source, overrides).text(), encoding="utf-8")
    return Path(name).resolve()


def write_quiet_weights(cfg):
    """Seeded random weights whose heads, like trained ones, find little."""
    plan, path = load_plan(cfg), cfg.with_suffix(".weights")
    arrays = random_weights(plan).layers
    for head in plan.heads:
        arrays[head.index - 1]["bias"][4 :: head.channels_per_anchor] = -8
    write_weights(path, ((layer, arrays[layer.index]) for layer in plan.layers), 0)
    return path


def noise_batch(net, size=None, truths=40):
    """A batch on the GPU. COCO with Mosaic has about 40 truths in a mini-batch's fullest image."""
    (width, height), shape = size or (net.width, net.height), (net.subdivisions, net.mini_batch)
    own = {"device": "cuda", "generator": torch.Generator("cuda").manual_seed(0)}
    images = torch.randint(256, (*shape, height, width, 3), dtype=torch.uint8, **own)
    boxes = torch.rand(*shape, truths, 5, **own) / 2 + 0.1
    return IterationBatch(images, boxes, (truths,) * net.subdivisions)


def write_photographs(folder, images=64, boxes=8, size=(640, 480)):
    """Labelled images of noisy blotches, whose JPEGs are at least as large as real ones."""
    folder.mkdir()
    noise = np.random.default_rng(0).integers(0, 40, (*size[::-1], 3), np.uint8)

    def write(number):
        rng = np.random.default_rng(number)
        ground = cv2.resize(rng.integers(0, 216, (30, 40, 3), np.uint8), size)
        cv2.imwrite(str(folder / f"{number}.jpg"), ground + noise)
        rows = np.hstack([rng.uniform(0.2, 0.8, (boxes, 2)), rng.uniform(0.05, 0.4, (boxes, 2))])
        np.savetxt(folder / f"{number}.txt", np.insert(rows, 0, 0, axis=1), "%g")

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(images)))
    return folder


def write_data(photographs, name="bench", repeats=1):
    """A .data file that Darknet can read too."""
    Path(f"{name}.txt").write_text("".join(f"{path}\n" for path in photographs) * repeats)
    Path("bench.names").write_text("".join(f"{number}\n" for number in range(80)))
    Path("backup").mkdir(exist_ok=True)
    lines = f"classes=80\ntrain={name}.txt\nvalid={name}.txt\nnames=bench.names\nbackup=backup\n"
    Path(f"{name}.data").write_text(lines)
    return Path(f"{name}.data")
