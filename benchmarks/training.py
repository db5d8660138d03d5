"""Times whole training iterations beside a bare forward and backward pass of the same network.

The whole iterations are those of `detector train`: decoding and augmenting 640x480 JPEGs in worker
processes, the deltas and the update. The two take turns, so that a busy machine slows both.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.compute import choose_compute
from darknet_py.nn.network import Network
from darknet_py.train.events import Listener
from darknet_py.train.job import Job
from darknet_py.train.run import Run


def write_dataset(folder, images=64, boxes=8):
    """Blotches with grain, which make JPEGs at least as large as COCO's photographs."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(images):
        ground = cv2.resize(rng.uniform(0, 255, (30, 40, 3)), (640, 480))
        pixels = rng.normal(ground, 12).clip(0, 255).astype(np.uint8)
        cv2.imwrite(str(folder / f"{number}.jpg"), pixels)
        rows = np.hstack([rng.uniform(0.2, 0.8, (boxes, 2)), rng.uniform(0.05, 0.4, (boxes, 2))])
        np.savetxt(folder / f"{number}.txt", np.insert(rows, 0, 0, axis=1), "%g")
    (folder / "bench.data").write_text(f"train = {folder}\n", encoding="utf-8")
    return load_data_file(folder / "bench.data")


class BarePass:
    """The same network on a tensor that is already there: no loading, no deltas, no update."""

    def __init__(self, plan, compute):
        self.net, self.compute = plan.net, compute
        self.network = Network(plan).to(compute.device)
        shape = (plan.net.mini_batch, plan.net.channels, plan.net.height, plan.net.width)
        self.images = torch.rand(shape).to(compute.device, memory_format=torch.channels_last)

    def seconds(self, iterations):
        started = time.perf_counter()
        with self.compute.tuned(repeated=True):
            for _ in range(iterations * self.net.subdivisions):
                self.network.zero_grad()
                with self.compute.autocast():
                    heads = self.network(self.images)
                torch.autograd.backward(heads, [torch.ones_like(head) for head in heads])
        next(self.network.parameters()).grad.sum().item()  # waits for the device
        return time.perf_counter() - started


class Turns(Listener):
    """Pauses the run after every `length` iterations to time as many bare ones."""

    def __init__(self, bare, length, count):
        self.bare, self.length, self.count = bare, length, count
        self.ratios, self.resumed = [], None

    def on_iteration(self, iteration):
        if iteration.number % self.length:
            return
        paused = time.perf_counter()
        bare = self.bare.seconds(self.length)
        if self.resumed:  # the first turn of each warms up
            whole, images = paused - self.resumed, self.length * iteration.images
            self.ratios.append(bare / whole)
            print(
                f"images a second: bare {images / bare:.2f}, "
                f"whole {images / whole:.2f} ({bare / whole:.0%})"
            )
        self.resumed = time.perf_counter()

    def wants_to_stop(self):
        return len(self.ratios) == self.count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cfg", default="cfg/yolov4-tiny.cfg")
    parser.add_argument("--set", action="append", default=["net.subdivisions=8", "yolo.random=0"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    plan = load_plan(options.cfg, options.set)
    net, compute = plan.net, choose_compute(options.device, options.precision, training=True)
    print(
        f"{plan.name} at {net.width}x{net.height}, {net.subdivisions} mini-batches of "
        f"{net.mini_batch}, on {compute}, {torch.get_num_threads()} threads"
    )

    # A GPU could finish a short turn on images loaded ahead, which would hide a slow loader.
    length = 1 if compute.device.type == "cpu" else 50
    turns, home = Turns(BarePass(plan, compute), length, options.turns), Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        data = write_dataset(Path(scratch, "images"))
        Run(Job(data, plan, device=options.device, precision=options.precision), turns).train()
        os.chdir(home)
    print(
        f"whole iterations run at {statistics.median(turns.ratios):.0%} of the bare speed (median)"
    )


if __name__ == "__main__":
    main()
