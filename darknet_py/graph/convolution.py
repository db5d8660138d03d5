"""A convolution's node, whatever form its weights are stored in."""

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layers import Convolutional
from darknet_py.graph.builder import Value


def convolution(
    layer: Convolutional, x: Value, kernel: Value | Floats, bias: Value | Floats
) -> Value:
    return x.op(
        "Conv",
        kernel,
        bias,
        kernel_shape=(layer.size,) * 2,
        strides=layer.window_stride,
        pads=(layer.margin,) * 4,
        dilations=(layer.spacing,) * 2,
        group=layer.groups,
    )
