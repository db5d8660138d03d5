"""Run by a Python with OpenCV 4: CFG WEIGHTS WxH [MODELS]. Answers each path with its seconds.

An image is timed from its pixels, and a folder from its JPEG files. Several MODELS share a folder
out among them, each on one thread of its own.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np


def load_model(cfg, weights, width, height):
    model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, weights))
    model.setInputParams(scale=1 / 255, size=(width, height), swapRB=True)
    model.detect(np.zeros((height, width, 3), np.uint8))  # the first call prepares the layers
    return model


def detect_in_files(model, paths):
    for path in paths:
        model.detect(cv2.imread(str(path)), 0.25, 0.45)


def main(cfg, weights, size, count="1"):
    models = [load_model(cfg, weights, *map(int, size.split("x"))) for _ in range(int(count))]
    if len(models) > 1:
        cv2.setNumThreads(1)
    for line in sys.stdin:
        path = Path(line.strip())
        image = None if path.is_dir() else cv2.imread(str(path))
        started = time.perf_counter()
        if image is None:
            paths = sorted(path.glob("*.jpg"))
            shares = [paths[first :: len(models)] for first in range(len(models))]
            with ThreadPoolExecutor(len(models)) as pool:
                list(pool.map(detect_in_files, models, shares))
        else:
            models[0].detect(image, 0.25, 0.45)
        print(time.perf_counter() - started, flush=True)


main(*sys.argv[1:])
