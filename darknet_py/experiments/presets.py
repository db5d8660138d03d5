"""The YOLOv4 paper's ablations, as variants of a user's cfg."""

from collections.abc import Callable

from darknet_py.cfg.layers import Convolutional
from darknet_py.cfg.plan import Plan, parse_plan
from darknet_py.data.anchors import better_anchors, box_sizes
from darknet_py.data.dataset import load_dataset
from darknet_py.errors import DarknetError
from darknet_py.train.config import TrainConfig
from darknet_py.zoo import paper, yolov3

Variants = dict[str, Plan]  # by the name of their row in the table


def detector(config: TrainConfig) -> Variants:
    """Each technique alone on a baseline that has none, then the paper's best mixture."""
    plan = config.plan
    plan.require_detector()

    def heads(*keys: str) -> list[str]:
        return [f"{head.index}.{key}" for head in plan.heads for key in keys]

    off = ["net.mosaic=0", "net.dynamic_minibatch=0", "net.auto_anchor=0"]
    off += ["net.learning_rate=0.001", "net.momentum=0.9"]
    off += ["net.policy=steps", "net.scales=.1,.1", f"net.steps={plan.net.usual_steps}"]
    for head in plan.heads:
        keys = ["scale_x_y=1", "iou_thresh=1", "label_smooth_eps=0"]
        keys += ["iou_loss=mse", "iou_normalizer=0.75"]
        ours = "train_rule=darknet", "true_gradient=0"  # a stock cfg is not given these lines
        keys += [key for key in ours if key.partition("=")[0] in head.extensions()]
        off += [f"{head.index}.{key}" for key in keys]
    baseline = plan.with_keys([*off, *_batch_norm(plan, 1)])
    sizes = box_sizes(load_dataset(config.data.existing("train"), plan.classes), plan)
    techniques = {
        "S": heads("scale_x_y=1.1"),
        "M": ["net.mosaic=1"],
        "IT": heads("iou_thresh=0.213"),
        "GA": ["net.learning_rate=0.00261", "net.momentum=0.949"],
        "LS": heads("label_smooth_eps=0.1"),
        "CBN": _batch_norm(plan, 2),
        "CA": ["net.policy=sgdr"],
        "DM": ["net.dynamic_minibatch=1", *heads(f"random={plan.heads[-1].random or 1}")],
        "OA": better_anchors(sizes, plan),
        **{
            name: heads(f"iou_loss={name.lower()}", "iou_normalizer=0.07")
            for name in ("GIoU", "DIoU", "CIoU")
        },
    }
    return _variants(baseline, techniques, ("S", "M", "IT", "GA", "OA", "CIoU"))


def neck(config: TrainConfig) -> Variants:
    """The paper's necks on CSPResNeXt50, with the cfg's [net], classes and anchors (if nine)."""
    plan = config.plan
    plan.require_detector()
    net = {key: entry.value for key, entry in plan.net.section.entries.items()}
    sides = [round(side) for anchor in plan.heads[-1].anchor_sizes for side in anchor]
    anchors = sides if len(sides) == len(yolov3.ANCHORS) else yolov3.ANCHORS
    variants = {}
    for name, one in {"baseline": paper.Neck("nothing more"), **paper.ABLATED_NECKS}.items():
        one = one._replace(head={**one.head, "random": plan.heads[-1].random})
        lines = paper.csresnext50_with(one, net, plan.classes, anchors).text().splitlines()
        variants[name] = parse_plan(lines, plan.path.with_name(f"csresnext50-{name}.cfg"))
    return variants


def mini_batch(config: TrainConfig) -> Variants:
    """Mini-batches of 4 and of 8 images, with plain batch norm and with CmBN."""
    plan, batch = config.plan, config.plan.net.batch
    if batch % 8:
        raise DarknetError("this preset needs a multiple of 8", plan.net.place_of("batch"))
    return {
        f"{count}{title}": plan.with_keys(
            [f"net.subdivisions={batch // count}", *_batch_norm(plan, kind)]
        )
        for title, kind in (("", 1), ("+CBN", 2))
        for count in (4, 8)
    }


def classifier(config: TrainConfig) -> Variants:
    """Each technique alone on a baseline that has none, then the paper's two mixtures."""
    plan = config.plan
    plan.require_classifier()

    def activation(name: str) -> list[str]:
        rectified = (
            x
            for x in plan.layers
            if getattr(x, "activation", "") in ("leaky", "relu", "swish", "mish")
        )
        return [f"{layer.index}.activation={name}" for layer in rectified]

    techniques = {
        "MixUp": ["net.mixup=1"],
        "CutMix": ["net.cutmix=1"],
        "Mosaic": ["net.mosaic=1"],
        "blur": ["net.blur=1"],
        "LS": ["net.label_smooth_eps=0.1"],
        "Swish": activation("swish"),
        "Mish": activation("mish"),
    }
    off = [f"net.{key}=0" for key in ("mixup", "cutmix", "mosaic", "blur", "label_smooth_eps")]
    baseline, mixture = plan.with_keys([*off, *activation("leaky")]), ("CutMix", "Mosaic", "LS")
    return _variants(baseline, techniques, mixture, (*mixture, "Mish"))


def _variants(
    baseline: Plan, techniques: dict[str, list[str]], *mixtures: tuple[str, ...]
) -> Variants:
    """`techniques` has the overrides of each, and a mixture names several."""
    variants = {"baseline": baseline}
    for names in (*((name,) for name in techniques), *mixtures):
        variants["+".join(names)] = baseline.with_keys(x for one in names for x in techniques[one])
    return variants


def _batch_norm(plan: Plan, kind: int) -> list[str]:
    """Overrides that give every normalised convolution plain batch norm (1) or CmBN (2)."""
    normalised = [x for x in plan.layers if isinstance(x, Convolutional) and x.has_batch_norm]
    return [
        f"{x.index}.{key}"
        for x in normalised
        for key in (f"batch_normalize={kind}", *["cbn=0"] * x.cbn)
    ]


PRESETS: dict[str, Callable[[TrainConfig], Variants]] = {
    "detector": detector,
    "neck": neck,
    "mini-batch": mini_batch,
    "classifier": classifier,
}
