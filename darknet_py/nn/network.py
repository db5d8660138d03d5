"""A cfg as a torch module. Module i is layer i."""

import hashlib
import math
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn

from darknet_py.cfg import layers
from darknet_py.cfg.layer import IMAGE, Layer
from darknet_py.cfg.layers.cbam import Cbam
from darknet_py.cfg.layers.frn import Frn
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.files.io import StrPath
from darknet_py.nn.device.compute import copy_to_host, memory_format_on
from darknet_py.nn.layers import hierarchical, joins, pointwise, resampling, weighted
from darknet_py.nn.layers.cbam import BlockAttention
from darknet_py.nn.layers.crop import Crop
from darknet_py.nn.layers.dropout import Dropout
from darknet_py.nn.layers.heads import GaussianHead, HeadModule, RegionHead, YoloHead
from darknet_py.nn.layers.recurrent import Recurrent
from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.layers.xnor import XnorConvolution
from darknet_py.nn.layers.yolov1 import DetectionHead
from darknet_py.nn.module import DEFAULT_CONTEXT, LayerModule, PassContext, size_of
from darknet_py.nn.norms.batch import BatchNorm
from darknet_py.nn.norms.frn import FilterResponseNorm
from darknet_py.weights.format import (
    CURRENT_VERSION,
    Weights,
    encode_weights,
    read_weights,
    write_weights,
)
from darknet_py.weights.transfer import with_kept_boxes

_MODULES: dict[type[Layer], type[LayerModule[Any]]] = {
    layers.Convolutional: Convolution,
    layers.Connected: weighted.Connected,
    layers.Local: weighted.Local,
    layers.Batchnorm: weighted.Batchnorm,
    Frn: FilterResponseNorm,
    Cbam: BlockAttention,
    layers.Implicit: weighted.Implicit,
    layers.Maxpool: resampling.Maxpool,
    layers.LocalAvgpool: resampling.LocalAvgpool,
    layers.Avgpool: resampling.Avgpool,
    layers.Upsample: resampling.Upsample,
    layers.Reorg: resampling.Reorg,
    layers.Reorg3d: resampling.Reorg,
    layers.Crop: Crop,
    layers.Route: joins.Route,
    layers.Shortcut: joins.Shortcut,
    layers.Sam: joins.Product,
    layers.ScaleChannels: joins.Product,
    layers.Dropout: Dropout,
    layers.Activate: pointwise.Activate,
    layers.Empty: pointwise.Identity,
    layers.Normalization: pointwise.Normalization,
    layers.Softmax: pointwise.Softmax,
    layers.Cost: pointwise.Identity,
    layers.Yolo: YoloHead,
    layers.GaussianYolo: GaussianHead,
    layers.Region: RegionHead,
    layers.Detection: DetectionHead,
    layers.TreeRegion: hierarchical.TreeRegionHead,
    layers.TreeSoftmax: hierarchical.TreeSoftmax,
    layers.XnorConvolutional: XnorConvolution,
    layers.Contrastive: pointwise.Identity,
    layers.Crnn: Recurrent,
    layers.ConvLstm: Recurrent,
}


def module_for(layer: Layer) -> LayerModule[Any]:
    return _MODULES[type(layer)](layer)


