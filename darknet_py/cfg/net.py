"""The [net] section: input size, batch, optimiser, schedule and augmentation."""

from dataclasses import dataclass
from typing import Literal

from darknet_py.cfg.keys import REQUIRED, Derived, Options, key, our_key, same_as

MAX_SIDE = 16384

Style = Literal["darknet", "yolov5"]
BestBy = Literal["map", "strict"]
Policy = Literal["constant", "steps", "step", "exp", "poly", "sigmoid", "random", "sgdr"]


@dataclass(frozen=True, kw_only=True)
class Net(Options):
    """The settings of the whole network and of its training."""

    inert_keys = (
        "inputs",  # of networks that take no images
        # Memory, speed and display settings of Darknet's own engine.
        "workspace_size_limit_mb", "use_cuda_graph", "optimized_memory",
        "show_receptive_field", "attention",
        # Settings of the untrainable features below.
        "seq_scales", "augment_speed", "sequential_subdivisions", "time_steps",
        "contrastive_jit_flip", "contrastive_color", "unsupervised",
    )  # fmt: skip
    untrainable_keys = (
        "track", "contrastive",
        "try_fix_nan", "weights_reject_freq", "equidistant_point",
        "badlabels_rejection_percentage", "num_sigmas_reject_badlabels",
    )  # fmt: skip

    width: int = key(REQUIRED, "input width in pixels", 1, MAX_SIDE)
    height: int = key(REQUIRED, "input height in pixels", 1, MAX_SIDE)
    channels: int = key(REQUIRED, "3 for RGB, 1 for grey", 1)

    batch: int = key(1, "images per iteration", 1, 65536)
    subdivisions: int = key(1, "mini-batches per iteration", 1, 65536)
    max_batches: int = key(0, "iterations to train", 0)

    learning_rate: float = key(0.001, "the rate before the policy scales it", 0)
    momentum: float = key(0.9, "SGD's and Muon's momentum", 0, 1)
    decay: float = key(0.0001, "weight decay of convolution kernels", 0)
    nesterov: bool = our_key(False, "Nesterov's form of momentum")
    adam: bool = key(False, "train convolutions with Adam")
    b1: float = key(0.9, "Adam: inertia of the mean", 0, 0.999999)
    b2: float = key(0.999, "Adam: inertia of the variance", 0, 0.999999)
    eps: float = key(1e-6, "Adam: added to the root of the variance", 1e-30)
    muon: float = our_key(
        0.0, "kernels before a batch norm learn by Muon, at this times the rate", 0
    )
    loss_scale: float = key(1.0, "divides Adam's rate and multiplies the adversarial step", 1e-6)
    ema_alpha: float = key(0.0, "keep a moving average of the weights with this inertia", 0, 1)
    ema_kind: Style = our_key("darknet", "yolov5 averages from the start, and saves the average")
    adversarial_lr: float = key(0.0, "self-adversarial training: the image's rate at the end", 0)
    dynamic_minibatch: bool = key(False, "with `random`, smaller shapes get more images")
    sync_bn: bool = our_key(False, "batch norm takes its statistics over all devices")
    cross_iteration_bn: int = our_key(1, "batch norm spans this many mini-batches (CBN)", 1, 16)
    ohem: int = our_key(0, "detectors: train only this many hardest slots of each image", 0)
    auto_anchor: bool = our_key(False, "fit new anchors before training if these suit badly")
    keep_boxes: bool = our_key(False, "weights for other classes keep their boxes and objectness")
    shuffle: bool = our_key(False, "take every image once an epoch, not at random")
    precise_bn: int = our_key(0, "estimate batch norm's statistics afresh on this many images", 0)
    checkpoint_interval: int = our_key(0, "iterations between scores and saves; 0 is Darknet's", 0)
    best_by: BestBy = our_key("map", "strict chooses `_best` by AP from IoU 0.5 to 0.95")

    policy: Policy = key("constant", "how the rate changes")
    burn_in: int = key(0, "iterations over which the rate rises", 0)
    power: float = key(4.0, "exponent of burn-in and of the poly and random policies", 0)
    steps: tuple[int, ...] = key((), "steps policy: iterations at which the rate changes")
    scales: tuple[float, ...] = key((), "steps policy: the factor at each of them", 0)
    step: int = key(1, "step policy: its period; sigmoid policy: its midpoint", 1)
    scale: float = key(1.0, "step policy: the factor per period", 0)
    gamma: float = key(1.0, "exp policy: the factor per iteration; sigmoid policy: its slope")
    sgdr_cycle: int = key(same_as("max_batches"), "sgdr policy: first cycle's length", 1)
    sgdr_mult: int = key(2, "sgdr policy: growth of each next cycle", 1)
    learning_rate_min: float = key(1e-5, "sgdr policy: the lowest rate", 0)

    flip: bool = key(True, "mirror half of the images")
    hue: float = key(0.0, "largest hue shift, as a share of the colour circle")
    saturation: float = key(1.0, "largest factor on saturation", 0)
    exposure: float = key(1.0, "largest factor on brightness", 0)
    letter_box: bool = key(False, "pad images to the network's aspect instead of stretching")
    tile: int = our_key(0, "train and detect on tiles of this many source pixels", 0, 65536)
    shrink: float = our_key(0.0, "train on large images at this many times the input size", 0, 64)
    mosaic: bool = key(False, "make half of the samples from four images")
    mosaic_bound: bool = key(False, "clip a Mosaic's boxes to their tiles")
    mosaic_kind: Style = our_key("darknet", "yolov5 makes every sample from four whole images")
    mosaic_scale: float = our_key(0.5, "yolov5 Mosaic: largest change of scale", 0, 0.9)
    mosaic_shift: float = our_key(0.1, "yolov5 Mosaic: largest shift, as a share of a side", 0, 0.5)
    mixup: int = key(0, "1 blends half of the samples; 2 is cutmix, 3 mosaic, 4 both", 0, 4)
    blur: int = key(0, "blur some samples with this kernel; 1 blurs outside the boxes", 0, 999)
    gaussian_noise: int = key(0, "detectors: brighten half of the images by noise this strong", 0)
    resize_step: int = key(32, "random shapes are multiples of this", 1)

    box_cutmix: float = our_key(0.0, "detectors: share of samples patched with another", 0, 1)
    box_rotation: float = our_key(0.0, "detectors: largest rotation in degrees", 0, 180)
    contrast: float = our_key(1.0, "largest factor on contrast", 0.01)
    random_erase: float = our_key(0.0, "share of samples that get a rectangle of noise", 0, 1)
    cutout: float = our_key(0.0, "share of samples that get a grey square", 0, 1)
    hide_and_seek: float = our_key(0.0, "share of samples that lose random cells of a grid", 0, 1)
    gridmask: float = our_key(0.0, "share of samples that get a lattice of black squares", 0, 1)

    angle: float = key(0.0, "classifiers: largest rotation in degrees")
    aspect: float = key(1.0, "classifiers: largest factor on the aspect ratio", 0)
    min_crop: int = key(same_as("width"), "classifiers: least short side before cropping", 1)
    max_crop: int = key(
        Derived("2 * width", lambda keys: 2 * keys["width"]), "classifiers: the greatest", 1
    )
    label_smooth_eps: float = key(0.0, "classifiers: the target's share for other classes", 0, 1)
    cutmix: bool = key(False, "classifiers: paste a part of another image into half of the samples")

    max_chart_loss: float = key(20.0, "top of the chart's loss axis, which else fits the loss", 0)

    @classmethod
    def affects_weights(cls, name: str) -> bool:
        return name == "channels"

    @property
    def uses_mosaic(self) -> bool:
        return self.mosaic or self.mixup in (3, 4)

    @property
    def uses_cutmix(self) -> bool:
        return self.cutmix or self.mixup in (2, 4)

    @property
    def uses_mixup(self) -> bool:
        """Darknet mixes in one way at a time, and Mosaic or CutMix wins over MixUp."""
        return self.mixup == 1 and not (self.mosaic or self.cutmix)

    @property
    def usual_steps(self) -> str:
        """The value of `steps` that Darknet's guide advises: 80% and 90% of the run."""
        return f"{self.max_batches * 8 // 10},{self.max_batches * 9 // 10}"

    @property
    def mini_batch(self) -> int:
        return max(1, self.batch // self.subdivisions)

    @property
    def images_per_iteration(self) -> int:
        """Not always `batch`: Darknet drops what does not divide into the subdivisions."""
        return self.mini_batch * self.subdivisions

    @property
    def images_in_run(self) -> int:
        return self.max_batches * self.images_per_iteration

    def iterations_done(self, seen: int) -> int:
        """A weights file counts images, so as in Darknet the result depends on the batch size."""
        return seen // self.images_per_iteration
