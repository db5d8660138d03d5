"""The GPU kernels of fused batch norm. `cuda.py` launches them.

They see a mini-batch as a matrix of `rows` by `width`, in which each row holds the channels of one
or more pixels. A program takes a strip of COLUMNS columns and STRIP rows, a few rows at a time. The
grid's second axis is the mini-batch.

They are written by hand because torch's compiler stores an fp32 copy of the gradient and loads 16
bits at a time, unless it compiles again for every width.
"""

import triton
import triton.language as tl

from darknet_py.cfg.layers.weighted import BATCH_NORM_EPSILON
from darknet_py.nn.norms.batch import MOMENTUM

COLUMNS = tl.constexpr(64)  # 128 bytes in 16 bits, which is a line of the GPU's cache
STRIP = tl.constexpr(256)
_ROWS_AT_A_TIME = tl.constexpr(32)
_EPSILON = tl.constexpr(BATCH_NORM_EPSILON)
_MOMENTUM = tl.constexpr(MOMENTUM)

# Triton would compile again whenever one of these became, or ceased to be, 1 or a multiple of 16.
# Widths come as counts of vectors instead, which tells it that VECTOR values can be loaded at once.
_SIZES = ["rows", "vectors", "channels"]


@triton.jit(do_not_specialize=_SIZES)
def sum_moments(x, sums, rows, vectors, channels, VECTOR: tl.constexpr):
    """Each strip's sums of the values and of their squares, measured from the first pixel's."""
    width = vectors * VECTOR
    column = _columns(width)
    origin = tl.load(x + _first_row(rows) * width + column % channels).to(tl.float32)
    total = tl.zeros((_ROWS_AT_A_TIME, COLUMNS), tl.float32)
    squares = tl.zeros((_ROWS_AT_A_TIME, COLUMNS), tl.float32)
    for start in range(0, _strip_length(rows, width), _ROWS_AT_A_TIME):
        row, inside = _rows(start, rows, column, width)
        offset = tl.load(x + row * width + column, inside).to(tl.float32) - origin
        offset = tl.where(inside, offset, 0.0)
        total += offset
        squares += offset * offset
    _store_sums(sums, total, squares, column, width)


@triton.jit(do_not_specialize=["values", "channels", "mini_batches"])
def track_statistics(x, sums, running_mean, running_variance, values, channels, mini_batches):
    """Turns the (2, G, C) `sums` into the mean and 1 / deviation, and moves the running ones."""
    channel = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    inside = channel < channels
    average = tl.load(running_mean + channel, inside)
    spread = tl.load(running_variance + channel, inside)
    for turn in range(mini_batches):
        first = sums + turn * channels + channel
        second = first + mini_batches * channels
        origin = tl.load(x + values.to(tl.int64) * turn * channels + channel, inside)
        offset = tl.load(first, inside) / values
        mean = origin.to(tl.float32) + offset
        variance = tl.load(second, inside) / values - offset * offset
        variance = tl.where(variance < 0, 0.0, variance)
        tl.store(first, mean, inside)
        tl.store(second, 1 / tl.sqrt(variance + _EPSILON), inside)
        average += _MOMENTUM * (mean - average)
        spread += _MOMENTUM * (variance * values / (values - 1) - spread)
    tl.store(running_mean + channel, average, inside)
    tl.store(running_variance + channel, spread, inside)


