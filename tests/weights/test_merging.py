"""`merge`, and the frozen layers that make it possible."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import Detector, Network
from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.plan import load_plan
from darknet_py.errors import DarknetError
from darknet_py.files.outputs import Outputs
from darknet_py.weights.branch import first_part, late_branch
from darknet_py.weights.merging import merge_models, shared_layers
from darknet_py.weights.model import Model, load_model, load_network, save_model
from darknet_py.weights.tools import random_weights
from tests.support import PARITY

SMALL = ["net.width=64", "net.height=64"]
CHECKPOINT = PARITY / "yolov5/release-3.1.pt"


def random_model(source):
    plan = load_network(source, SMALL)
    plan = plan.with_keys(class_keys(plan, 2))
    return Model(plan, random_weights(plan), ["cat", "dog"])


def with_branch(model, name, seed):
    """What training only the late branch could give."""
    first, keys = late_branch(plan := first_part(model))
    plan = plan.with_keys([*keys, *class_keys(plan, 1), "yolo.nms_kind=diounms"])
    weights = random_weights(plan, seed)
    frozen = {index: x for index, x in model.weights.layers.items() if index < first}
    return Model(plan, replace(weights, layers=weights.layers | frozen), [name])


def slots(model):
    """For each head, (anchors, 5 + classes, height, width) before any decoding."""
    network = Network(model.plan).eval()
    network.load_weights(model.weights)
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        pairs = zip(model.plan.heads, network(image), strict=True)
        return [x[0].unflatten(0, (len(head.mask), -1)) for head, x in pairs]


@pytest.mark.parametrize(
    "source",
    ["yolov4-tiny", "yolov3-tiny", "yolov7-tiny", "mobilenetv3-small-yolo", CHECKPOINT],
    ids=lambda source: Path(source).stem,
)
def test_each_head_gives_what_it_gave_and_again_after_a_second_merge(source):
    first = random_model(source)
    second = with_branch(first, "fox", 1)
    once, _ = merge_models(first, second, Path("once.cfg"))
    third = with_branch(once, "owl", 2)
    twice, _ = merge_models(once, third, Path("twice.cfg"))
    assert twice.names == ["cat", "dog", "fox", "owl"]
    assert twice.plan.heads[-1].nms_kind == first.plan.heads[-1].nms_kind
    assert len(third.plan.layers) == len(first.plan.layers)
    assert shared_layers(once, third).keys() >= {
        *range(late_branch(first_part(once)).first_trained)
    }

    expected = [(x, model.names) for model in (first, second, third) for x in slots(model)]
    for (before, names), after in zip(expected, slots(twice), strict=True):
        own = [*range(5), *(5 + twice.names.index(name) for name in names)]
        assert torch.allclose(before, after[:, own], atol=1e-5)
        others = [x for x in range(9) if x not in own]
        assert after[:, others].max() < (1e-9 if first.plan.heads[0].new_coords else -29)


def test_a_trained_branch_merges_and_every_old_box_stays(darknet, project):
    Path("start.cfg").write_text(Path("net.cfg").read_text())
    Path("start.names").write_text("car\nbus\ndog\n")
    first, keys = late_branch(plan := load_plan("start.cfg"))
    extras = ["net.precise_bn=4", "net.ema_alpha=.9", "net.ema_kind=yolov5", "net.keep_boxes=1"]
    Path("net.cfg").write_text(plan.with_keys([*keys, *extras]).text())
    darknet("detector train net.data net.cfg start.weights -clear -workers 0")
    result = darknet("merge start.cfg backup/net_final.weights both")
    assert f"share {first} layers" in result.out
    assert "times as long" in result.out

    old, merged = Detector("start.cfg", "start.weights", "start.names"), Detector("both.weights")
    before, after = old("image.png", 0.05), merged("image.png", 0.05, classes=old.names)
    assert len(before) == len(after) > 0
    assert np.allclose(before.xyxy, after.xyxy, atol=1e-3)
    assert (
        merged.names == load_model("both.cfg").names == [*old.names, "class0", "class1", "class2"]
    )
    assert (
        "this file exists" in darknet("merge start.cfg backup/net_final.weights both", status=1).err
    )


def test_what_cannot_be_merged_is_refused(project):
    first = random_model("net.cfg")
    second = with_branch(first, "fox", 1)
    region = load_plan("net.cfg", SMALL).text().replace("[yolo]", "[Gaussian_yolo]")
    Path("other.cfg").write_text(region.replace("filters=24", "filters=36"))
    for other, message in [
        (replace(second, names=["Dog"]), "finds 'Dog' too"),
        (replace(second, names=["0"]), "have no names"),
        (replace(second, weights=random_weights(second.plan, 5)), "shares no layer"),
        (replace(second, plan=second.plan.with_keys(["net.width=96"])), "has width=96"),
        (random_model("other.cfg"), r"only \[yolo\] heads"),
    ]:
        with pytest.raises(DarknetError, match=message):
            merge_models(first, other, Path("both.cfg"))


def test_a_saved_model_is_read_back_whole(project):
    model = random_model("net.cfg")
    save_model(model, "saved", Outputs())
    for source in ("saved.cfg", "saved.weights"):
        assert (load_model(source).plan, load_model(source).names) == (model.plan, model.names)
