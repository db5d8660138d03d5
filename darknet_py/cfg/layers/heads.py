"""Detection heads: how their channels become boxes, and how they are trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from darknet_py.cfg.keys import Derived, key, our_key
from darknet_py.cfg.layer import Layer
from darknet_py.cfg.layers.weighted import Convolutional
from darknet_py.errors import DarknetError

IouKind = Literal["iou", "giou", "diou", "ciou"]
TrainRule = Literal["darknet", "yolov5", "aligned"]
NmsKind = Literal["default", "greedynms", "diounms", "cornersnms", "softnms"]

# A decoded row is x, y, w, h, objectness, then one value per class.
OBJECTNESS = 4
FIRST_CLASS = 5

# The keys that decide what a head's input means. The others steer training or NMS.
_DECODING_KEYS = (
    "classes", "num", "anchors", "mask", "coords", "softmax", "scale_x_y", "new_coords",
    "yolo_point", "tree",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Head(Layer):
    """The base of the sections that turn the previous layer's channels into boxes."""

    box_channels: ClassVar[int] = 4  # of each anchor, before its objectness and classes
    # Then the boxes found at a low threshold can be narrowed by score to those of a higher one.
    score_includes_objectness: ClassVar[bool] = True

    classes: int = key(20, "number of classes", 1)
    num: int = key(1, "number of anchors in all heads together", 1, 1000)
    anchors: tuple[float, ...] = key(
        Derived("0.5 each", lambda keys: (0.5,) * 2 * keys["num"]),
        "width, height of each anchor: in input pixels, but for [region] in cells",
        0,
    )
    max: int = key(200, "most boxes per training image; the last head decides", 1)
    jitter: float = key(0.2, "largest crop or pad of each edge; the last head decides", 0)
    resize: float = key(1.0, "largest zoom; the last head decides", 0.01)
    random: float = key(0.0, "largest factor on the input size (1 is 1.4); last head only", 0, 16)
    map: str = key("", "file whose line N is the class to train for label N")

    @classmethod
    def affects_weights(cls, name: str) -> bool:
        return name in _DECODING_KEYS

    @property
    def own_anchors(self) -> tuple[int, ...]:
        """The indices of the anchors for which this head predicts."""
        return tuple(range(self.num))

    @property
    def channels_per_anchor(self) -> int:
        return self.box_channels + 1 + self.classes

    @property
    def grid(self) -> tuple[int, int]:
        """How many columns and rows of cells it has."""
        return self.previous.width, self.previous.height

    @property
    def slot_count(self) -> int:
        """How many boxes it predicts."""
        return math.prod(self.grid) * len(self.own_anchors)

    @property
    def anchor_sizes(self) -> list[tuple[float, float]]:
        """(width, height) of the `num` anchors. Darknet ignores any after those."""
        return list(zip(self.anchors[::2], self.anchors[1::2], strict=False))[: self.num]

    @property
    def nms_exponent(self) -> float | None:
        """The exponent of DIoU-NMS's distance term, or None for plain NMS."""
        return None

    @property
    def soft_sigma(self) -> float | None:
        """The sigma of soft-NMS, or None if the head does not ask for it."""
        return None

    def least_objectness(self, thresh: float) -> float:
        """The objectness that a slot must pass for any of its scores to pass `thresh`."""
        return thresh

    def check(self, earlier: Sequence[Layer]) -> None:
        first = next((layer for layer in earlier if isinstance(layer, Head)), self)
        title = f"[{self.section.name}]"
        if first.classes != self.classes:
            raise DarknetError(
                f"classes={self.classes}, but {first.place_of('classes')} has "
                f"classes={first.classes}; set the same number in every {title}",
                self.place_of("classes"),
            )
        self.check_input(earlier)

    def check_input(self, earlier: Sequence[Layer]) -> None:
        """Raise unless the previous layer gives as many values as the keys call for."""
        title, count = f"[{self.section.name}]", len(self.own_anchors)
        needed = self.channels_per_anchor * count
        if self.previous.channels != needed:
            kind = "masks" if "mask" in self.section.entries else "anchors"
            why = f"(classes={self.classes} + {self.box_channels + 1}) x {count} {kind}"
            if earlier and isinstance(feeder := earlier[-1], Convolutional):
                raise DarknetError(
                    f"filters={feeder.filters} does not fit the {title} on line "
                    f"{self.section.place.line}; set filters={needed}, which is {why}",
                    feeder.place_of("filters"),
                )
            cause = f"{title} gets {self.previous.channels} channels but needs {needed}: {why}"
            raise DarknetError(cause, self.section.place)

    def check_anchors(self) -> None:
        """Raise if `mask`, `num` and `anchors` disagree.

        It is not part of `check`, because two official cfgs fail it and their networks still run.
        """
        if len(self.anchors) < 2 * self.num:
            cause = (
                f"num={self.num} needs {2 * self.num} numbers in anchors, not {len(self.anchors)}"
            )
            raise DarknetError(cause, self.place_of("anchors"))
        if (last := max(self.own_anchors)) >= self.num:
            cause = f"mask names anchor {last}, but num={self.num} ends at {self.num - 1}"
            raise DarknetError(cause, self.place_of("mask"))
        if not all(side > 0 for anchor in self.own_anchors for side in self.anchor_sizes[anchor]):
            raise DarknetError("an anchor has a side of 0", self.place_of("anchors"))


