"""Two real processes over gloo."""

import copy
import os
import re
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.data.loading.batches import Request
from darknet_py.loss.rules import DetectorRule
from darknet_py.progress import no_progress
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed import launch
from darknet_py.train.distributed.ranks import Ranks
from darknet_py.train.rates import learning_rate
from darknet_py.train.tasks import task_for
from darknet_py.weights.format import read_seen
from tests.support import EVERYTHING, floats, group_ends, linux_only, processes_in_group, start

TRAIN = "detector train net.data net.cfg"
LAST, FINAL = Path("backup/net_last.weights"), Path("backup/net_final.weights")
KEYS = ["yolo.jitter=.3", "net.flip=1"]
FLAGS = " ".join(f"-set {key}" for key in KEYS)


def in_one_process():
    """Each step takes two batches and twice the rate. Only the first moves the statistics."""
    plan = load_plan("net.cfg", KEYS)
    make = task_for(TrainConfig(load_data_file("net.data"), plan), 0, no_progress).batches
    network, rule = Network.from_cfg("net.cfg", "start.weights").train(), DetectorRule(plan)
    kernels, others = (
        [x for x in network.parameters() if (x.ndim == 4) == k] for k in (True, False)
    )
    groups = [{"params": kernels, "weight_decay": plan.net.decay}, {"params": others}]
    sgd = torch.optim.SGD(groups, momentum=plan.net.momentum)
    for done in range(0, 12, 2):
        sgd.zero_grad()
        for iteration in (done + 1, done + 2):
            statistics = copy.deepcopy(list(network.buffers()))
            for slots in (range(2), range(2, 4)):
                images, truths, _ = make(Request(iteration, slots, (96, 64)))
                heads = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
                deltas, _ = rule(heads, torch.from_numpy(truths), (96, 64))
                torch.autograd.backward(heads, [-delta / 8 for delta in deltas])
        torch._foreach_copy_(list(network.buffers()), statistics)
        for group in sgd.param_groups:
            group["lr"] = 2 * learning_rate(plan.net, done + 2)
        sgd.step()
    network.save_weights("alone.weights")
    return floats("alone.weights")


def assert_as_in_one_process():
    expected = in_one_process()
    assert np.linalg.norm(floats(FINAL) - expected) < 1e-3 * np.linalg.norm(
        expected - floats("start.weights")
    )
    assert read_seen(FINAL) == 48


@pytest.mark.parametrize(
    "devices", ["cpu,cpu", pytest.param("cuda:0,cuda:1", marks=pytest.mark.cuda)]
)
def test_two_processes_take_the_steps_of_one_and_share_the_validation(darknet, project, devices):
    if devices != "cpu,cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    Path("train.txt").write_text("image.png\n" * 3)
    result = darknet(f"{TRAIN} start.weights {FLAGS} -map -device {devices} -precision fp32")
    assert re.findall(r"(\d+): \S+ \S+ avg", result.out) == ["2", "4", "6", "8", "10", "12"]
    assert_as_in_one_process()
    report = darknet(f"detector map net.data net.cfg {FINAL} -device {devices} -precision fp32").out
    assert report.partition("\n best threshold")[0] in result.out


def test_the_leader_averages_through_the_group_that_it_joined(darknet, project, monkeypatch):
    """On GPUs only that one has the NCCL group in which the others wait."""
    users = {}

    def record(name):
        method = getattr(Ranks, name)

        def recording(ranks, *arguments):
            users[name] = ranks
            return method(ranks, *arguments)

        monkeypatch.setattr(Ranks, name, recording)

    record("joined")
    record("average")
    darknet(f"{TRAIN} start.weights {FLAGS} -device cpu,cpu")
    assert users["average"] is users["joined"]


def test_the_followers_are_alive_when_the_group_is_shut_down(darknet, project, monkeypatch):
    """NCCL's shutdown waits for every process, so a killed follower would hang it."""
    destroy, exit_codes = torch.distributed.destroy_process_group, []

    def destroying():
        exit_codes.extend(x.exitcode for x in followers)
        destroy()

    followers, spawn = [], launch.spawn
    monkeypatch.setattr(launch, "spawn", lambda *x: followers.append(spawn(*x)) or followers[-1])
    monkeypatch.setattr(torch.distributed, "destroy_process_group", destroying)
    darknet(f"{TRAIN} start.weights -set net.max_batches=10 -device cpu,cpu")
    assert exit_codes in ([None], [0])


@linux_only
def test_the_same_command_runs_under_torchrun(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    with start(f"{TRAIN} start.weights {FLAGS} -nogpu", *torchrun.split()) as process:
        output, errors = process.communicate()
    assert (process.returncode, output.count("avg loss"), output.count("Saved")) == (0, 6, 1), (
        errors
    )
    assert_as_in_one_process()


@linux_only
def test_a_killed_rank_ends_the_job_with_a_checkpoint_that_resumes_exactly(darknet, project):
    flags = f"{EVERYTHING} -set net.max_batches=90 -set net.steps=80 -workers 0 -device cpu,cpu"
    darknet(f"{TRAIN} start.weights {flags}")
    expected, seen = FINAL.read_bytes(), 0
    for victim, weights in (("follower", "start.weights"), ("leader", LAST)):
        with start(f"{TRAIN} {weights} {flags}") as process:
            for _ in range(3):
                next(line for line in process.stdout if "avg loss" in line)
            [follower] = (
                pid for pid, x in processes_in_group(process.pid).items() if "spawn_main" in x
            )
            os.kill(follower if victim == "follower" else process.pid, signal.SIGKILL)
            assert group_ends(process) and process.returncode
        assert seen < (seen := read_seen(LAST)) < 360
    darknet(f"{TRAIN} {LAST} {flags}")
    assert FINAL.read_bytes() == expected
