"""Images to scored boxes: resize, network, decode, NMS."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from darknet_py.cfg.plan import Plan
from darknet_py.cfg.yolo import FIRST_CLASS, OBJECTNESS
from darknet_py.detections import ScoredBoxes
from darknet_py.files import StrPath
from darknet_py.media.images import Pixels, image_size
from darknet_py.media.resize import network_input, undo_letterbox
from darknet_py.nms import suppress
from darknet_py.nn.compute import Compute
from darknet_py.nn.network import Network
from darknet_py.nn.yolo import size_of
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
        size, last_head = (self.plan.net.width, self.plan.net.height), self.plan.heads[-1]
        inputs = np.stack([network_input(image, size, self.letter_box) for image in images])
        results = []
        candidates = self._candidates(torch.from_numpy(inputs).permute(0, 3, 1, 2), thresh)
        for image, (boxes, scores) in zip(images, candidates, strict=True):
            if self.letter_box:
                boxes = undo_letterbox(boxes, image_size(image), size)
            found = ScoredBoxes(boxes, scores)
            results.append(suppress(found, nms_thresh, last_head.nms_kind, last_head.beta_nms))
        return results

    @torch.inference_mode()
    def _candidates(self, inputs: Tensor, thresh: float) -> list[ScoredBoxes]:
        inputs = inputs.to(self.compute.device)
        with self.compute.tuned(repeated=False):
            with self.compute.autocast():
                raw_heads = self.network(inputs)
            # A barely trained network can overflow fp16, because its variances start at 0.
            is_half = self.compute.dtype == torch.float16
            if is_half and not all(raw.isfinite().all() for raw in raw_heads):
                raw_heads = self.network(inputs)
        return decode(self.network, raw_heads, size_of(inputs), thresh)


def decode(
    network: Network, raw_heads: Sequence[Tensor], size: tuple[int, int], thresh: float
) -> list[ScoredBoxes]:
    """For each image, the boxes with a score above `thresh`, in Darknet's order."""
    all_boxes, all_outputs = [], []
    for head, raw in zip(network.heads, raw_heads, strict=True):
        all_outputs.append(head.activate(head.to_slots(raw.float())))
        all_boxes.append(head.boxes(all_outputs[-1], size_of(raw), size))

    results = []
    for boxes, outputs in zip(torch.cat(all_boxes, 1), torch.cat(all_outputs, 1), strict=True):
        likely = (outputs[:, OBJECTNESS] > thresh) & (boxes.abs().amax(-1) < _LARGEST_BOX)
        boxes, outputs = boxes[likely], outputs[likely]
        scores = outputs[:, OBJECTNESS, None] * outputs[:, FIRST_CLASS:]
        results.append(ScoredBoxes(boxes.cpu().numpy(), (scores * (scores > thresh)).cpu().numpy()))
    return results