@dataclass(frozen=True, kw_only=True)
class Region(Head):
    """YOLOv2's head."""

    inert_keys = ("absolute", "log", "sqrt", "mask_scale")  # Darknet reads and never uses them

    coords: int = key(4, "numbers per box", 4, 4)
    softmax: bool = key(False, "the classes pass through a softmax")
    classfix: int = key(
        0, "-1 trains objectness towards the IoU; 1 and 2 train the class above `thresh`", -1, 2
    )
    thresh: float = key(0.5, "a box that overlaps a truth more is not background")
    bias_match: bool = key(False, "match truths by the anchor's size, not the predicted one")
    rescore: bool = key(False, "train a positive's objectness towards its IoU")
    focal_loss: bool = key(False, "focal loss on the classes")
    coord_scale: float = key(1.0, "weight of box deltas")
    object_scale: float = key(1.0, "weight of a positive's objectness delta")
    noobject_scale: float = key(1.0, "weight of the background's")
    class_scale: float = key(1.0, "weight of class deltas")
    tree: str = key("", "file of each class's parent; siblings share a softmax; cannot be trained")
    hier: float = our_key(0.5, "with a tree: the probability that a box's class must pass", 0, 1)

    def least_objectness(self, thresh: float) -> float:
        # Without a softmax, the class values can exceed 1 and lift a faint box.
        return thresh if self.softmax else 0


