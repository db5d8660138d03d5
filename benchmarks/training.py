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

WARM_UP = 2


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


class Stopwatch(Listener):
    def __init__(self, iterations):
        self.iterations, self.times = iterations, []

    def on_iteration(self, iteration):
        self.times.append(time.perf_counter())

    def wants_to_stop(self):
        # The loader is still working ahead when the clock stops, as in the middle of a long run.
        return len(self.times) == WARM_UP + self.iterations


def whole_seconds(job, iterations):
    watch = Stopwatch(iterations)
    Run(job, watch).train()
    return (watch.times[-1] - watch.times[WARM_UP - 1]) / iterations


def bare_seconds(job, iterations):
    net, compute = job.plan.net, choose_compute(job.device, job.precision, training=True)
    network = Network(job.plan).to(compute.device)
    images = torch.rand(net.mini_batch, net.channels, net.height, net.width, device=compute.device)
    images = images.contiguous(memory_format=torch.channels_last)
    times = []
    with compute.tuned(repeated=True):
        for _ in range(WARM_UP + iterations):
            network.zero_grad()
            for _ in range(net.subdivisions):
                with compute.autocast():
                    total = sum(head.mean() for head in network(images))
                total.backward()
            next(network.parameters()).grad.sum().item()  # waits for the device
            times.append(time.perf_counter())
    return (times[-1] - times[WARM_UP - 1]) / iterations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cfg", default="cfg/yolov4-tiny.cfg")
    parser.add_argument("--set", action="append", default=["net.subdivisions=8", "yolo.random=0"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    plan = load_plan(options.cfg, options.set)
    net, compute = plan.net, choose_compute(options.device, options.precision, training=True)
    print(
        f"{plan.name} at {net.width}x{net.height}, {net.subdivisions} mini-batches of "
        f"{net.mini_batch}, on {compute}, {torch.get_num_threads()} threads"
    )

    ratios, home = [], Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        data = write_dataset(Path(scratch, "images"))
        job = Job(data, plan, device=options.device, precision=options.precision)
        for _ in range(options.rounds):
            bare, whole = (
                net.images_per_iteration / measure(job, options.iterations)
                for measure in (bare_seconds, whole_seconds)
            )
            ratios.append(whole / bare)
            print(f"images a second: bare {bare:.2f}, whole {whole:.2f} ({whole / bare:.0%})")
        os.chdir(home)
    print(f"whole iterations run at {statistics.median(ratios):.0%} of the bare speed (median)")


if __name__ == "__main__":
    main()
