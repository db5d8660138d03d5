"""The two costly parts of the deltas as compiled kernels, shared by all heads and sizes.

Comparing every slot with every truth moves most of the deltas' bytes, and the box delta has the
most operations. Compiling a head's whole rule gains little more, and takes minutes for each head.
"""

from torch import Tensor

from darknet_py.cfg.layers.heads import IouKind
from darknet_py.loss import iou
from darknet_py.nn.device import compiler


def best_truths(boxes: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """As `iou.best_truths`, without ever storing the overlaps of all pairs."""
    return compiler.compiled(_best_truths, boxes.device)(boxes.mT.contiguous(), truths.contiguous())


def iou_delta(predicted: Tensor, truth: Tensor, kind: IouKind) -> Tensor:
    """As `iou.iou_delta`."""
    flat = (boxes.reshape(-1, 4).contiguous().detach() for boxes in (predicted, truth))
    return compiler.compiled(_iou_delta, predicted.device, kind)(*flat, kind).view(predicted.shape)


def _best_truths(coordinates: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """`coordinates` is (B, 4, S), so that the slots lie side by side for vector instructions."""
    count = truths.shape[0]
    # Naming the 4 tells the compiler that this axis never has another size.
    boxes, truths = coordinates.view(count, 1, 4, -1).mT, truths.view(count, -1, 1, 4)
    values, numbers = iou.overlap(boxes, truths).max(1)
    return values, numbers


def _iou_delta(predicted: Tensor, truth: Tensor, kind: IouKind) -> Tensor:
    count = predicted.shape[0]
    return iou.iou_delta(predicted.view(count, 4), truth.view(count, 4), kind)