@dataclass(frozen=True, kw_only=True)
class Yolo(Head):
    """The head of YOLOv3 and later."""

    # Darknet's tracker reads these; they change no box and no weight.
    inert_keys: ClassVar[tuple[str, ...]] = (
        "embedding_layer", "track_history_size", "sim_thresh", "dets_for_track", "dets_for_show",
        "track_ciou_norm",
    )  # fmt: skip

    mask: tuple[int, ...] = key(
        Derived("all", lambda keys: tuple(range(keys["num"]))), "this head's anchors", 0
    )
    scale_x_y: float = key(1.0, "stretches the centre's range past its cell")
    new_coords: bool = key(False, "Scaled-YOLOv4's decoding; the input has passed a logistic")
    nms_kind: NmsKind = key("default", "overlap measure of NMS; the last head decides")
    beta_nms: float = key(0.6, "exponent of diounms", 0)
    soft_nms_sigma: float = our_key(0.5, "softnms multiplies a score by exp(-IoU²/this)", 1e-6)
    thresh: float = key(0.2, "only for the cv2.dnn stand-in: lower scores become 0")
    nms_threshold: float = key(0.0, "only for the cv2.dnn stand-in: run NMS inside the head")

    ignore_thresh: float = key(0.5, "a box that overlaps a truth more is not background")
    truth_thresh: float = key(1.0, "a box that overlaps a truth more is trained on it")
    iou_thresh: float = key(1.0, "a truth also takes every anchor that fits it better than this")
    iou_thresh_kind: IouKind = key("iou", "the measure of that fit")
    iou_loss: Literal["mse", IouKind] = key("mse", "the rule for box deltas")
    iou_normalizer: float = key(0.75, "weight of box deltas")
    obj_normalizer: float = key(1.0, "weight of objectness deltas")
    cls_normalizer: float = key(1.0, "weight of the true class, only with counters_per_class")
    delta_normalizer: float = key(1.0, "weight of the whole head")
    max_delta: float = key(math.inf, "limit on IoU box deltas and on class weights", 0)
    label_smooth_eps: float = key(0.0, "moves class targets half of this away from 0 and 1")
    objectness_smooth: bool = key(False, "train objectness towards the IoU")
    focal_loss: bool = key(False, "focal loss on the classes")
    counters_per_class: tuple[int, ...] = key((), "boxes per class, to weigh rare classes up")
    show_details: bool = key(True, "0 reports the sum of squared deltas as the loss")
    true_gradient: bool = our_key(False, "box deltas are the IoU loss's true gradient")
    train_rule: TrainRule = our_key("darknet", "which assignment and loss train the head")
    anchor_ratio: float = our_key(4.0, "yolov5 and auto_anchor: how far a side may be off", 1)
    bias_prior: bool = our_key(False, "start the biases at the expected frequency of objects")

    def check(self, earlier: Sequence[Layer]) -> None:
        super().check(earlier)
        if self.iou_loss == "mse" and (self.true_gradient or self.train_rule != "darknet"):
            name = "true_gradient" if self.true_gradient else "train_rule"
            raise DarknetError(
                f"{name} needs iou_loss=iou, giou, diou or ciou", self.place_of(name)
            )

    @property
    def soft_sigma(self) -> float | None:
        return self.soft_nms_sigma if self.nms_kind == "softnms" else None

    @property
    def own_anchors(self) -> tuple[int, ...]:
        return self.mask

    @property
    def nms_exponent(self) -> float | None:
        # Despite its name greedynms is DIoU-NMS, with a fixed exponent.
        return {"greedynms": 0.6, "diounms": self.beta_nms}.get(self.nms_kind)

    @property
    def corner(self) -> float:
        """Where the point that a cell predicts lies from a box's centre, in box sides."""
        return 0.0

    def class_weights(self) -> list[float]:
        """How much rarer each class is than the commonest, by `counters_per_class`."""
        if not self.counters_per_class:
            return [1.0] * self.classes
        if len(self.counters_per_class) != self.classes:
            raise DarknetError(
                f"counters_per_class has {len(self.counters_per_class)} numbers, "
                f"but classes={self.classes}",
                self.place_of("counters_per_class"),
            )
        counts = [max(1, count) for count in self.counters_per_class]
        return [min(self.max_delta, max(counts) / count) for count in counts]


@dataclass(frozen=True, kw_only=True)
class GaussianYolo(Yolo):
    """[yolo] with an uncertainty after each of x, y, w and h (Choi et al., arXiv 1904.04620)."""

    box_channels = 8
    inert_keys = ()

    # Keys of [yolo] that Darknet does not read here.
    new_coords: bool = field(default=False)
    focal_loss: bool = field(default=False)
    show_details: bool = field(default=False)
    train_rule: TrainRule = field(default="darknet")

    uc_normalizer: float = key(1.0, "weight of the uncertainties' deltas")
    yolo_point: Literal["center", "left_top", "right_bottom"] = key(
        "center", "the point of a box that its cell predicts"
    )

    @property
    def corner(self) -> float:
        return {"center": 0.0, "left_top": -0.5, "right_bottom": 0.5}[self.yolo_point]
