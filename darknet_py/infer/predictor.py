"""Images to scored boxes: resize, network, decode, NMS."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from darknet_py.boxes import Floats
from darknet_py.cfg.layers.heads import OBJECTNESS, Region
from darknet_py.cfg.plan import Plan
from darknet_py.detections import ScoredBoxes
from darknet_py.files import StrPath
from darknet_py.media.images import Pixels, image_size
from darknet_py.media.resize import network_input, undo_letterbox
from darknet_py.nms import suppress
from darknet_py.nn.compute import Compute
from darknet_py.nn.module import size_of
from darknet_py.nn.network import Network
from darknet_py.weights import read_weights

NMS_THRESH = 0.45
_LARGEST_BOX = 1e9  # in image sides. A barely trained head can overflow, and JSON has no infinity


class Predictor:
    def __init__(self, network: Network, compute: Compute, letter_box: bool = False) -> None:
        """Takes `network` over and folds its batch norm. The cfg can turn `letter_box` on too."""
        self.plan = network.plan
        self.compute = compute
        self.letter_box = letter_box or self.plan.net.letter_box
        self.network = network.fold_batch_norm().to(compute.device)

    @classmethod
    def load(
        cls, plan: Plan, weights: StrPath, compute: Compute, letter_box: bool = False
    ) -> "Predictor":
        plan.require_detector()
        loaded = read_weights(weights, plan)
        loaded.require(plan)
        network = Network(plan)
        network.load_weights(loaded)
        return cls(network, compute, letter_box)

    @property
    def batch_size(self) -> int:
        """How many images to pass at once. A CPU is fastest while one image stays in its cache."""
        return 1 if self.compute.device.type == "cpu" else 8

    def __call__(
        self, images: Sequence[Pixels], thresh: float, nms_thresh: float = NMS_THRESH
    ) -> list[ScoredBoxes]:
        """What `detector test` finds in each image."""
        exponent = self.plan.heads[-1].nms_exponent
        return [
            suppress(ScoredBoxes.from_rows(rows, thresh), nms_thresh, exponent)
            for rows in self.candidates(images, thresh)
        ]

    def candidates(self, images: Sequence[Pixels], thresh: float) -> list[Floats]:
        """For each image, the `rows` that may score above `thresh`, relative to that image."""
        size = self.plan.net.width, self.plan.net.height
        inputs = np.stack([network_input(image, size, self.letter_box) for image in images])
        # Without a softmax, [region]'s class values can exceed 1 and lift a faint box.
        if any(isinstance(head, Region) and not head.softmax for head in self.plan.heads):
            thresh = 0
        results = []
        for image, rows in zip(images, self._rows(inputs.transpose(0, 3, 1, 2)), strict=True):
            likely = (rows[:, OBJECTNESS] > thresh) & (rows[:, :4].abs().amax(-1) < _LARGEST_BOX)
            results.append(rows[likely].cpu().numpy())
            if self.letter_box:
                results[-1][:, :4] = undo_letterbox(results[-1][:, :4], image_size(image), size)
        return results

    def rows(self, inputs: Floats) -> Floats:
        """(B, C, H, W) network inputs of any size that fits, to (B, slots, 5 + classes).

        A row is a box in fractions of the input, its objectness, and what that is multiplied by
        for each class's score. Rows run by head, cell and anchor.
        """
        return self._rows(inputs).cpu().numpy()

    @torch.inference_mode()
    def _rows(self, inputs: Floats) -> Tensor:
        images = torch.from_numpy(inputs).to(self.compute.device)
        raw_heads = infer(self.network, images, self.compute)
        heads = zip(self.network.heads, raw_heads, strict=True)
        return torch.cat([head.rows(raw, size_of(images)) for head, raw in heads], 1)


@torch.inference_mode()
def infer(network: Network, images: Tensor, compute: Compute) -> list[Tensor]:
    with compute.tuned(repeated=False):
        with compute.autocast():
            outputs = network(images)
        # A barely trained network can overflow fp16, because its variances start at 0.
        if compute.dtype == torch.float16 and not all(x.isfinite().all() for x in outputs):
            outputs = network(images)
    return outputs
