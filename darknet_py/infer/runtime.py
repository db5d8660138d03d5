"""Chooses a back end and builds its engine. On a CPU this avoids torch, which is slow to import."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import cast

from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, excerpt
from darknet_py.files.io import StrPath
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.backends.table import BACKENDS, PRECISIONS
from darknet_py.processes.gpu_driver import may_have_gpu
from darknet_py.weights.format import Weights, read_weights


@dataclass(frozen=True)
class Runtime:
    """Where and how to run a network, as the user's flags or arguments gave it."""

    device: str = "auto"
    precision: str = "auto"
    backend: str = "auto"
    calibration: Path | None = None  # a list or a folder of images, for int8

    @classmethod
    def preferring_gpu(cls, index: int, precision: str = "auto") -> "Runtime":
        """That CUDA GPU, or on a machine without any the CPU in fp32."""
        return cls(f"cuda:{index}", precision) if _best_device() == "cuda" else cls("cpu")

    def load(self, plan: Plan, path: StrPath) -> Engine:
        weights = read_weights(path, plan)
        weights.require(plan)
        return self.build(plan, weights)

    def build(self, plan: Plan, weights: Weights) -> Engine:
        backend = import_module(f"darknet_py.infer.backends.{self.chosen_backend()}")
        return cast(Engine, backend.build(plan, weights, self))

    def chosen_backend(self) -> str:
        """The name of the back end to use, or an error that says why there is none."""
        for what, value, known in (
            ("backend", self.backend, BACKENDS),
            ("precision", self.precision, PRECISIONS),
        ):
            if value not in ("auto", *known):
                raise DarknetError(f"unknown {what} {excerpt(value)}; use auto, {', '.join(known)}")
        with_precision = [
            name for name, x in BACKENDS.items() if self.precision in ("auto", *x.precisions)
        ]
        kind = self._device_kind(with_precision)
        on_device = [name for name, backend in BACKENDS.items() if kind in backend.devices]
        if not on_device:
            cause = f"there is no device {excerpt(self.device)}"
            raise DarknetError(f"{cause}; use cpu, cuda, cuda:N or mps")

        name = self.backend
        if name == "auto":  # the first that can do the job, or else the one that comes nearest
            name = max(on_device, key=lambda x: (x in with_precision, BACKENDS[x].is_installed))
        backend = BACKENDS[name]
        if name not in with_precision:
            cause = f"{name} does not run {self.precision}"
            raise DarknetError(f"{cause}; use {' or '.join(with_precision)}")
        if name not in on_device:
            cause = f"{name} runs on the {' or '.join(backend.devices).upper()} only"
            raise DarknetError(f"{cause}; use {' or '.join(on_device)} for {self.device}")
        if not backend.is_installed:
            raise DarknetError(f"{name} is not installed; run: pip install {backend.package}")
        return name

    @property
    def first_device(self) -> str:
        return self.device.partition(",")[0]  # as in Darknet, only training uses several

    def _device_kind(self, with_precision: list[str]) -> str:
        """Such as "cuda" for "cuda:1". `auto` is a GPU only if a possible back end runs on it."""
        device = self.first_device
        if device != "auto":
            return "cuda" if device.isdecimal() else device.partition(":")[0]
        possible = with_precision if self.backend == "auto" else [self.backend]
        gpus = {kind for name in possible for kind in BACKENDS[name].devices} - {"cpu"}
        return _best_device() if gpus and _best_device() in gpus else "cpu"


@cache
def _best_device() -> str:
    """The kind of the best device present. torch is imported only where there is a GPU's driver."""
    if not may_have_gpu():
        return "cpu"
    from darknet_py.nn.device.choice import choose_compute

    return choose_compute("auto", "auto", training=False).device.type
