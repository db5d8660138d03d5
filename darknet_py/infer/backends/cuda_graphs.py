"""Decides which of a network's forward passes are replayed as CUDA graphs."""

from collections.abc import Callable, Container

import torch
from torch import Tensor

from darknet_py.nn.device.checking import compare, warn_of_dropping
from darknet_py.nn.device.cuda_graphs import CudaGraphs

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]  # the outputs, and whether they are finite

_MOST_GRAPHS = 4


class GraphedForward:
    """Calls `forward`, through a CUDA graph for each input shape that keeps coming.

    A new graph is compared with the plain pass before it is trusted. After one cannot be recorded
    or disagrees, none is used. What a call returns is valid only until the next call.
    """

    def __init__(self, forward: Forward, batch_sizes: Container[int], dtype: torch.dtype) -> None:
        """Only the usual `batch_sizes` get graphs, so that a list's short last batch uses none."""
        self._forward, self._batch_sizes, self._dtype = forward, batch_sizes, dtype
        self._graphs: CudaGraphs[tuple[Tensor, Tensor]] = CudaGraphs()
        self._trusted: set[torch.Size] = set()
        self._last_shape = torch.Size()

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        shape = images.shape
        is_repeated, self._last_shape = shape == self._last_shape, shape
        if shape in self._trusted:
            return self._graphs.replay(shape, [images])
        outputs, is_finite = self._forward(images)
        if is_repeated and len(images) in self._batch_sizes and len(self._trusted) < _MOST_GRAPHS:
            try:
                self._check_graph(images, outputs)
            except Exception as error:  # such as no memory for the graph's own pool
                warn_of_dropping("inference", "CUDA graphs", error)
                self._graphs, self._trusted, self._batch_sizes = CudaGraphs(), set(), ()
        return outputs, is_finite

    def _check_graph(self, images: Tensor, expected: Tensor) -> None:
        if images.shape not in self._graphs:
            self._graphs.record(images.shape, self._forward, [images])
        got, _ = self._graphs.replay(images.shape, [images])
        if compare({"the outputs": got}, {"the outputs": expected}, self._dtype):
            self._trusted.add(images.shape)
