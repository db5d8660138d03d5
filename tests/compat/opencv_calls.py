"""What OpenCV's users call. Run under OpenCV 4 in a training case's folder, it records the answers.

python opencv_calls.py opencv4.npz
"""

import sys

import cv2
import numpy as np


def answers(dnn):
    image, net = cv2.imread("image.png"), dnn.readNetFromDarknet("net.cfg", "start.weights")
    net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(dnn.DNN_TARGET_CPU)
    outputs = net.getUnconnectedOutLayersNames()
    found = {"names": net.getLayerNames(), "outputs": outputs, "ids": net.getUnconnectedOutLayers()}
    net.setInput(dnn.blobFromImage(image, 1 / 255, (96, 64), swapRB=True))
    found["coarse"], found["fine"] = net.forward(outputs)
    found["last"] = net.forward()
    net.setInput(dnn.blobFromImages([image, 255 - image], 1 / 255, (64, 32), swapRB=True))
    found["batch"] = net.forward(outputs)[0]
    model = dnn.DetectionModel(dnn.readNet("start.weights", "net.cfg"))
    model.setInputParams(scale=1 / 255, size=(96, 64), swapRB=True)
    found["classes"], found["scores"], found["boxes"] = model.detect(image, 0.25, 0.4)
    return {name: np.array(value) for name, value in found.items()}


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **answers(cv2.dnn))
