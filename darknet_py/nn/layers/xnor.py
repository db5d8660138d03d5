"""[convolutional] with `xnor=1`."""

from torch import Tensor
from torch.nn import functional as F

from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.module import PassContext


class XnorConvolution(Convolution):
    """A convolution of signs. The kernel keeps the floats of the weights file."""

    def _convolved(self, x: Tensor, context: PassContext) -> Tensor:
        conv = self.conv
        # Darknet pads before it takes the signs, so the border counts as -1.
        signs = _signs(F.pad(x, (self.layer.margin,) * 4)).to(conv.weight.dtype)
        # The sums are whole numbers, so they do not depend on the order of addition.
        sums = F.conv2d(signs, _signs(conv.weight), None, conv.stride)
        x = sums * conv.weight.abs().mean((1, 2, 3))[:, None, None]
        return x if conv.bias is None else x + conv.bias[:, None, None]


def _signs(x: Tensor) -> Tensor:
    """1 above 0, and -1 elsewhere."""
    return (x > 0).to(x.dtype) * 2 - 1
