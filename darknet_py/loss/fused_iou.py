"""Compares every slot with every truth in one GPU kernel, which stores only each slot's best.

In torch's operations that comparison moves more bytes than all the rest of the deltas.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from darknet_py.loss import iou
from darknet_py.nn.device.checking import checked

_SLOTS_AT_A_TIME = tl.constexpr(256)


def _best_truths(boxes: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    (images, slots, _), count = boxes.shape, truths.shape[1]
    best = boxes.new_empty(images, slots)
    numbers = torch.empty_like(best, dtype=torch.int64)
    kernel = _find_best[triton.cdiv(slots, _SLOTS_AT_A_TIME.value), images]
    kernel(boxes.contiguous(), truths.contiguous(), best, numbers, slots, count)
    return best, numbers


best_truths = checked(_best_truths, iou.best_truths)


@triton.jit(do_not_specialize=["slots", "count"])
def _find_best(boxes, truths, overlaps, numbers, slots, count):
    image = tl.program_id(1).to(tl.int64)
    slot = tl.program_id(0) * _SLOTS_AT_A_TIME + tl.arange(0, _SLOTS_AT_A_TIME)
    place = image * slots + tl.minimum(slot, slots - 1)
    left, top, right, bottom, area = _edges_and_area(boxes + 4 * place)
    best = tl.zeros((_SLOTS_AT_A_TIME,), tl.float32)
    best_number = tl.zeros((_SLOTS_AT_A_TIME,), tl.int32)
    for number in range(count):
        x1, y1, x2, y2, truth_area = _edges_and_area(truths + 4 * (image * count + number))
        width = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1), 0.0)
        height = tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1), 0.0)
        overlap = width * height / (area + truth_area - width * height)
        # The first of equals wins, and an overlap that is not a number never does.
        best_number = tl.where(overlap > best, number, best_number)
        best = tl.where(overlap > best, overlap, best)
    tl.store(overlaps + place, best, slot < slots)
    tl.store(numbers + place, best_number, slot < slots)


@triton.jit
def _edges_and_area(box):
    x, y, w, h = tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
    return x - w / 2, y - h / 2, x + w / 2, y + h / 2, w * h
