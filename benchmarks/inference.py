"""Times detection from an image array to boxes.

The contenders take turns, so that a busy machine slows all alike.
"""

import re
import subprocess
import sys
import time
import tracemalloc
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks.fixtures import Row, write_data
from darknet_py import Detector
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.evaluate.validation import load_validation_set, match_detections
from darknet_py.graph.models import layers_model
from darknet_py.infer.backends.openvino import openvino_session, winograd_pays
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.weights.format import read_weights

OURS = {
    "default": {},
    "bf16": {"precision": "bf16"},
    "int8": {"precision": "int8", "calibrate": "bench.txt"},
    "ONNX Runtime": {"backend": "onnxruntime"},
    "torch": {"backend": "torch"},
}
PEERS = ("OpenCV 4", "Darknet")
TURNS = 9


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def on_array(work):
    return lambda path: seconds(work, cv2.imread(str(path)))


def peer(stack, command, pattern, unit):
    """Starts a program that is sent paths and prints each one's time, in `unit` seconds."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

    def ask(path):
        print(path, file=process.stdin, flush=True)
        return unit * float(next(filter(None, map(partial(re.search, pattern), process.stdout)))[1])

    return ask


def opencv_peer(stack, python, cfg, weights, models=1):
    script, net = Path(__file__).with_name("opencv_peer.py"), load_plan(cfg).net
    command = [python, script, cfg, weights, f"{net.width}x{net.height}", str(models)]
    return peer(stack, command, r"(.+)", 1)


def darknet_peer(stack, darknet, cfg, weights):
    command = [darknet, "detector", "test", "bench.data", cfg, weights, "-dont_show"]
    return peer(stack, command, r"Predicted in (\S+)", 0.001)


def take_turns(contenders, photographs, length):
    """Each contender's median seconds in each turn, after one image that warms the caches."""
    turns = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, time_one in contenders.items():
            time.sleep(0.15)  # for the previous contender's threads to stop spinning
            turns[name].append(median([time_one(path) for path in photographs[: length + 1]][1:]))
    return {name: np.array(times) for name, times in turns.items()}


def compare(name, cfg, weights, photographs, options):
    """Times one model. Returns the table's rows, and each contender's milliseconds."""
    plan = load_plan(cfg)
    contenders = {
        title: on_array(Detector(cfg, weights, device="cpu", **settings))
        for title, settings in OURS.items()
    }
    # A small model gets more images a turn, since the CPU is slow for a moment after each pause.
    length = int(np.clip(6e10 / plan.flops, 1, 40))
    with ExitStack() as stack:
        if options.opencv:
            contenders["OpenCV 4"] = opencv_peer(stack, options.opencv, cfg, weights)
        if options.darknet:
            contenders["Darknet"] = darknet_peer(stack, options.darknet, cfg, weights)
        times = take_turns(contenders, photographs, length)

    milliseconds = {title: 1000 * np.median(turns) for title, turns in times.items()}
    rows = [Row(f"{name}, ms", ", ".join(f"{t} {ms:.3g}" for t, ms in milliseconds.items()))]
    fastest = min("bf16", "int8", key=milliseconds.get)
    for other in filter(times.__contains__, PEERS):
        for ours in ("default", fastest):
            ratio = np.median(times[other] / times[ours])
            rows.append(Row(f"{name}, {ours} against {other}", f"{ratio:.1f}x"))
    return rows


def accuracy(name, cfg, weights):
    plan, validation = load_plan(cfg), load_validation_set(load_data_file("bench.data"), 80)
    scores = {}
    for precision in ("fp32", "bf16", "int8"):
        engine = Runtime("cpu", precision, calibration=Path("bench.txt")).load(plan, weights)
        scorer = match_detections(Predictor(engine), validation, Criteria())
        scores[precision] = 100 * scorer.score().mean_ap
    text = ", ".join(f"{precision} {score:.2f}" for precision, score in scores.items())
    return Row(f"{name}, mAP@0.5", text)


def overhead(cfg, weights, photographs):
    plan, detector = load_plan(cfg), Detector(cfg, weights, device="cpu")
    arrays = read_weights(weights, plan)
    model = layers_model(plan, arrays, plan.raw_outputs, winograd=winograd_pays())
    network = openvino_session(model)
    pixels = np.random.default_rng(0).random((1, plan.net.height, plan.net.width, 3), np.float32)
    images = [cv2.imread(str(path)) for path in photographs] * 3
    share = 1 - median(seconds(network, pixels) / seconds(detector, image) for image in images)
    return Row("yolov4-tiny, all but the network", f"{share:.0%}")


def cold_start(cfg, weights, photograph):
    run = partial(subprocess.run, capture_output=True, check=True)
    detect = [sys.executable, "-m", "darknet_py", "detect", cfg, weights, photograph, "-nogpu"]
    turns = [
        [seconds(run, x) for x in (detect, [sys.executable, "-c", "import torch"])]
        for _ in range(5)
    ]
    ours, theirs = np.median(turns, axis=0)
    return Row("A cold `detect`", f"{ours:.2f} s, where `import torch` alone takes {theirs:.2f} s")


def scaling(cfg, weights, photographs):
    predictor = Predictor(Runtime("cpu").load(load_plan(cfg), weights))
    sets = [
        load_validation_set(load_data_file(write_data(photographs, "x", n)), 80) for n in (1, 10)
    ]
    score = partial(match_detections, predictor, criteria=Criteria())
    ratio = median(seconds(score, sets[1]) / seconds(score, sets[0]) for _ in range(3))
    peaks = []
    for validation in sets:
        tracemalloc.start()
        score(validation)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    text = f"{ratio:.1f}x the time; {peaks[0]:.0f} MB, then {peaks[1]:.0f} MB of arrays"
    return Row("`map` on ten times the images", text)
