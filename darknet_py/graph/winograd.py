"""3x3 convolutions by Winograd's method (Lavin and Gray, arXiv 1509.09308), as ordinary nodes.

The output is cut into squares of 4x4 cells, each of which needs 6x6 input cells. After a fixed
change of basis, a square takes 36 products for each pair of channels in place of 144. The result
differs by rounding only. OpenVINO has no such routine for AVX2, where arithmetic is the limit.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layer import Layer, Shape
from darknet_py.cfg.layers import Convolutional, XnorConvolutional
from darknet_py.cfg.plan import Plan
from darknet_py.graph.builder import Value

# For each side of a square, the finite points at which its polynomials are evaluated.
_POINTS = {4: (0, 1, -1, 2, -0.5), 2: (0, 1, -1)}
# With fewer channels the changes of basis cost what the products save.
_LEAST_CHANNELS = 64
# With fewer squares the time goes to loading the kernels, which are larger in the new basis.
_LEAST_SQUARES = 25
# Larger kernels also take longer to prepare, which even a run on one image has to wait for.
_MOST_ADDED_BYTES = 64 * 2**20


def plan_winograd(plan: Plan) -> Mapping[int, int]:
    """The numbers of the layers that gain by it, each with the side of its squares."""
    if any(isinstance(layer, XnorConvolutional) for layer in plan.layers):
        return {}  # its larger rounding errors would flip signs
    sides, added = {}, 0
    # A larger map saves more time for each byte that it adds.
    for layer in sorted(plan.layers, key=lambda x: -x.previous.height * x.previous.width):
        if side := _square_side(layer):
            pairs = layer.previous.channels * plan.shapes[layer.index].channels
            added += 4 * pairs * ((side + 2) ** 2 - 9)
            if added > _MOST_ADDED_BYTES:
                break
            sides[layer.index] = side
    return sides


def _square_side(layer: Layer) -> int | None:
    if not isinstance(layer, Convolutional):
        return None
    channels, height, width = layer.previous
    window = layer.size, layer.window_stride, layer.margin, layer.spacing, layer.groups
    if window != (3, (1, 1), 1, 1, 1) or min(channels, layer.filters) < _LEAST_CHANNELS:
        return None
    return next((x for x in _POINTS if (height // x) * (width // x) >= _LEAST_SQUARES), None)


def winograd_convolution(x: Value, kernel: Floats, bias: Floats, shape: Shape, side: int) -> Value:
    """Convolves one (1, C, H, W) image of `shape` with a (K, C, 3, 3) kernel, keeping its size."""
    graph, (channels, height, width), filters = x.graph, shape, len(kernel)
    of_inputs, of_kernels, to_outputs = (graph.constant(m, np.float32) for m in _bases(side))
    windows, places = _squares(height, width, side)
    squares, terms = windows.shape

    cells = x.transpose(0, 2, 3, 1).reshape(height * width, channels)
    cells = cells.concat(graph.constant(np.zeros((1, channels)), np.float32), axis=0)
    inputs = of_inputs.op("MatMul", cells.op("Gather", graph.constant(windows, np.int64), axis=0))
    # The runtime works these out once, as it compiles, so the serialised model does not grow.
    kernels = of_kernels.op("MatMul", kernel.reshape(-1, 9).T).reshape(-1, channels, 1, 1)
    # Each term is a 1x1 convolution over the squares, with kernels of its own.
    row = inputs.reshape(1, 1, squares, terms * channels).transpose(0, 3, 1, 2)
    products = row.op("Conv", kernels, group=terms).transpose(0, 2, 3, 1)
    outputs = to_outputs.op("MatMul", products.reshape(squares, terms, filters))
    cells = outputs.reshape(-1, filters).op("Gather", graph.constant(places, np.int64), axis=0)
    image = cells.reshape(1, height, width, filters).transpose(0, 3, 1, 2)
    # After a plain addition, OpenVINO would move the channels first, and back for the next layer.
    return image.op("Conv", np.ones((filters, 1, 1, 1)), bias, group=filters)


def _bases(side: int) -> list[NDArray[np.float64]]:
    """The paper's B', G and A', for flattened squares: of the input, the kernel and the output."""

    def evaluation(coefficients: int) -> NDArray[np.float64]:
        """A polynomial's coefficients to its values at the points, and last at infinity."""
        powers = np.vander(np.array(_POINTS[side], float), coefficients, increasing=True)
        return np.vstack([powers, np.eye(coefficients)[-1]])

    along_one_axis = np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side).T
    return [np.kron(matrix, matrix) for matrix in along_one_axis]


def _squares(height: int, width: int, side: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """How to cut a map up, and how to join it again.

    First the (squares, (side + 2)²) numbers of each square's input cells, with height * width for
    those outside the map. Then for each of the map's cells its number among all squares' outputs.
    """
    down, across = -(-height // side), -(-width // side)
    numbers = np.full((down * side + 2, across * side + 2), height * width)
    numbers[1 : height + 1, 1 : width + 1] = np.arange(height * width).reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, (side + 2,) * 2)[::side, ::side]
    places = np.arange(down * across * side**2).reshape(down, across, side, side)
    places = places.transpose(0, 2, 1, 3).reshape(down * side, -1)[:height, :width]
    return windows.reshape(down * across, -1), places.ravel()
