"""Makes up for a cut without training, since what a removed channel knew, others often know too.

One convolution after another, least squares finds the mix of the inputs that it still gets which
comes nearest to the inputs that it had. The mix is folded into its kernel.
"""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from darknet_py.cfg.layers import Convolutional
from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.network import Network
from darknet_py.pruning.cutting import Cut
from darknet_py.pruning.structure import mixing_convolutions
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model

_MOST_CELLS = 8192  # of a layer's input, in all images together
_RIDGE = 0.01  # of a channel's mean square. It holds the mix near the plain cut


@torch.no_grad()
def refitted(smaller: Model[Weights], whole: Network, cut: Cut, images: Tensor) -> Model[Weights]:
    """`smaller` is the `cut` of `whole`. `images` is (B, C, H, W), on that one's device."""
    places = cut.places()
    readers = [layer for layer in mixing_convolutions(whole.plan) if layer.index in places]
    had: dict[int, Tensor] = {}

    def remember(layer: Convolutional, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        had[layer.index] = _some_cells(inputs[0])

    def refit(layer: Convolutional, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        kernel = cast(Convolution, whole.layers[layer.index]).conv.weight.cpu()
        own = cut.kept[layer.index], cut.kept[layer.index - 1]
        filters, kept = map(torch.from_numpy, own)
        cells = had.pop(layer.index), _some_cells(inputs[0])
        columns = (x.chunk(layer.groups, -1) for x in (*cells, kept))
        groups = zip(kernel[filters].chunk(layer.groups), *columns, strict=True)
        kernels = [torch.einsum("kc,fchw->fkhw", _mix(*group), part) for part, *group in groups]
        cast(Convolution, module).conv.weight.copy_(torch.cat(kernels))

    hooks = [whole.layers[x.index].register_forward_pre_hook(partial(remember, x)) for x in readers]
    whole(images)
    for hook in hooks:
        hook.remove()
    network = Network.from_weights(smaller.plan, smaller.weights).to(images.device)
    for layer in readers:
        network.layers[places[layer.index]].register_forward_pre_hook(partial(refit, layer))
    network(images)  # each layer is refitted just before it runs, so later ones mend its errors
    return replace(smaller, weights=replace(smaller.weights, layers=network.as_weights().layers))


def _some_cells(x: Tensor) -> Tensor:
    """(cells, C) values from a (B, C, H, W) tensor, at places that depend only on B, H and W."""
    cells = x.permute(0, 2, 3, 1).flatten(0, 2)
    chosen = torch.randperm(len(cells), generator=torch.Generator().manual_seed(0))[:_MOST_CELLS]
    return cells[chosen.to(x.device)].cpu()


def _mix(had: Tensor, gets: Tensor, kept: Tensor) -> Tensor:
    """The (K, C) matrix that takes (cells, K) `gets` nearest to (cells, C) `had`.

    There is no constant term, since a bias cannot stand for a channel beside a padded edge.
    """
    plain = torch.eye(len(kept))[kept]
    gram, missing = (gets.T @ gets).double(), (gets.T @ (had - gets @ plain)).double()
    ridge = _RIDGE * gram.diagonal() + 1e-6 * gram.diagonal().mean() + 1e-12
    return plain + torch.linalg.solve(gram + ridge.diag(), missing).float()
