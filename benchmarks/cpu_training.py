"""Training on the CPU: its share of a lone convolution's speed, and its speed on shared cores."""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch

from benchmarks.fixtures import Row, print_rows, write_cfg, write_data, write_photographs
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.compute import PRECISIONS
from darknet_py.processes.allocator import keep_freed_memory
from darknet_py.processes.cores import usable_cores
from darknet_py.projects.shapes import write_project
from darknet_py.train.config import build_config
from darknet_py.train.distributed.launch import train
from darknet_py.train.monitoring.events import Callback

TURNS = 5
LONG = "net.max_batches=100000", "net.steps=80000,90000"


class Turns(Callback):
    """Times `length` iterations, then calls `between`, and so on. The first turn only warms up."""

    def __init__(self, length, count, between):
        self.length, self.count, self.between = length, count, between
        self.seconds, self.started = [], 0

    def on_iteration(self, iteration):
        if not iteration.number % self.length:
            if self.started:
                self.seconds.append((time.perf_counter() - self.started) / self.length)
            self.between(len(self.seconds))
            self.started = time.perf_counter()

    def wants_to_stop(self):
        return len(self.seconds) >= self.count


def convolution_flops(dtype):
    """A second, for a 3x3 convolution of 256 channels to 512 on eight 40x40 maps."""
    x, kernel = (
        torch.rand(shape).to(dtype, memory_format=torch.channels_last)
        for shape in ((8, 256, 40, 40), (512, 256, 3, 3))
    )
    times = []
    for _ in range(8):
        started = time.perf_counter()
        y = torch.conv2d(x, kernel, padding=1)
        times.append(time.perf_counter() - started)
    return 2 * y.numel() * kernel[0].numel() / median(times[1:])


def efficiency(precision, compiles):
    keys = "net.width=320", "net.height=320", "net.batch=8", "net.subdivisions=1", "yolo.random=0"
    short = (
        f"net.max_batches={TURNS + 1}",
        "net.policy=constant",
        "net.burn_in=5",
        "net.learning_rate=1e-9",
    )
    plan = load_plan(
        write_cfg("cfg/yolov4.cfg", "yolov4.cfg", *keys, *(LONG if compiles else short))
    )
    peaks = []
    turns = Turns(1, TURNS, lambda _: peaks.append(convolution_flops(PRECISIONS[precision])))
    train(build_config("bench.data", plan, device="cpu", precision=precision), turns)
    # The backward pass has twice the forward one's arithmetic.
    rates = [3 * 8 * plan.flops / x for x in turns.seconds]
    # Each iteration is set against the convolutions timed just before and just after it.
    share = median(2 * rate / sum(pair) for rate, pair in zip(rates, pairwise(peaks), strict=True))
    text = f"{share:.0%}: {median(rates) / 1e9:.0f} GFLOP/s against {median(peaks) / 1e9:.0f}"
    step = "compiled" if compiles else "plain"
    return Row(f"yolov4 320, batch 8, {precision}, {step}: share of a convolution's speed", text)


@contextmanager
def busy_cores():
    command = [sys.executable, "-c", "import time\nwhile time.process_time() < 120: pass"]
    processes = [subprocess.Popen(command) for _ in range(usable_cores())]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def sharing(title, data, plan, length):
    with ExitStack() as load:

        def toggle(turn):
            load.enter_context(busy_cores()) if turn % 2 else load.close()

        turns = Turns(length, 2 * TURNS, toggle)
        train(build_config(data, plan, device="cpu"), turns)
    alone, beside = turns.seconds[::2], turns.seconds[1::2]
    ratio = median(b / a for a, b in zip(alone, beside, strict=False))
    text = f"{ratio:.1f}x the time; {1000 * median(alone):.0f} ms an iteration alone"
    return Row(f"{title}, beside one busy process a core", text)


def measure(options):
    write_data(sorted(write_photographs(Path("images").absolute()).glob("*.jpg")))
    if options.only != "sharing":
        yield from (efficiency(options.precision, compiles) for compiles in (False, True))
    if options.only != "efficiency":
        keys = (
            "net.batch=8",
            "net.subdivisions=1",
            "net.max_batches=80",
            "net.policy=constant",
            "net.burn_in=70",
            "net.learning_rate=1e-9",
        )
        yield sharing(
            "yolov4-tiny 416, batch 8", "bench.data", load_plan("cfg/yolov4-tiny.cfg", keys), 2
        )
        write_project(Path("shapes"), train_images=50, valid_images=1)
        yield sharing("The demo's network", "shapes/shapes.data", load_plan("shapes/shapes.cfg"), 8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    parser.add_argument("--only", choices=["efficiency", "sharing"])
    keep_freed_memory()  # as the command does
    print_rows(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
