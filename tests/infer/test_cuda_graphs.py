"""A CUDA graph is trusted only once it has matched the plain pass."""

import numpy as np
import pytest

from darknet_py.cfg.plan import load_plan
from darknet_py.errors import DarknetWarning
from darknet_py.infer.backends.cuda_graphs import GraphedForward
from darknet_py.infer.backends.torch import TorchEngine
from darknet_py.nn.device import cuda_graphs
from darknet_py.nn.device.choice import choose_compute
from darknet_py.weights.format import read_weights


def faithful(function, pool):
    """Behaves as a CUDA graph does: each replay overwrites the same output tensors."""
    outputs = function()

    def replay():
        for output, fresh in zip(outputs, function(), strict=True):
            output.copy_(fresh)
        return outputs

    return replay


def stale(function, pool):
    outputs = function()
    return lambda: outputs


def failing(function, pool):
    raise RuntimeError("CUDA out of memory\nand many lines of advice")


class Counted:
    """A capture function that counts its captures and their replays."""

    def __init__(self, capture):
        self.capture, self.captures, self.replays = capture, 0, 0

    def __call__(self, function, pool):
        self.captures += 1
        replay = self.capture(function, pool)

        def counted():
            self.replays += 1
            return replay()

        return counted


def engine_on(device, precision="fp32"):
    plan, compute = load_plan("net.cfg"), choose_compute(device, precision, training=False)
    return TorchEngine(plan, read_weights("start.weights", plan), compute)


@pytest.fixture
def graphed(project, monkeypatch):
    """Makes a CPU engine whose graphs are recorded by a stand-in."""

    def make(capture):
        monkeypatch.setattr(cuda_graphs, "_capture", capture)
        engine = engine_on("cpu")
        engine._forward = GraphedForward(engine._forward, (1,), engine.compute.dtype)
        return engine

    return make


def assert_right_for(shapes, engine):
    rng, plain = np.random.default_rng(0), engine_on("cpu")
    for count, side in shapes:
        inputs = rng.random((count, 3, 64, side), np.float32)
        np.testing.assert_allclose(engine(inputs), plain(inputs), rtol=1e-3, atol=1e-3)


def test_a_graph_that_agrees_takes_over(graphed):
    capture = Counted(faithful)
    assert_right_for([(1, 96)] * 5, graphed(capture))
    assert (capture.captures, capture.replays) == (1, 4)  # the comparison, and the last three


def test_only_a_few_repeated_shapes_of_a_usual_batch_size_get_graphs(graphed):
    capture = Counted(faithful)
    engine = graphed(capture)
    assert_right_for([(3, 96), (3, 96), (1, 32), (1, 64), (1, 32)], engine)
    assert capture.captures == 0
    assert_right_for([(1, 32 * n) for n in range(1, 7) for _ in range(2)], engine)
    assert capture.captures == 4


@pytest.mark.parametrize(
    ("broken", "cause"),
    [(stale, "outputs differed"), (failing, "failed with RuntimeError: CUDA out of memory$")],
)
def test_otherwise_inference_goes_on_plainly_and_says_why_once(graphed, broken, cause):
    capture = Counted(broken)
    with pytest.warns(DarknetWarning, match=cause) as warnings:
        assert_right_for([(1, 96)] * 3 + [(1, 64)] * 3, graphed(capture))
    assert (len(warnings), capture.captures) == (1, 1)


@pytest.mark.cuda
@pytest.mark.cuda_runtime
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("count", [1, 8])
def test_real_graphs_are_the_default_on_cuda_and_pass(project, monkeypatch, count, precision):
    capture = Counted(cuda_graphs._capture)
    monkeypatch.setattr(cuda_graphs, "_capture", capture)
    engine = engine_on("cuda", precision)
    inputs = np.random.default_rng(0).random((3, count, 3, 64, 96), np.float32)
    first, _, _, replayed = (engine(inputs[n]) for n in (0, 1, 2, 0))
    assert (capture.captures, capture.replays) == (1, 3)
    np.testing.assert_allclose(replayed, first, rtol=1e-2, atol=1e-2)
