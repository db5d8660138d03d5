"""Asks the system about its GPUs without importing torch, which takes seconds."""

import ctypes
import platform
import sys
from pathlib import Path
from typing import NamedTuple

_CAPABILITY_ATTRIBUTES = (75, 76)  # the driver's numbers for the major and the minor part


class NvidiaGpu(NamedTuple):
    """What decides which build of torch can drive a GPU."""

    name: str
    capability: tuple[int, int]
    driver_cuda: tuple[int, int]  # the newest CUDA version that the installed driver runs


def may_have_gpu() -> bool:
    """Whether a GPU's driver is installed. If not, there is no need to ask torch."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    return _nvidia_driver() is not None or Path("/dev/kfd").exists()  # the last is ROCm's


def nvidia_gpus() -> list[NvidiaGpu]:
    """The GPUs that NVIDIA's driver shows this process, whether or not torch can use them."""
    driver = _nvidia_driver()
    if driver is None or driver.cuInit(0):
        return []

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    version, gpus = ask("cuDriverGetVersion"), []
    for index in range(ask("cuDeviceGetCount")):
        device, name = ask("cuDeviceGet", index), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", x, device) for x in _CAPABILITY_ATTRIBUTES)
        driver_cuda = version // 1000, version % 1000 // 10
        gpus.append(NvidiaGpu(name.value.decode(errors="replace"), (major, minor), driver_cuda))
    return gpus


def _nvidia_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
