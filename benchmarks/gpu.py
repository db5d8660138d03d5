"""Training and detection on a CUDA GPU beside plain eager fp32 PyTorch. It needs no data.

Each training row is one whole `train` call with Mosaic, uncached JPEGs and a checkpoint at every
100th iteration. Its speed counts all of the time from the end of the warm-up until the last file
is on the disk. What comes before, which is mostly compiling, is given beside it.
"""

import argparse
import gc
import time
from pathlib import Path

import cv2
import torch

from benchmarks.fixtures import (
    Row,
    print_rows,
    write_cfg,
    write_data,
    write_photographs,
    write_quiet_weights,
)
from darknet_py import Detector, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.layers.heads import HeadModule
from darknet_py.train.config import build_config
from darknet_py.train.distributed.launch import train
from darknet_py.train.reporting.events import Callback

WARM_UP = 3  # iterations, or images
MODELS = [("yolov4", 512), ("yolov4", 608), ("yolov4-tiny", 416)]
PRECISIONS = ["bf16", "fp16"]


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


def plain_network(cfg, weights, device):
    return Network.from_cfg(cfg, weights).to(device, memory_format=torch.contiguous_format)


def inference(cfg, weights, photograph, options):
    network, image = plain_network(cfg, weights, options.device), cv2.imread(str(photograph))
    side, count = network.plan.net.width, 2 if options.shrink else 100
    inputs = torch.rand(1, 3, side, side, device=options.device)
    with torch.no_grad():
        plain = mean_seconds(lambda: plain_heads(network, inputs)[-1].sum().item(), count)
    detector = Detector(cfg, weights, device=options.device, backend="torch")
    ours = mean_seconds(lambda: detector(image), count)
    text = f"{1000 * ours:.1f} ms to boxes; plain PyTorch takes {1000 * plain:.1f} to the heads"
    return Row(f"{cfg.stem} {side}, one image", text)


def plain_training(cfg, weights, options):
    """Images a second: forward, backward and update only, on a tensor that is already there."""
    network = plain_network(cfg, weights, options.device).train()
    optimizer, net = torch.optim.SGD(network.parameters(), 1e-9, 0.9), network.plan.net
    inputs = torch.rand(net.mini_batch, 3, net.height, net.width, device=options.device)

    def iterate():
        optimizer.zero_grad()
        for _ in range(net.subdivisions):
            loss = sum(head.mean() for head in plain_heads(network, inputs))
            loss.backward()
        optimizer.step()
        loss.item()

    return net.batch / mean_seconds(iterate, 3)


class Recorder(Callback):
    """Notes when the warm-up ended, and stops the run after `count` more iterations."""

    def __init__(self, count, device):
        self.count, self.device, self.timed, self.warm, self.notes = count, device, [], 0, []

    def on_note(self, text):
        self.notes += [text] if text.startswith("Out of memory") else []

    def on_iteration(self, iteration):
        if self.warm:
            self.timed.append(iteration)
        elif iteration.number >= WARM_UP:
            if self.device != "cpu":  # so that the peak leaves out cuDNN's trials and the checks
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(self.device)
            self.warm = time.perf_counter()

    def wants_to_stop(self):
        return len(self.timed) >= self.count


def our_training(cfg, weights, precision, options):
    is_cuda, recorder = options.device != "cpu", Recorder(options.iterations, options.device)
    plan = load_plan(cfg)
    settings = {"device": options.device, "precision": precision, "cache_mb": 0}
    started = time.perf_counter()
    train(build_config("bench.data", plan, weights, **settings), recorder)
    seconds = time.perf_counter() - recorder.warm
    waiting = sum(x.seconds_waiting for x in recorder.timed) / seconds
    parts = [
        f"{sum(x.images for x in recorder.timed) / seconds:.1f} images a second",
        f"{waiting:.0%} waiting for images",
        f"{recorder.warm - started:.0f} s to start",
    ]
    if is_cuda:
        parts.append(f"{torch.cuda.max_memory_reserved(options.device) / 1e9:.1f} GB")
        gc.collect()  # the next run sizes its passes by the free memory
        torch.cuda.empty_cache()
    return Row(
        f"Training {cfg.stem} {plan.net.width}, {precision}", ", ".join(parts + recorder.notes)
    )


def measure(options):
    photographs = sorted(write_photographs(Path("images").absolute()).glob("*.jpg"))
    write_data(photographs)
    started = time.perf_counter()
    rows = [(model, precision) for precision in options.precision or PRECISIONS for model in MODELS]
    for (name, side), precision in rows:
        # The first row of a precision compiles for the others, which then take under a minute.
        needed = 2.5 if (name, side) == MODELS[0] else 1
        if (time.perf_counter() - started) / 60 + needed > options.minutes:
            yield Row(
                f"Training {name} {side}, {precision}", "out of time; run again, now compiled"
            )
            continue
        size = side // 256 * 32 if options.shrink else side
        keys = [
            f"net.width={size}",
            f"net.height={size}",
            f"yolo.random={options.random:d}",
            "net.mosaic=1",
        ]
        if options.shrink:
            keys += [
                "net.batch=2",
                "net.subdivisions=1",
                "net.max_batches=9",
                "net.policy=constant",
                "net.burn_in=8",
                "net.learning_rate=1e-9",
            ]
        cfg = write_cfg(f"cfg/{name}.cfg", f"{name}.cfg", *keys)
        weights = write_quiet_weights(cfg)
        yield our_training(cfg, weights, precision, options)
        if precision == rows[0][1]:
            speed = plain_training(cfg, weights, options)
            yield Row(f"Training {name} {size}, plain PyTorch", f"{speed:.1f} images a second")
            yield inference(cfg, weights, photographs[0], options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--precision", action="append", choices=[*PRECISIONS, "fp32"])
    parser.add_argument("--iterations", type=int, default=100, help="timed ones in each run")
    parser.add_argument("--minutes", type=float, default=7.5, help="start no row that ends later")
    parser.add_argument(
        "--random", action="store_true", help="train at random sizes, as the cfg does"
    )
    parser.add_argument("--shrink", action="store_true", help="tiny sizes, to try it on a CPU")
    options = parser.parse_args()
    if options.shrink:
        options.iterations, options.precision = 1, options.precision or ["fp32"]
    if options.device != "cpu":
        if not torch.cuda.is_available():
            parser.exit(1, "There is no CUDA GPU here.\n")
        print(f"{torch.cuda.get_device_name(options.device)}, torch {torch.__version__}")
    print_rows(measure(options))


if __name__ == "__main__":
    main()
