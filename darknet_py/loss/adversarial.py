"""Self-adversarial training: changes images so that the network sees less in them."""

from typing import Any

import torch
from torch import Tensor

from darknet_py.cfg.layers import GaussianYolo, Yolo
from darknet_py.loss.iou import area
from darknet_py.media.images import Size
from darknet_py.nn.device.compute import Compute
from darknet_py.nn.layers.heads import HeadModule
from darknet_py.nn.module import DEFAULT_CONTEXT, PassContext, size_of
from darknet_py.nn.network import Network

_FOUND = 0.25  # the score from which a slot counts as having found an object


def attack(
    network: Network,
    images: Tensor,
    rate: float,
    compute: Compute,
    context: PassContext = DEFAULT_CONTEXT,
) -> Tensor:
    """(B, C, H, W) images in 0..1, moved by `rate` times the gradient that hides their objects."""
    images = images.detach().requires_grad_()
    # As in Darknet, dropout stays on while batch norm uses its running statistics.
    with network.using_running_statistics(), compute.autocast():
        raws = network.outputs_of(network.plan.raw_outputs, images, context=context)
    deltas = []
    for head, raw in zip(network.heads, raws, strict=True):
        layer, factor = head.layer, 1.0
        if isinstance(layer, Yolo):
            # Darknet never divides loss_scale out of this step. Only [yolo] multiplies by it.
            scale = 1 if isinstance(layer, GaussianYolo) else network.plan.net.loss_scale
            factor = layer.delta_normalizer * scale
        deltas.append(factor * adversarial_delta(head, raw, size_of(images)))
    [direction] = torch.autograd.grad(raws, images, deltas)
    return (images.detach() + rate * direction.nan_to_num(0, 0, 0)).clamp(0, 1)


@torch.no_grad()
def adversarial_delta(head: HeadModule[Any], raw: Tensor, size: Size) -> Tensor:
    """The delta of `raw` that asks a head to see nothing.

    Every slot loses objectness, in proportion to its box's side. A slot that has found an object
    is also pushed away from that box and class.
    """
    layer, outputs = head.layer, head.activate(head.to_slots(raw.float()))
    side = area(head.boxes(outputs, size_of(raw), size)[..., 2:]).sqrt()[..., None]
    box, objectness, classes = outputs.tensor_split(
        [layer.box_channels, layer.box_channels + 1], -1
    )
    is_found = classes * objectness > _FOUND
    has_found = is_found.any(-1, keepdim=True)
    normalizer = layer.obj_normalizer if isinstance(layer, Yolo) else 1
    parts = -box * has_found, -normalizer * objectness, (1.0 * ~is_found - classes) * has_found
    return head.from_slots(side * torch.cat(parts, -1), raw)
