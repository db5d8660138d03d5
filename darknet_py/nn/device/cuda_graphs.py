"""Records a function's GPU kernels once, so that one launch can replay them all."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class CudaGraphs(Generic[Result]):
    """A graph for each key, such as a shape of input. All share their memory.

    So only one runs at a time, and what it returns is valid only until the next replay.
    """

    def __init__(self) -> None:
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], Result]]] = {}
        self._input_memory: dict[tuple[int, torch.dtype], Tensor] = {}
        self._pool: Any = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._graphs

    def record(
        self, key: Hashable, function: Callable[..., Result], inputs: Sequence[Tensor]
    ) -> None:
        """Record `function` for inputs of these shapes. It really runs, side effects included.

        It is recorded on zeros, so that a graph which ignored its inputs would fail its check.
        """
        if self._pool is None and inputs[0].is_cuda:
            self._pool = torch.cuda.graph_pool_handle()
        static = [self._static_input(place, tensor) for place, tensor in enumerate(inputs)]
        self._graphs[key] = static, _capture(lambda: function(*static), self._pool)

    def replay(self, key: Hashable, inputs: Sequence[Tensor]) -> Result:
        static, replay = self._graphs[key]
        for target, source in zip(static, inputs, strict=True):
            target.copy_(source)
        return replay()

    def _static_input(self, place: int, tensor: Tensor) -> Tensor:
        """A graph reads its inputs from fixed addresses. Smaller ones reuse the largest's."""
        key = place, tensor.dtype
        if key not in self._input_memory or len(self._input_memory[key]) < tensor.numel():
            self._input_memory[key] = tensor.new_empty(tensor.numel())
        strides = torch.empty_like(tensor, device="meta").stride()  # such as channels-last ones
        return self._input_memory[key].as_strided(tensor.shape, strides).zero_()


def _capture(function: Callable[[], Result], pool: Any) -> Callable[[], Result]:
    """Returns a function that replays `function` on the current device, into the same outputs."""
    stream = _capture_stream(torch.cuda.current_device())
    # torch caches memory for each stream apart, so the warm-up could not use what is cached now.
    torch.cuda.empty_cache()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            function()  # cuDNN and cuBLAS must have set themselves up before the recording starts
    finally:
        torch.cuda.current_stream().wait_stream(stream)

    graph = torch.cuda.CUDAGraph()
    # Other threads, such as the one that copies the next batch, may go on using CUDA meanwhile.
    recording = torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local")
    # If a recording fails, torch can leave its stream selected; the outer context undoes that.
    try:
        with torch.cuda.stream(stream), recording:
            outputs = function()
    except BaseException:
        _leave_pool(pool)
        raise

    def replay() -> Result:
        graph.replay()
        return outputs

    return replay


def _leave_pool(pool: Any) -> None:
    """After a failed recording, older torch believes that it goes on, and stops freeing memory."""
    for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
        with suppress(AttributeError, RuntimeError):  # newer torch has called it already
            getattr(torch._C, name)(torch.cuda.current_device(), pool)


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """Graphs reuse each other's memory only if they were recorded on the same stream."""
    # torch deals streams out of a small pool for each priority. Ours must not be the loader's.
    return torch.cuda.Stream(device, priority=-1)
