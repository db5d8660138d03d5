"""Starts a run: in this process, with one more for each further device, or under torchrun."""

import os
import sys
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

from darknet_py.errors import DarknetError, DarknetWarning, Diverged, without_warnings
from darknet_py.nn.device.choice import choose_compute
from darknet_py.processes.allocator import keep_freed_memory
from darknet_py.processes.spawn import exit_with_parent, spawn
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.ranks import LostContact, Ranks
from darknet_py.train.host import process_settings
from darknet_py.train.monitoring.events import Callback
from darknet_py.train.trainer import Trainer, TrainResult

_SECONDS_TO_END = 120  # for a process whose leader has gone; it may be saving


def train(
    config: TrainConfig,
    callback: Callback,
    guard: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> TrainResult:
    """Run a training to its end, or until `callback` stops it.

    `guard` is entered only once everything is checked, round the loop itself. Callers install
    their signal handlers with it, so that Ctrl-C before then simply stops the program.
    """
    names = config.device.strip(",").split(",")
    if is_under_torchrun():
        ranks = Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        with process_settings():
            trainer = _trainer(replace(config, device=_local_device(names)), callback, ranks)
            with (
                trainer.compute.within_free_memory(),
                ranks.joined(trainer.compute.device),
                guard(),
            ):
                return trainer.train()

    devices = [choose_compute(name, config.precision, training=True).device for name in names]
    if any(
        x.type != devices[0].type or (x.type != "cpu" and devices.count(x) > 1) for x in devices
    ):
        raise DarknetError(f"name each GPU once, and no CPU beside them: {config.device}")
    own, *others = (replace(config, device=str(device)) for device in devices)
    ranks = Ranks(0, len(devices))
    with process_settings(ranks.size):
        trainer = Trainer(own, callback, ranks)
        followers = _followers(others, ranks, devices[0]) if others else nullcontext()
        with trainer.compute.within_free_memory(), followers, guard():
            return trainer.train()


def is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def _local_device(names: list[str]) -> str:
    """The device of this one of torchrun's processes."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if len(names) > 1:
        if local_rank >= len(names):
            raise DarknetError(f"torchrun started more processes here than {len(names)} devices")
        return names[local_rank]
    is_any_gpu = names[0] in ("auto", "cuda") and torch.cuda.is_available()
    return f"cuda:{local_rank}" if is_any_gpu else names[0]


def _trainer(config: TrainConfig, callback: Callback, ranks: Ranks) -> Trainer:
    # The leader gives the same warnings about the project.
    with nullcontext() if ranks.is_leader else without_warnings():
        return Trainer(config, callback, ranks)


@contextmanager
def _followers(configs: list[TrainConfig], ranks: Ranks, device: torch.device) -> Iterator[None]:
    """Starts a process for each config, and connects this one to them as their leader."""
    # They meet through a file and talk over the loopback, so that no port is open to the network.
    if sys.platform != "win32":
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    with TemporaryDirectory() as folder:
        path, followers = f"{folder}/store", []
        store = _file_store(path, ranks.size)
        try:
            for rank, config in enumerate(configs, 1):
                arguments = config, Ranks(rank, ranks.size), path, torch.get_num_threads()
                followers.append(spawn(_follow, *arguments))
            _wait_until_ready(store, followers)
            # After a normal end the followers must still be alive as the group is shut down.
            with ranks.joined(device, store):
                try:
                    yield
                except BaseException:
                    _kill(followers)  # first, or they would take us for dead and save
                    raise
            for follower in followers:
                follower.join(1)
        finally:
            _kill(followers)


def _wait_until_ready(store: Any, followers: list[BaseProcess]) -> None:
    while store.add("ready", 0) < len(followers):
        if not all(follower.is_alive() for follower in followers):
            raise DarknetError("another process of this run could not start")
        time.sleep(0.05)


def _kill(followers: list[BaseProcess]) -> None:
    for follower in followers:
        follower.kill()
        follower.join()


def _follow(config: TrainConfig, ranks: Ranks, path: str, threads: int) -> None:
    exit_with_parent(lambda: _SECONDS_TO_END if dist.is_initialized() else 0)
    torch.set_num_threads(threads)
    keep_freed_memory()
    warnings.formatwarning = lambda message, *_, **__: f"warning on {config.device}: {message}\n"
    # Warnings about this device are worth seeing. The leader gives these too.
    warnings.filterwarnings("ignore", ".*(loss is not finite|repeating iteration)", DarknetWarning)
    try:
        with process_settings():
            trainer, store = _trainer(config, Callback(), ranks), _file_store(path, ranks.size)
            store.add("ready", 1)
            with trainer.compute.within_free_memory(), ranks.joined(trainer.compute.device, store):
                trainer.train()
    except (LostContact, Diverged):  # the leader reports these
        sys.exit(1)
    except DarknetError as error:
        sys.exit(f"error on {config.device}: {error}")


def _file_store(path: str, size: int) -> Any:
    return dist.FileStore(path, size)  # type: ignore[attr-defined]
