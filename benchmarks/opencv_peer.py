"""Run by a Python with OpenCV 4: CFG WEIGHTS SIDE. Answers each image's path with its seconds."""

import sys
import time

import cv2

cfg, weights, side = sys.argv[1:]
model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, weights))
model.setInputParams(scale=1 / 255, size=(int(side), int(side)), swapRB=True)
for line in sys.stdin:
    image = cv2.imread(line.strip())
    started = time.perf_counter()
    model.detect(image, 0.25, 0.45)
    print(time.perf_counter() - started, flush=True)
