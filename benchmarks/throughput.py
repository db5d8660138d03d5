"""Times detection in a whole folder, from the JPEG files to the boxes. Contenders take turns."""

import time
from collections import deque
from contextlib import ExitStack
from functools import partial

import cv2
import numpy as np

from benchmarks.fixtures import Row
from benchmarks.inference import OURS, opencv_peer, seconds
from darknet_py import Detector
from darknet_py.infer.backends.openvino import has_bf16
from darknet_py.processes.cores import usable_cores

LEAST_TURNS, LEAST_SECONDS = 5, 45


def detect_in_all(detector, source):
    deque(detector.stream(source), maxlen=0)


def compare(name, cfg, weights, photographs, opencv):
    """`photographs` are all the JPEGs of one folder. `opencv` is a Python with OpenCV 4, if any."""
    folder, ours, peers = photographs[0].parent, {}, {}
    for title in ("default", "bf16", "int8") if has_bf16() else ("default", "int8"):
        detector = Detector(cfg, weights, device="cpu", **OURS[title])
        detect_in_all(detector, folder)  # compiles the network
        ours[title] = partial(seconds, detect_in_all, detector)
    with ExitStack() as stack:
        if opencv:
            start = partial(opencv_peer, stack, opencv, cfg, weights)
            peers = {"OpenCV 4": start(), "OpenCV 4, a model a core": start(usable_cores())}
        for ask in peers.values():
            ask(photographs[0])  # waits until it has started
        contenders, turns = ours | peers, []
        while len(turns) < LEAST_TURNS or np.sum(turns) < LEAST_SECONDS:
            turns.append([time_it(folder) for time_it in contenders.values()])

    rates = dict(zip(contenders, len(photographs) / np.transpose(turns), strict=True))
    text = "; ".join(f"{title} {np.median(rate):.3g}" for title, rate in rates.items())
    yield Row(f"{name}, a folder, images a second", text)
    for other in peers:
        text = "; ".join(f"{title} {_spread(rates[title] / rates[other])}" for title in ours)
        yield Row(f"{name}, a folder, against {other}", text)


def _spread(ratios):
    return f"{np.median(ratios):.2f}x ({ratios.min():.1f} to {ratios.max():.1f})"


def busy_cores(name, cfg, weights, photographs):
    """How much of the cores' time a folder, a video file and `map` use."""
    video = cv2.VideoWriter("bench.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, (1280, 720))
    for path in photographs:
        video.write(cv2.resize(cv2.imread(str(path)), (1280, 720)))
    video.release()
    detector = Detector(cfg, weights, device="cpu")
    jobs = {
        "a folder": partial(detect_in_all, detector, photographs[0].parent),
        "a video": partial(detect_in_all, detector, "bench.mp4"),
        "`map`": partial(detector.val, "bench.data"),
    }
    jobs["a video"]()  # imports its decoder, and compiles the network
    shares = []
    for title, job in jobs.items():
        started, wall = time.process_time(), seconds(job)
        shares.append(f"{title} {(time.process_time() - started) / wall / usable_cores():.0%}")
    return Row(f"{name}, share of the cores' time used", "; ".join(shares))
