"""The CUDA path's memory, graphs, compilations and recovery.

Nothing here depends on a number that the GPU computes, so it also runs on a mock CUDA runtime.
"""

import gc
import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
import torch

from benchmarks import traffic
from benchmarks.fixtures import noise_batch
from darknet_py import DarknetWarning, Network
from darknet_py.cfg.plan import load_plan
from darknet_py.nn.device.choice import choose_compute
from darknet_py.train.fast.choice import choose_fast_paths, describe_hardware
from darknet_py.train.fast.step import FastStep
from darknet_py.train.schedule import random_sizes
from darknet_py.train.step import TrainStep
from tests.train.test_faults import TRAIN

pytestmark = [pytest.mark.cuda, pytest.mark.cuda_runtime]
GIB = 2**30
SMALL = "net.width=320", "net.height=320", "net.batch=16", "net.subdivisions=4"


def take(count):
    return torch.empty(max(0, int(count)), dtype=torch.uint8, device="cuda")


def release():
    gc.collect()
    torch.cuda.empty_cache()


class Run:
    """The steps of a long run of yolov4, on a card that has only so many GiB free."""

    def __init__(self, stack, free_gib, *keys):
        release()
        free, _ = torch.cuda.mem_get_info()
        if free < free_gib * GIB:
            pytest.skip(f"needs {free_gib} GiB of free GPU memory")
        self.ballast, self.notes, self.iteration = take(free - free_gib * GIB), [], 0
        torch.cuda.reset_peak_memory_stats()
        self._reserved_before = torch.cuda.memory_reserved()

        self.plan = plan = load_plan("cfg/yolov4.cfg", keys)
        compute = choose_compute("cuda", "auto", training=True)
        self.step = TrainStep(Network(plan), compute)
        stack.enter_context(compute.within_free_memory())
        stack.callback(vars(self).clear)
        hardware = describe_hardware(compute, 1)
        paths = choose_fast_paths(plan, hardware, compute.dtype, plan.net.max_batches)
        # The search would take minutes here.
        self.fast = FastStep(self.step, paths.without("cudnn_search"), self.notes.append)
        self.notes.clear()

    def iterate(self, side, truths=40):
        self.iteration += 1
        batch = noise_batch(self.plan.net, (side, side), truths)
        loss = self.fast.compute_gradients(self.iteration, batch)
        self.step.update(self.iteration, 0)
        return loss

    def during_capture(self, act):
        def hook(*_):
            if torch.cuda.is_current_stream_capturing():
                act()

        return self.step.network.layers[148].register_forward_hook(hook)

    @property
    def peak_gib(self):
        return (torch.cuda.max_memory_reserved() - self._reserved_before) / GIB


@pytest.fixture
def run_on():
    with ExitStack() as stack:
        yield partial(Run, stack)
    release()


@pytest.fixture
def compiled_kernels(monkeypatch):
    """The distinct Triton binaries that have been launched."""
    jit = pytest.importorskip("triton.runtime.jit").JITFunction
    kernels, launch = set(), jit.run
    monkeypatch.setattr(jit, "run", lambda *given, **named: kernels.add(launch(*given, **named)))
    return kernels


# What cards of 8, 12, 24 and 80 GB have free, beside a desktop and CUDA's own context.
@pytest.mark.parametrize(
    ("free_gib", "subdivisions", "has_graphs"),
    [(7, 16, False), (11.2, 8, False), (22, 8, True), (77, 8, True)],
)
def test_the_stock_cfg_fits_the_card_at_every_size_and_compiles_once(
    run_on, compiled_kernels, capfd, free_gib, subdivisions, has_graphs
):
    run = run_on(free_gib, f"net.subdivisions={subdivisions}")
    *others, largest = (width for width, _ in random_sizes(run.plan))
    assert math.isfinite(run.iterate(largest))
    first_kernels = set(compiled_kernels)
    for side, truths in zip(random.Random(0).sample(others, 3), (40, 20, 90), strict=True):
        assert math.isfinite(run.iterate(side, truths))
    assert math.isfinite(run.iterate(largest, 20))  # the worst case: a second graph of that size
    assert run.fast.paths.fused_norm and run.fast.paths.cuda_graphs == has_graphs
    # A mock has no cuDNN, so there the room for its workspace must stay empty.
    room = 2 if has_graphs and not torch.backends.cudnn.enabled else 0.5
    assert run.peak_gib <= free_gib - room
    assert len(first_kernels) == 9 and compiled_kernels == first_kernels
    assert (run.notes, capfd.readouterr().err) == ([], "")


