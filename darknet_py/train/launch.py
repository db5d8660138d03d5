"""Starts a run: in this process, with one more for each further device, or under torchrun."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import distributed as dist

from darknet_py.errors import DarknetError, DarknetWarning, Diverged
from darknet_py.nn.compute import choose_compute
from darknet_py.signals import handling, ignore_stop_signals
from darknet_py.train.events import Listener
from darknet_py.train.job import Job
from darknet_py.train.run import Outcome, Run
from darknet_py.train.team import LostContact, Team

_SECONDS_TO_END = 120  # for a process whose leader has gone; it may be saving


def train(
    job: Job, listener: Listener, guard: Callable[[], AbstractContextManager[Any]] = nullcontext
) -> Outcome:
    """`guard` is entered once everything is checked, round the run itself."""
    devices = job.device.strip(",").split(",")
    if is_under_torchrun():
        team = Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        run = _prepared(replace(job, device=_local_device(devices)), listener, team)
        with team.joined(run.compute.device), guard():
            return run.train()

    gpus = [choose_compute(name, job.precision, training=True).device for name in devices]
    if any(gpu.type != gpus[0].type or (gpu.type != "cpu" and gpus.count(gpu) > 1) for gpu in gpus):
        raise DarknetError(f"name each GPU once, and no CPU beside them: {job.device}")
    jobs = [replace(job, device=device) for device in devices]
    team = Team(0, len(jobs))
    run = Run(jobs[0], listener, team)
    with _followers(jobs, team, run.compute.device) if jobs[1:] else nullcontext(), guard():
        return run.train()


def is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def _local_device(devices: list[str]) -> str:
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if len(devices) > 1:
        if local_rank >= len(devices):
            raise DarknetError(f"torchrun started more processes here than {len(devices)} devices")
        return devices[local_rank]
    is_open = devices[0] in ("auto", "cuda") and torch.cuda.is_available()
    return f"cuda:{local_rank}" if is_open else devices[0]


def _prepared(job: Job, listener: Listener, team: Team) -> Run:
    with warnings.catch_warnings():
        if not team.is_leader:  # it gives the same ones
            warnings.simplefilter("ignore", DarknetWarning)
        return Run(job, listener, team)


@contextmanager
def _followers(jobs: list[Job], team: Team, device: torch.device) -> Iterator[None]:
    # They meet through a file and talk over the loopback, so that no port is open to the network.
    if sys.platform != "win32":
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    threads, context = torch.get_num_threads(), multiprocessing.get_context("spawn")
    share = max(1, threads // len(jobs))
    with TemporaryDirectory() as folder:
        path, followers = f"{folder}/store", []
        store = _file_store(path, len(jobs))
        try:
            torch.set_num_threads(share)
            for rank, job in enumerate(jobs[1:], 1):
                follower = context.Process(
                    target=_follow, args=(job, Team(rank, len(jobs)), path, share)
                )
                with handling([signal.SIGINT], signal.SIG_IGN):
                    follower.start()
                followers.append(follower)
            _wait_until_ready(store, followers)
            with team.joined(device, store):
                try:
                    yield
                    for follower in followers:
                        follower.join(0.5)
                finally:
                    _end(followers)  # first, or they would take us for dead and save
        finally:
            _end(followers)
            torch.set_num_threads(threads)


def _wait_until_ready(store: Any, followers: list[Any]) -> None:
    while store.add("ready", 0) < len(followers):
        if not all(follower.is_alive() for follower in followers):
            raise DarknetError("another process of this run could not start")
        time.sleep(0.05)


def _end(followers: list[Any]) -> None:
    for follower in followers:
        follower.kill()
        follower.join()


def _follow(job: Job, team: Team, path: str, threads: int) -> None:
    ignore_stop_signals()
    leader = multiprocessing.parent_process()
    threading.Thread(target=_end_after, args=(leader,), daemon=True).start()
    torch.set_num_threads(threads)
    warnings.simplefilter("ignore", DarknetWarning)
    try:
        run, store = Run(job, Listener(), team), _file_store(path, team.size)
        store.add("ready", 1)
        with team.joined(run.compute.device, store):
            run.train()
    except (LostContact, Diverged):  # the leader says so
        sys.exit(1)
    except DarknetError as error:
        sys.exit(f"error on {job.device}: {error}")


def _end_after(leader: BaseProcess) -> None:
    leader.join()
    time.sleep(_SECONDS_TO_END if dist.is_initialized() else 0)
    os._exit(1)


def _file_store(path: str, size: int) -> Any:
    return dist.FileStore(path, size)  # type: ignore[attr-defined]