@triton.jit(do_not_specialize=_SIZES)
def normalise(
    x, y, statistics, scales, biases, rows, vectors, channels,
    VECTOR: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    width = vectors * VECTOR
    column = _columns(width)
    mean, inverse_std = _load_pair(statistics, column, channels)
    scale, bias = tl.load(scales + column % channels), tl.load(biases + column % channels)
    for start in range(0, _strip_length(rows, width), _ROWS_AT_A_TIME):
        row, inside = _rows(start, rows, column, width)
        normalised = (tl.load(x + row * width + column, inside).to(tl.float32) - mean) * inverse_std
        value, _ = _activate(normalised * scale + bias, ACTIVATION)
        tl.store(y + row * width + column, value, inside)


@triton.jit(do_not_specialize=[*_SIZES, "d_y_vectors"])
def sum_gradients(
    d_y, x, sums, statistics, scales, biases, d_y_vectors, rows, vectors, channels,
    VECTOR: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    """Each strip's gradients of the bias and of the scale."""
    width = vectors * VECTOR
    column = _columns(width)
    mean, inverse_std = _load_pair(statistics, column, channels)
    scale, bias = tl.load(scales + column % channels), tl.load(biases + column % channels)
    d_bias = tl.zeros((_ROWS_AT_A_TIME, COLUMNS), tl.float32)
    d_scale = tl.zeros((_ROWS_AT_A_TIME, COLUMNS), tl.float32)
    for start in range(0, _strip_length(rows, width), _ROWS_AT_A_TIME):
        row, inside = _rows(start, rows, column, width)
        xs, d_ys = x + row * width + column, d_y + row * (d_y_vectors * VECTOR) + column
        normalised, d_z = _load_tile(xs, d_ys, inside, mean, inverse_std, scale, bias, ACTIVATION)
        d_bias += d_z
        d_scale += d_z * normalised
    _store_sums(sums, d_bias, d_scale, column, width)


@triton.jit(do_not_specialize=[*_SIZES, "d_y_vectors"])
def input_gradient(
    d_y, x, d_x, statistics, scales, biases, d_affine, share, d_y_vectors, rows, vectors, channels,
    VECTOR: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    """`share` is 1 / the number of values that a mini-batch has in each channel."""
    width = vectors * VECTOR
    column = _columns(width)
    mean, inverse_std = _load_pair(statistics, column, channels)
    scale, bias = tl.load(scales + column % channels), tl.load(biases + column % channels)
    d_bias, d_scale = _load_pair(d_affine, column, channels)
    for start in range(0, _strip_length(rows, width), _ROWS_AT_A_TIME):
        row, inside = _rows(start, rows, column, width)
        xs, d_ys = x + row * width + column, d_y + row * (d_y_vectors * VECTOR) + column
        normalised, d_z = _load_tile(xs, d_ys, inside, mean, inverse_std, scale, bias, ACTIVATION)
        centred = d_z - d_bias * share - normalised * (d_scale * share)
        tl.store(d_x + row * width + column, centred * (scale * inverse_std), inside)


@triton.jit
def _load_tile(xs, d_ys, inside, mean, inverse_std, scale, bias, ACTIVATION: tl.constexpr):
    """From a tile of addresses: the normalised values, and the gradient before the activation.

    Cells that do not exist are read as 0, so that they add nothing to a sum.
    """
    normalised = (tl.load(xs, inside, 0.0).to(tl.float32) - mean) * inverse_std
    _, slope = _activate(normalised * scale + bias, ACTIVATION)
    return normalised, tl.load(d_ys, inside, 0.0).to(tl.float32) * slope


@triton.jit
def _activate(z, ACTIVATION: tl.constexpr):
    """The value and the slope, as in `source.py`. The compiler drops whichever is not used."""
    if ACTIVATION == "mish":
        low = tl.minimum(z, 20.0)
        e = tl.exp(low)
        n = e * (e + 2)
        inverse = 1 / (n + 2)
        gate = n * inverse
        slope = gate + 4 * low * (e * inverse) * ((e + 1) * inverse)
    elif ACTIVATION == "swish":
        gate = 1 / (1 + tl.exp(-z))
        slope = gate * (1 + z * (1 - gate))
    elif ACTIVATION == "leaky":
        gate = tl.where(z > 0, 1.0, 0.1)
        slope = gate
    elif ACTIVATION == "relu":
        gate = tl.where(z > 0, 1.0, 0.0)
        slope = gate
    else:
        gate = tl.full(z.shape, 1.0, tl.float32)
        slope = gate
    return z * gate, slope


@triton.jit
def _columns(width):
    """(1, COLUMNS): the numbers of this program's columns. Neighbours share their rows."""
    return (tl.program_id(0) % tl.cdiv(width, COLUMNS) * COLUMNS + tl.arange(0, COLUMNS))[None, :]


@triton.jit
def _strip(width):
    return tl.program_id(0) // tl.cdiv(width, COLUMNS)


@triton.jit
def _strip_length(rows, width):
    return tl.minimum(STRIP, rows - _strip(width) * STRIP)


@triton.jit
def _first_row(rows):
    """Of this program's mini-batch. In 64 bits, as a pass may hold over 2**31 values."""
    return tl.program_id(1).to(tl.int64) * rows


@triton.jit
def _rows(start, rows, column, width):
    """The numbers of the strip's next rows in the whole pass, and which of their cells exist."""
    row = (_strip(width) * STRIP + start + tl.arange(0, _ROWS_AT_A_TIME))[:, None]
    return _first_row(rows) + row, (row < rows) & (column < width)


@triton.jit
def _load_pair(pair, column, channels):
    """From a (2, G, C) tensor, the two numbers of each column in this program's mini-batch."""
    first = pair + tl.program_id(1) * channels + column % channels
    return tl.load(first), tl.load(first + tl.num_programs(1) * channels)


@triton.jit
def _store_sums(sums, first, second, column, width):
    """Sums two tiles' rows into this program's part of a (2, G, strips, width) tensor."""
    strips = tl.num_programs(0) // tl.cdiv(width, COLUMNS)
    own = sums + (tl.program_id(1) * strips + _strip(width)) * width + column
    tl.store(own, tl.sum(first, 0)[None, :], column < width)
    tl.store(own + tl.num_programs(1) * strips * width, tl.sum(second, 0)[None, :], column < width)
