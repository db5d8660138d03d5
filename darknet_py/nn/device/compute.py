"""Where a network runs, and in what precision."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from darknet_py.errors import is_out_of_memory
from darknet_py.processes.cores import usable_memory

Key = TypeVar("Key")

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# cuDNN and oneDNN say these both when memory is short and when they lack a kernel. Trying to
# allocate some more memory tells the two apart.
_AMBIGUOUS_ERRORS = (
    "unable to find an engine",
    "unable to find a valid cudnn algorithm",
    "could not create a primitive",
)
_PROBE_BYTES = 2**29
_DRIVERS_BYTES = 2**29  # for what torch does not count: loaded kernels, cuDNN's handles and graphs


@dataclass(frozen=True)
class Compute:
    """A device and a precision, with the torch settings that go with them."""

    device: torch.device
    dtype: torch.dtype = torch.float32  # of the convolutions; weights, deltas and boxes stay fp32

    def __str__(self) -> str:
        precision = next(name for name, dtype in PRECISIONS.items() if dtype == self.dtype)
        model = f" ({torch.cuda.get_device_name(self.device)})" if self.is_cuda else ""
        return f"{self.device}{model} in {precision}"

    @property
    def memory_format(self) -> torch.memory_format:
        return memory_format_on(self.device)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self, cache: bool = True) -> AbstractContextManager[Any]:
        if self.dtype == torch.float32 or self.device.type == "meta":
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=cache)

    def selected(self) -> AbstractContextManager[Any]:
        """Makes a CUDA device the current one for a while."""
        return torch.cuda.device(self.device) if self.is_cuda else nullcontext()

    @contextmanager
    def within_free_memory(self) -> Iterator[None]:
        """Selects a CUDA device, and has torch refuse to take more memory than is free on it now.

        Under Windows and WSL the driver never refuses. It spills into the system's memory, which
        is many times slower, and a run would never learn that it should shrink its passes.
        """
        with ExitStack() as undo:
            undo.enter_context(self.selected())
            if self.is_cuda and not self._shares_the_hosts_memory():
                undo.callback(torch.cuda.set_per_process_memory_fraction, _memory_fraction())
                free, total = torch.cuda.mem_get_info()
                usable = max(0, free - _DRIVERS_BYTES) + torch.cuda.memory_reserved()
                torch.cuda.set_per_process_memory_fraction(min(usable / total, _memory_fraction()))
            yield

    def free_bytes(self) -> float:
        """What torch can still take on a CUDA device, beside the memory that it has cached."""
        if self._shares_the_hosts_memory():
            return usable_memory() / 2
        with self.selected():
            free, total = torch.cuda.mem_get_info()
            return min(free, _memory_fraction() * total - torch.cuda.memory_reserved())

    @contextmanager
    def tuned(self, search: bool = False) -> Iterator[None]:
        """Select the device and configure cuDNN. It may `search` for its fastest algorithms."""
        if not self.is_cuda:
            yield
            return
        with self.selected(), cudnn_settings(search, self.dtype == torch.float32):
            yield

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Call it in the error's handler, while the failed step still holds its memory."""
        if not any(sign in str(error).lower() for sign in _AMBIGUOUS_ERRORS):
            return is_out_of_memory(error)
        try:
            torch.empty(_PROBE_BYTES, dtype=torch.uint8, device=self.device)
        except (RuntimeError, MemoryError) as probe_error:
            return is_out_of_memory(probe_error)
        return False

    def has_crashed(self) -> bool:
        """After a fault in a kernel, every CUDA call fails until the process ends."""
        try:
            if self.is_cuda:
                torch.cuda.synchronize(self.device)
        except RuntimeError:
            return True
        return False

    def release_memory(self) -> None:
        """As `empty_cache`, and also frees tensors in reference cycles, which is slow."""
        if self.is_cuda:
            gc.collect()
            self.empty_cache()

    def empty_cache(self) -> None:
        """Give the GPU memory that torch has cached back to the driver."""
        if self.is_cuda:
            with suppress(RuntimeError):  # older torch refuses this once a graph capture has failed
                torch.cuda.empty_cache()

    def _shares_the_hosts_memory(self) -> bool:
        """As a Jetson does. Its driver counts the system's cache of files as taken."""
        return bool(torch.cuda.get_device_properties(self.device).is_integrated)


def _memory_fraction() -> float:
    """The share of the current GPU that torch may use. Before 2.6 torch does not tell."""
    return getattr(torch.cuda, "get_per_process_memory_fraction", lambda: 1.0)()


def copy_to_host(tensors: Mapping[Key, torch.Tensor]) -> dict[Key, NDArray[Any]]:
    """NumPy copies that later changes to the tensors leave alone. A GPU is waited for only once."""
    copies = {
        key: x.detach().to("cpu", copy=True, non_blocking=x.is_cuda) for key, x in tensors.items()
    }
    for device in {x.device for x in tensors.values() if x.is_cuda}:
        torch.cuda.synchronize(device)
    return {key: x.numpy() for key, x in copies.items()}


def memory_format_on(device: torch.device) -> torch.memory_format:
    """Channels-last is fastest, but on Apple's GPUs batch norm's backward pass gets it wrong."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


@contextmanager
def cudnn_settings(benchmark: bool, is_exact: bool) -> Iterator[None]:
    """Unless it `is_exact`, cuDNN computes fp32 convolutions with 10-bit mantissas."""
    cudnn: Any = torch.backends.cudnn
    wanted: list[tuple[Any, str, object]] = [(cudnn, "benchmark", benchmark)]
    if is_exact:
        try:
            wanted += [(cudnn, "allow_tf32", False)] if cudnn.allow_tf32 else []
        except RuntimeError:  # a program that uses torch's newer switches may not read the older
            wanted.append((cudnn.conv, "fp32_precision", "ieee"))
    with ExitStack() as undo:
        for owner, name, value in wanted:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
