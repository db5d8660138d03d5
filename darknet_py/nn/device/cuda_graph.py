"""Records a function's GPU kernels once, so that one launch can replay them all."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

_WARM_UP_CALLS = 2


def capture(function: Callable[[], Result], pool: Any = None) -> Callable[[], Result]:
    """Return a function that replays `function` as a CUDA graph, on the current device.

    A replay reads the same input tensors as the recording did, and overwrites the same outputs.
    `function` really runs a few times first, side effects included. Graphs that share a memory
    `pool` overwrite each other's outputs too.
    """
    stream = _capture_stream(torch.cuda.current_device())
    # cuDNN and the compiler must have chosen their kernels before the recording starts.
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                function()
    finally:
        torch.cuda.current_stream().wait_stream(stream)

    graph = torch.cuda.CUDAGraph()
    # Other threads, such as the one that copies the next batch, may go on using CUDA meanwhile.
    recording = torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local")
    # If a recording fails, torch can leave its stream selected; the outer context undoes that.
    with torch.cuda.stream(stream), recording:
        outputs = function()

    def replay() -> Result:
        graph.replay()
        return outputs

    return replay


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """Graphs reuse each other's memory only if they were recorded on the same stream."""
    # torch deals streams out of a small pool for each priority. Ours must not be the loader's.
    return torch.cuda.Stream(device, priority=-1)
