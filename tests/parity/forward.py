"""Holds the torch network and the ONNX graph to a recorded forward pass.

Run as a module on the folder of third-party data, it prints the errors of every official cfg.
"""

import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from darknet_py import DarknetWarning, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.graph.models import layers_model
from darknet_py.infer.backends.onnxruntime import onnxruntime_session
from darknet_py.infer.backends.table import BACKENDS
from darknet_py.nn.device.choice import choose_compute
from darknet_py.processes.allocator import keep_freed_memory
from darknet_py.weights.format import read_weights
from tests.parity import recorded


def load_recording(cfg, path):
    """The recording, its plan and its weights, which it also leaves in recorded.weights.

    The plan's shapes and operations are compared on the way.
    """
    recording, plan = dict(np.load(path)), load_plan(cfg)
    for shape, expected in zip(plan.shapes, recording["cfg_shapes"], strict=True):
        assert not expected.any() or shape == tuple(expected), cfg
    bflops = [layer.flops / 1e9 for layer in plan.layers]
    assert bflops == pytest.approx(recording["cfg_bflops"], rel=1e-5), cfg
    recorded.write_weights(recording["recipe"], "recorded.weights")
    weights = read_weights("recorded.weights", plan)
    weights.require(plan)
    return recording, plan, weights


def torch_error(recording, plan, weights, device="cpu", fold=False):
    with mock.patch("torch.nn.init.uniform_"):  # slow, and the weights replace what it draws
        network = Network(plan)
    network.load_weights(weights)
    network.eval().to(device)
    if fold:
        network.fold_batch_norm()
    images = torch.from_numpy(recorded.make_input(recording["input_shape"])).to(device)
    with torch.no_grad(), choose_compute(device, "fp32", training=False).tuned():
        outputs = [output.cpu().numpy() for output in network.layer_outputs(images)]
    return recorded.errors(recording, outputs).max()


def graph_outputs(plan, weights, images, start):
    """Each layer's output for (B, C, H, W) images, in the runtime that `start` opens."""
    session = start(layers_model(plan, weights, range(len(plan.layers))))
    pixels = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    each = [[output.copy() for output in session(image[None])] for image in pixels]
    return [np.concatenate(parts).transpose(0, 3, 1, 2) for parts in zip(*each, strict=True)]


def graph_error(recording, plan, weights, start):
    images = recorded.make_input(recording["input_shape"])
    plan = plan.at_size(images.shape[3], images.shape[2])
    return recorded.errors(recording, graph_outputs(plan, weights, images, start)).max()


def official_errors(cfg, path):
    case = load_recording(cfg, path)
    errors = {"torch": torch_error(*case)}
    if BACKENDS["onnxruntime"].is_installed:
        errors["onnxruntime"] = graph_error(*case, onnxruntime_session)
    return errors


if __name__ == "__main__":
    # The cfgs have 15 GB of weights in all, and mapping fresh pages for each took half of the time.
    keep_freed_memory()
    warnings.simplefilter("ignore", DarknetWarning)
    testdata = Path(sys.argv[1])
    for path in sorted(testdata.glob("parity/zoo/*.npz")):
        errors = official_errors(testdata / f"darknet-cfg/{path.stem}.cfg", path)
        sys.stdout.write(json.dumps([path.stem, errors], default=float) + "\n")
