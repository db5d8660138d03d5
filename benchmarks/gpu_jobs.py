"""One row of `gpu.py`. It works in the current folder, and its last line is the result.

A `train` row is one whole training with Mosaic on uncached JPEGs. Its speed counts all of the time
from the end of the warm-up until the last checkpoint is on the disk. What comes before, which is
compiling, checking and cuDNN's search, is given beside it.
"""

import argparse
import shutil
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cv2
import torch

from benchmarks.fixtures import write_cfg, write_data, write_photographs, write_quiet_weights
from darknet_py import Detector, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.cli.main import main as darknet
from darknet_py.nn.device.choice import describe_training_device
from darknet_py.nn.layers.heads import HeadModule
from darknet_py.processes.cores import usable_cores
from darknet_py.train import trainer
from darknet_py.train.config import build_config
from darknet_py.train.distributed import launch
from darknet_py.train.fast.paths import PATH_NAMES
from darknet_py.train.fast.step import FastStep
from darknet_py.train.monitoring.events import Callback

WARM_UP = 3  # iterations, or images
SHRUNK = "net.batch=2", "net.subdivisions=1", "net.max_batches=9", "net.policy=constant"


class Recorder(Callback):
    """Notes when the warm-up ended, and stops the run after `count` more iterations."""

    def __init__(self, count):
        self.count, self.timed, self.warm = count, [], 0

    def on_note(self, text):
        print(text)

    def on_iteration(self, iteration):
        if self.warm:
            self.timed.append(iteration)
        elif iteration.number >= WARM_UP:
            self.warm = time.perf_counter()

    def wants_to_stop(self):
        return len(self.timed) >= self.count


@contextmanager
def switching(path):
    """Turns one of a run's fast paths on or off. Yields the `FastStep`s that are then made."""
    steps = []

    def make(step, paths, note):
        if path and getattr(paths, path):
            paths = paths.without(path)
        elif path:
            paths = replace(paths, **{path: 2**31 if path == "pass_pixels" else True})
        steps.append(FastStep(step, paths, note))
        return steps[-1]

    with patch.object(trainer, "FastStep", make):
        yield steps


def describe(steps):
    """The paths that were still in use at the end."""
    return ", ".join(PATH_NAMES[path] for path in steps[-1].paths.in_use) or "no fast path"


def model_files(options):
    side = options.side // 256 * 32 if options.shrink else options.side
    keys = [f"net.width={side}", f"net.height={side}", "yolo.random=0", "net.mosaic=1"]
    keys += [*SHRUNK, "net.burn_in=8", "net.learning_rate=1e-9"] if options.shrink else []
    cfg = write_cfg(f"cfg/{options.model}.cfg", f"{options.model}.cfg", *keys)
    if not Path("images").exists():
        write_data(sorted(write_photographs(Path("images").absolute()).glob("*.jpg")))
    return cfg, write_quiet_weights(cfg)


def device(options):
    name = describe_training_device(options.device)
    return f"{name}; torch {torch.__version__}; {usable_cores()} cores"


def train(options):
    (cfg, weights), recorder = model_files(options), Recorder(1 if options.shrink else 50)
    settings = {"device": options.device, "precision": options.precision, "cache_mb": 0}
    shutil.rmtree("backup", ignore_errors=True)
    started = time.perf_counter()
    with switching(options.switch) as steps:
        launch.train(build_config("bench.data", load_plan(cfg), weights, **settings), recorder)
    seconds, images = time.perf_counter() - recorder.warm, sum(x.images for x in recorder.timed)
    in_steps = sum(x.seconds - x.seconds_waiting for x in recorder.timed)
    parts = [
        f"{images / seconds:.0f} images a second",
        f"{images / in_steps:.0f} in the steps alone",
        f"{recorder.warm - started:.0f} s to start",
    ]
    if options.device != "cpu":
        parts.append(f"{torch.cuda.max_memory_reserved(options.device) / 1e9:.1f} GB at most")
    return f"{', '.join(parts)}; with {describe(steps)}"


def recipe(options):
    """The README's `init` and `train` on phone photographs, from stand-ins for COCO's weights."""
    weights = write_quiet_weights(write_cfg("cfg/yolov4-tiny.cfg", "coco.cfg"))
    if not Path("phone").exists():
        count, size = (12, (400, 300)) if options.shrink else (200, (4000, 3000))
        write_photographs(Path("phone"), count, size=size)
    shutil.rmtree("phone/backup", ignore_errors=True)
    small = ["-width", "64", "-height", "64", "-epochs", "1"] if options.shrink else []
    files = "phone/phone.data", "phone/yolov4-tiny-phone.cfg", str(weights)
    commands = ["init", "phone", *small], ["detector", "train", *files, "-map", "-dont_show"]
    seconds = []
    with switching(options.switch) as steps:
        for words in commands:
            started = time.perf_counter()
            if status := darknet([*words, "-device", options.device]):
                raise SystemExit(status)
            seconds.append(time.perf_counter() - started)
    return f"init {seconds[0]:.0f} s, train {seconds[1]:.0f} s; with {describe(steps)}"


def plain_network(options):
    cfg, weights = model_files(options)
    return Network.from_cfg(cfg, weights).to(options.device, memory_format=torch.contiguous_format)


def plain_heads(network, images):
    """As the usual ports run it: channels first, batch norm unfolded, every output kept."""
    outputs = {-1: images}
    for module in network.layers:
        if not isinstance(module, HeadModule):
            outputs[module.layer.index] = module(*(outputs[i] for i in module.layer.sources))
    return [outputs[index] for index in network.plan.raw_outputs]


def mean_seconds(work, count):
    for _ in range(WARM_UP):
        work()
    started = time.perf_counter()
    for _ in range(count):
        work()
    return (time.perf_counter() - started) / count


def peer(options):
    """Forward, backward and update only, on a tensor that is already there."""
    network = plain_network(options).train()
    optimizer, net = torch.optim.SGD(network.parameters(), 1e-9, 0.9), network.plan.net
    inputs = torch.rand(net.mini_batch, 3, net.height, net.width, device=options.device)

    def iterate():
        optimizer.zero_grad()
        for _ in range(net.subdivisions):
            loss = sum(head.mean() for head in plain_heads(network, inputs))
            loss.backward()
        optimizer.step()
        loss.item()

    return f"{net.batch / mean_seconds(iterate, 3):.0f} images a second"


def detect(options):
    network, image = plain_network(options), cv2.imread("images/0.jpg")
    side, count = network.plan.net.width, 2 if options.shrink else 100
    inputs = torch.rand(1, 3, side, side, device=options.device)
    with torch.no_grad():
        plain = mean_seconds(lambda: plain_heads(network, inputs)[-1].sum().item(), count)
    detector = Detector(*model_files(options), device=options.device, backend="torch")
    ours = mean_seconds(lambda: detector(image), count)
    return f"{1000 * ours:.1f} ms to boxes; plain PyTorch takes {1000 * plain:.1f} to the heads"


def main():
    jobs = {job.__name__: job for job in (device, train, recipe, peer, detect)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("model", nargs="?")
    parser.add_argument("side", nargs="?", type=int)
    parser.add_argument("--switch", choices=PATH_NAMES, help="turn this fast path on or off")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    print(jobs[options.job](options))


if __name__ == "__main__":
    main()