def test_a_mini_batch_that_does_not_fit_is_refused_quietly_and_does_not_spill(run_on, capfd):
    run = run_on(7)
    assert run.iterate(896) is None
    assert run.peak_gib < 7
    assert capfd.readouterr().err == ""


def test_the_limit_on_memory_ends_with_the_run():
    release()
    nearly_all = torch.cuda.mem_get_info()[0] - GIB / 4
    compute = choose_compute("cuda", "auto", training=True)
    with compute.within_free_memory(), pytest.raises(torch.cuda.OutOfMemoryError):
        take(nearly_all)
    take(nearly_all)
    release()


def test_an_iteration_of_yolov4_moves_few_bytes_and_is_one_replay():
    release()
    if torch.cuda.mem_get_info()[0] < 70 * GIB:
        pytest.skip("needs a card of 80 GB")
    step, paths = traffic.yolov4_step()
    paths = paths.without("cudnn_search")
    assert 150e9 < traffic.count_iteration(step, paths.without("cuda_graphs")).bytes.total() < 175e9
    assert traffic.count_iteration(step, paths).launches.total() < 30


def test_other_threads_may_use_the_gpu_during_a_capture(run_on, capfd):
    run, stream = run_on(7, *SMALL), torch.cuda.Stream()

    def load():  # as the loader does
        with torch.cuda.stream(stream):
            torch.empty(50 << 20, dtype=torch.uint8, pin_memory=True).cuda()

    with ThreadPoolExecutor(1) as thread:
        run.during_capture(lambda: thread.submit(load).result())
        run.iterate(448)
    assert run.fast.paths.cuda_graphs
    assert capfd.readouterr().err == ""


def test_a_run_goes_on_when_memory_runs_out_in_a_capture(run_on):
    run = run_on(7, *SMALL)
    run.iterate(448)
    hook = run.during_capture(lambda: (hook.remove(), take(1000 * GIB)))
    assert all(math.isfinite(run.iterate(side)) for side in (256, 320, 448))
    [note] = run.notes
    assert note.startswith("Out of memory")


def test_a_run_goes_on_when_its_memory_is_taken_midway(run_on):
    run = run_on(7, *SMALL)
    run.iterate(448)
    release()
    run.more_ballast = take(run.step.compute.free_bytes() - GIB / 2)
    assert all(math.isfinite(run.iterate(side)) for side in (416, 320, 448))
    assert run.notes == ["Out of memory with CUDA graphs; going on without them."]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_command_trains_saves_and_scores_with_every_fast_path(darknet, project, precision):
    keys = "-set net.max_batches=32 -set yolo.random=1 -set net.mosaic=1 -set net.precise_bn=8"
    result = darknet(f"{TRAIN} {keys} -map -compile -device cuda -precision {precision}")
    assert "merged mini-batches, compiled deltas, compiled batch norm, CUDA graphs" in result.out
    assert result.err == ""


def test_the_aligned_rule_trains_with_every_fast_path(darknet, project):
    keys = "-set net.max_batches=32 -set yolo.train_rule=aligned"
    result = darknet(f"{TRAIN} {keys} -compile -device cuda -precision fp16")
    assert "merged mini-batches, compiled batch norm, CUDA graphs" in result.out
    assert result.err == ""


def test_a_run_goes_on_without_graphs_after_a_capture_has_failed(run_on):
    """This comes last, since older torch leaves its generator unusable after such a failure."""
    run = run_on(7, *SMALL)
    run.iterate(448)
    run.during_capture(lambda: torch.ones(1, device="cuda").item())
    with pytest.warns(DarknetWarning, match="without CUDA graphs") as caught:
        assert all(math.isfinite(run.iterate(side)) for side in (416, 320, 448))
    assert (len(caught), run.fast.paths.fused_norm) == (1, True)
    release()
    assert run.step.compute.free_bytes() > 4 * GIB  # the allocator has left the capture
