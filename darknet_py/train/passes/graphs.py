"""A training pass as CUDA graphs: one for each shape of pass, all sharing their memory."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from darknet_py.nn.device import cuda_graph


class PassGraphs:
    """Records passes, and replays them on new inputs. Only one runs at a time."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._input_memory: dict[tuple[int, torch.dtype], Tensor] = {}
        self._pool: Any = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._graphs

    def record(self, key: Hashable, run: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
        """Record `run` for inputs of these shapes. It really runs, so undo its effects afterwards.

        It is recorded on zeros, so that a graph which ignored its inputs would fail its check.
        """
        if self._pool is None and inputs[0].is_cuda:
            self._pool = torch.cuda.graph_pool_handle()
        static = [self._static_input(place, tensor) for place, tensor in enumerate(inputs)]
        self._graphs[key] = static, cuda_graph.capture(lambda: run(*static), self._pool)

    def replay(self, key: Hashable, inputs: Sequence[Tensor]) -> Tensor:
        static, replay = self._graphs[key]
        for target, source in zip(static, inputs, strict=True):
            target.copy_(source)
        return replay().clone()  # the next replay overwrites the original

    def _static_input(self, place: int, tensor: Tensor) -> Tensor:
        """A graph reads its inputs from fixed addresses. Smaller ones reuse the largest's."""
        key = place, tensor.dtype
        if key not in self._input_memory or len(self._input_memory[key]) < tensor.numel():
            self._input_memory[key] = tensor.new_empty(tensor.numel())
        return self._input_memory[key][: tensor.numel()].view(tensor.shape).zero_()
