"""The work in one iteration of yolov4 at 512, as GPUs would run it. It needs no GPU.

`counter.py` states the method.
"""

from dataclasses import replace

import torch

from benchmarks.counter import WorkCounter
from benchmarks.fixtures import Row, print_rows
from darknet_py import Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.compute import Compute
from darknet_py.train.loader import IterationBatch
from darknet_py.train.passes.fast_paths import PLAIN, choose_fast_paths, gpu
from darknet_py.train.step import TrainStep

# The memory that is free once CUDA and the network are loaded, and the multiprocessors.
CARDS = {"80 GB": gpu(78e9, 132), "24 GB": gpu(22e9, 128)}
TRUTHS = 40  # in the fullest image of a mini-batch; about that of COCO with Mosaic
PLAN_KEYS = ["net.width=512", "net.height=512"]


def yolov4():
    return load_plan("cfg/yolov4.cfg", PLAN_KEYS)


def paths_on(card):
    plan = yolov4()
    return choose_fast_paths(plan, CARDS[card], torch.bfloat16, plan.net.max_batches)


def count_iteration(paths):
    """The host operations, kernels and bytes of the gradients and the update, in bf16."""
    plan, meta = yolov4(), torch.device("meta")
    net, counter = plan.net, WorkCounter()
    with meta:
        network, shape = Network(plan), (net.subdivisions, net.mini_batch)
        images = torch.empty(*shape, net.height, net.width, 3, dtype=torch.uint8)
        batch = IterationBatch(images, torch.empty(*shape, TRUTHS, 5), (TRUTHS,) * shape[0])
    step = TrainStep(network, Compute(meta, torch.bfloat16))
    with counter.standing_in():
        if paths.cast_once:  # the first iteration also allocates the copies
            step.accumulator.accumulate(1, batch, replace(PLAIN, cast_once=True), first=1)
        if paths.cuda_graphs:
            step.accumulator.record_graph(2, batch, paths)
        with counter:
            step.accumulator.accumulate(2, batch, paths)
            step.update(2, 0.001)
    return counter.totals


def measure():
    net, variants = yolov4().net, {"The plain step": PLAIN}
    for card in CARDS:
        paths = variants[f"A card of {card}"] = paths_on(card)
        if paths.cuda_graphs:
            variants[f"A card of {card}, if its graph fails"] = replace(paths, cuda_graphs=False)
    for title, paths in variants.items():
        totals = count_iteration(paths)
        merged = paths.mini_batches_per_pass(net.subdivisions, net.mini_batch * 512**2)
        how = f"{merged * net.mini_batch} images a pass{', replayed' if paths.cuda_graphs else ''}"
        work = f"{totals['host']:,} host operations, {totals['kernels']:,} kernels"
        yield Row(f"{title}: {how}", f"{work}, {totals['bytes'] / 1e9:.0f} GB")


if __name__ == "__main__":
    print_rows(measure())