class Network(nn.Module):
    """A cfg's network. It takes (B, C, H, W) RGB images in 0..1, of any size that fits it."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.seen = 0  # images trained on, as the weights file records it
        self.file_version = CURRENT_VERSION
        self.layers = nn.ModuleList(map(module_for, plan.layers))
        for module in self.layers:
            if isinstance(module, Convolution) and module.layer.share_index is not None:
                module.share(cast(Convolution, self.layers[module.layer.share_index]))
        self._last_reader = {i: layer.index for layer in plan.layers for i in layer.sources}
        self._use_channels_last()
        self.begin_iteration(plan.net.max_batches)
        for head in plan.heads:
            if isinstance(head, layers.Yolo) and head.bias_prior:
                self._expect_few_objects(head)

    @classmethod
    def from_cfg(cls, cfg: StrPath, weights: StrPath | None = None) -> "Network":
        """With weights for every layer it starts in eval mode; otherwise in training mode."""
        network = cls(load_plan(cfg))
        if weights is not None:
            loaded = read_weights(weights, network.plan)
            if loaded.trained_classes and not network.plan.net.keep_boxes:
                loaded.require(network.plan)
            loaded.require_anchors(network.plan)
            network.load_weights(with_kept_boxes(loaded, network.plan))
            network.train(bool(loaded.missing))
        return network

    @classmethod
    def from_weights(cls, plan: Plan, weights: Weights) -> "Network":
        """In eval mode. It leaves the calling program's random numbers alone."""
        drawing = nullcontext() if weights.missing else weighted.without_initial_values()
        with torch.random.fork_rng(devices=[]), drawing:
            network = cls(plan)
        network.load_weights(weights)
        return network.eval()

    @property
    def layer_modules(self) -> list[LayerModule[Any]]:
        return cast(list[LayerModule[Any]], list(self.layers))

    @property
    def heads(self) -> list[HeadModule[Any]]:
        return [module for module in self.layers if isinstance(module, HeadModule)]

    def begin_iteration(self, iteration: int, mini_batches: int | None = None) -> None:
        """Tell DropBlock how far training is, and CmBN that its statistics start afresh."""
        net = self.plan.net
        progress = iteration / net.max_batches if net.max_batches else 1
        for module in self.layer_modules:
            module.begin_iteration(progress, mini_batches or net.subdivisions)

    def train_unfrozen(self) -> None:
        """Enter training mode, except for batch norm in layers that `stopbackward=1` freezes."""
        for module in self.train().layers[: self.plan.frozen_count].modules():
            if isinstance(module, BatchNorm):
                module.eval()

    @contextmanager
    def using_running_statistics(self) -> Iterator[None]:
        """Puts batch norm, and nothing else, in eval mode for a while."""
        norms = [x for x in self.modules() if isinstance(x, BatchNorm) and x.training]
        try:
            for norm in norms:
                norm.eval()
            yield
        finally:
            for norm in norms:
                norm.train()

    def forward(self, images: Tensor, state: dict[int, Tensor] | None = None) -> list[Tensor]:
        """The input of each head, or the last layer's output if there is none.

        For recurrent layers to follow a video, pass one `state`, at first empty, with every frame.
        """
        context = DEFAULT_CONTEXT if state is None else PassContext(state=state)
        try:
            return self.outputs_of(self.plan.raw_outputs, images, context=context)
        except RuntimeError:
            if images.ndim == 4:
                self.plan.at_size(*size_of(images))  # explains a size that does not fit
            raise

    def layer_outputs(self, images: Tensor) -> list[Tensor]:
        """One tensor per cfg layer. A head's is activated, as in Darknet."""
        return self.outputs_of(range(len(self.layers)), images)

    def outputs_of(
        self,
        wanted: Sequence[int],
        images: Tensor,
        without_gradient: Container[int] = (),
        context: PassContext = DEFAULT_CONTEXT,
    ) -> list[Tensor]:
        """The outputs of the `wanted` layers. Any other is freed after its last reader.

        No gradient reaches, or passes through, the layers numbered in `without_gradient`.
        """
        outputs = {IMAGE: images.contiguous(memory_format=memory_format_on(images.device))}
        kept = set(wanted)
        for index, module in enumerate(self.layer_modules[: max(kept) + 1]):
            inputs = [outputs[source] for source in module.layer.sources]
            if index in without_gradient:
                inputs = [x.detach() for x in inputs]
            if index in kept or index in self._last_reader or not isinstance(module, HeadModule):
                extra = {"context": context} if module.takes_context else {}
                with torch.no_grad() if index in without_gradient else nullcontext():
                    outputs[index] = module(*inputs, **extra)
            if isinstance(module, Dropout):
                # Darknet drops in place, so a route to the layer before sees the dropped values.
                outputs[index - 1] = outputs[index]
            for source in module.layer.sources:
                if self._last_reader[source] == index and source not in kept:
                    outputs.pop(source, None)
        return [outputs[index] for index in wanted]

    @torch.no_grad()
    def load_weights(self, weights: Weights) -> None:
        for index, arrays in weights.layers.items():
            tensors = self.layer_modules[index].stored_tensors()
            for name, array in arrays.items():
                tensors[name].copy_(torch.from_numpy(array))
        self.seen, self.file_version = weights.seen, weights.version

    def as_weights(self) -> Weights:
        """A copy of the weights, in the host's memory."""
        tensors = {
            (index, name): tensor.float()
            for index, module in enumerate(self.layer_modules)
            for name, tensor in module.stored_tensors().items()
        }
        arrays: dict[int, Any] = {index: {} for index in range(len(self.layers))}
        for (index, name), array in copy_to_host(tensors).items():
            arrays[index][name] = array
        return Weights(self.plan.path, self.seen, arrays, (), None, self.file_version)

    def save_weights(self, path: StrPath) -> None:
        """Write Darknet's format. An existing file is replaced only once the new one is whole."""
        arrays = zip(self.plan.layers, self.as_weights().layers.values(), strict=True)
        write_weights(path, arrays, self.seen, self.file_version)

    def sha256(self) -> str:
        """Of the file that `save_weights` would write."""
        arrays, digest = self.as_weights().layers.values(), hashlib.sha256()
        for piece in encode_weights(
            zip(self.plan.layers, arrays, strict=True), self.seen, self.file_version
        ):
            digest.update(piece)
        return digest.hexdigest()

    def fold_batch_norm(self) -> "Network":
        """Merge batch norm into the convolutions. The result can be neither trained nor saved."""
        for module in list(self.eval().requires_grad_(False).modules()):
            if isinstance(module, Convolution):
                module.fold_batch_norm()
        self._use_channels_last()
        return self

    @torch.no_grad()
    def _expect_few_objects(self, head: layers.Head) -> None:
        """`bias_prior`: the head first expects 8 objects in 640x640 pixels, of any class."""
        bias = self.layer_modules[head.index - 1].stored_tensors().get("bias")
        if bias is not None:
            stride = self.plan.net.width / head.previous.width
            slots = bias.view(-1, head.channels_per_anchor)
            slots[:, head.box_channels] = math.log(8 * (stride / 640) ** 2)
            slots[:, head.box_channels + 1 :] = math.log(0.6 / (head.classes - 0.99))

    def _use_channels_last(self) -> None:
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
