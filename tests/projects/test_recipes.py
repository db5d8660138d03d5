"""What `init` writes into a cfg."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError
from darknet_py.cfg.lint import warn_of_doubtful_lines
from darknet_py.cfg.plan import load_plan
from darknet_py.data import dataset
from darknet_py.projects.check.boxes import check_sizes
from darknet_py.projects.check.findings import CheckResult
from darknet_py.projects.init.architectures import load_architecture
from darknet_py.projects.init.record import RECORD_NAME
from darknet_py.projects.recipes import finetune
from darknet_py.projects.recipes.input_size import input_size
from darknet_py.projects.recipes.job import Job
from darknet_py.projects.recipes.mirroring import sided_class
from darknet_py.projects.recipes.models import suited_model, usual_seconds
from darknet_py.train.preflight import require_trainable
from tests.projects.datasets import Dataset
from tests.support import edit

# One of each kind of head, template and starting weights.
DETECTORS = [
    "yolov4-tiny", "yolov4-tiny-3l", "yolov3-tiny", "yolov4-p6", "yolov5n",
    "mobilenetv3-small-yolo", "csresnext50-panet-spp-sam-gaussian",
]  # fmt: skip


class Sized(dataset.Dataset):
    """Images of one size that need no files. Each holds a box of each side, its class in turn."""

    def __init__(self, size, sides, count=10, classes=None):
        rows = [
            [0.5, 0.5, x, x, c] for x, c in zip(sides, classes or [0] * len(sides), strict=True)
        ]
        super().__init__(Path(), [Path("x")] * count, [np.array(rows, "f4")] * count)
        self.size = size

    def image_size(self, index):
        return self.size


def fitted(name="yolov4-tiny", data=None, epochs=None, is_on_gpu=False, chosen=()):
    model = load_architecture(name).with_all_weights()
    job = Job(data or Sized((640, 480), [0.3]), 3, epochs, is_on_gpu)
    return finetune.for_dataset(model.template, model.is_trained, job, chosen)


@pytest.fixture
def f():
    folder = Dataset()
    folder.voc(10)
    return folder


@pytest.mark.parametrize(
    ("data", "given_sides", "expected"),
    [
        (Sized((640, 480), [0.5]), (None, None), (256, 192)),
        (Sized((480, 640), [0.05]), (None, None), (352, 480)),
        (Sized((4000, 4000), [0.01]), (None, None), (640, 640)),
        (Sized((320, 320), [0.01]), (None, None), (320, 320)),
        (Sized((640, 640), [0.5] * 30 + [0.05]), (None, None), (224, 224)),
        (Sized((640, 640), [0.5] * 30 + [0.04], classes=[0] * 30 + [1]), (None, None), (512, 512)),
        (Sized((1000, 500), [0.5]), (640, None), (640, 320)),
        (Sized((1000, 500), [0.5]), (None, 128), (256, 128)),
    ],
)
def test_the_size_follows_the_images_and_the_small_boxes_of_any_class(data, given_sides, expected):
    assert input_size(data, 32, *given_sides) == expected


@given(
    st.tuples(st.integers(1, 9000), st.integers(1, 9000)),
    st.floats(0, 1),
    st.sampled_from([32, 64]),
)
def test_any_dataset_gets_a_size_that_fits_the_network(size, side, stride):
    width, height = input_size(Sized(size, [side]), stride, None, None)
    assert width % stride == height % stride == 0
    assert 150**2 < width * height < 750**2


@pytest.mark.parametrize(
    ("name", "side", "size"),
    [("yolov4-tiny", 0.03, 320), ("yolov4-tiny", 0.018, 448), ("yolov5n", 0.018, 320),
     ("yolov4-tiny", 0.002, 640)],
)  # fmt: skip
def test_small_images_are_enlarged_until_the_finest_head_can_take_their_boxes(name, side, size):
    data, result = Sized((320, 320), [side]), CheckResult()
    plan = fitted(name, data)
    check_sizes(result, plan, data)
    assert (plan.net.width, plan.net.height) == (size, size)
    assert result.count("warning") == (size == 640)
    assert fitted(name, data, chosen=["net.width=320"]).net.height == 320


def test_few_boxes_get_a_lower_rate_and_a_deep_network_smaller_steps():
    rates = [
        fitted(data=Sized((640, 480), [0.3], n)).net.learning_rate for n in (9, 375, 1500, 3000)
    ]
    assert rates == [0.0007, 0.001, 0.002, 0.002]
    assert [fitted(x).net.muon for x in ("yolov4-tiny", "yolov5n", "yolov4")] == [3.1, 1.8, 1.3]


def test_what_depends_on_the_optimiser_or_the_rule_follows_it():
    assert not fitted(chosen=["net.adam=0"]).net.muon
    many = Sized((640, 480), [0.3], 1500)
    assert fitted(data=many, chosen=["net.muon=0"]).net.learning_rate == 0.0007
    head = fitted("yolov5n", chosen=["yolo.train_rule=darknet"]).heads[0]
    assert (head.train_rule, head.true_gradient, head.iou_thresh) == ("darknet", True, 0.213)
    assert fitted(chosen=["yolo.train_rule=aligned"]).heads[0].cls_normalizer == 0.5


def test_a_trained_models_own_rates_for_its_outputs_give_way_to_the_recipes():
    job = Job(Sized((640, 480), [0.3]), 3, None, False)
    plan = finetune.for_dataset(fitted(chosen=["29.learning_rate=2"]), True, job, [])
    assert {layer.learning_rate for layer in plan.layers} == {1}


@pytest.mark.parametrize("name", DETECTORS)
def test_each_kind_of_detector_gets_a_sound_cfg_that_keeps_its_network(name):
    template, plan = load_architecture(name).with_all_weights().template, fitted(name)
    require_trainable(plan)
    warn_of_doubtful_lines(plan)
    assert len(plan.layers) == len(template.layers)
    for old, new in zip(template.heads, plan.heads, strict=True):
        assert [old.anchor_sizes[i] for i in old.mask] == [new.anchor_sizes[i] for i in new.mask]
        assert (old.scale_x_y, old.new_coords, new.random) == (new.scale_x_y, new.new_coords, 0)
        assert (new.train_rule == "aligned") == new.new_coords
    assert {i for head in plan.heads for i in head.mask} == set(range(plan.heads[0].num))


@pytest.mark.parametrize(
    ("name", "epochs", "suits"),
    [("yolov4-tiny", 320, "yolov4-tiny"), ("yolov4-tiny", 3200, "yolov4"),
     ("yolov4", 320, "yolov4"), ("yolov4", 32, "yolov4-tiny")],
)  # fmt: skip
def test_the_model_that_suits_is_the_largest_whose_usual_run_fits(name, epochs, suits):
    job = Job(Sized((640, 480), [0.3]), 3, epochs, False)
    times = usual_seconds(fitted(name, epochs=epochs), job, 100)
    assert times[name] == pytest.approx(100 * 320 / epochs, rel=0.02)
    assert suited_model(times, 102) == suits


def test_a_gpu_gets_larger_batches_only_for_a_long_run_and_the_rate_follows():
    cpu, gpu, short = (
        fitted(epochs=n, is_on_gpu=x).net for n, x in ((2000, 0), (2000, 1), (99, 1))
    )
    assert [(x.batch, x.max_batches) for x in (cpu, gpu, short)] == [
        (4, 5000),
        (16, 1250),
        (4, 248),
    ]
    assert gpu.learning_rate == 2 * cpu.learning_rate


def test_rare_classes_weigh_more_up_to_a_limit():
    data = Sized((640, 480), [0.1] * 101, count=1, classes=[0] * 81 + [1] * 20)
    assert fitted(data=data).heads[0].class_weights() == [1, 9 / 4, 9 / 2]


def test_crops_grow_with_the_epochs_up_to_darknets():
    heads = [fitted(epochs=n).heads[-1] for n in (1, 20, 500)]
    assert [(x.jitter, x.resize) for x in heads] == [(0.05, 1.08), (0.1, 1.17), (0.3, 1.5)]


def test_a_crowded_image_keeps_all_of_its_boxes():
    assert fitted(data=Sized((640, 480), [0.1] * 250)).heads[-1].max == 250


def test_tiles_set_the_size_and_count_as_the_images_of_an_epoch():
    net = fitted(data=Sized((1000, 300), [0.01]), epochs=4, chosen=["net.tile=320"]).net
    assert (net.width, net.height, net.max_batches) == (320, 320, 40)


@pytest.mark.parametrize(("recipe", "iterations"), [("finetune", 800), ("darknet", 50)])
def test_epochs_last_from_run_to_run_and_follow_the_dataset(f, recipe, iterations):
    f.init(recipe=recipe, overrides=["net.max_batches=9"])
    f.init(epochs=400)
    assert load_plan(f.project.cfg).net.max_batches == iterations
    f.voc(range(10, 20))
    f.init()
    assert load_plan(f.project.cfg).net.max_batches == 2 * iterations
    with pytest.raises(DarknetError, match="only one of"):
        f.init(epochs=1, overrides=["net.max_batches=9"])


def test_an_edited_cfg_takes_a_new_length_with_its_schedule_and_keeps_the_edit(f):
    f.init()
    edit(f.project.cfg, "hue=0.015", "hue=0.5")
    f.init(epochs=80)
    net = load_plan(f.project.cfg).net
    assert (net.max_batches, net.burn_in, net.checkpoint_interval, net.hue) == (160, 10, 16, 0.5)


def test_in_an_edited_cfg_the_other_side_and_the_schedule_still_follow(f):
    f.init()
    edit(f.project.cfg, "hue=0.015", "hue=0.5")
    f.init(overrides=["net.width=512", "net.max_batches=32"])
    net = load_plan(f.project.cfg).net
    assert (net.height, net.burn_in, net.checkpoint_interval, net.hue) == (384, 2, 4, 0.5)


@pytest.mark.parametrize(
    "names",
    [
        "turn_left|turn_right", "Keep Left", "stop|noLeftTurn", "leftarrow|rightarrow",
        "LEFT-EYE", "hand_L|hand_R", "L1|R1", "LHand|RHand", "links abbiegen|rechts abbiegen",
        "giro_izquierda|giro_derecha", "左转|右转", "налево|направо", "northwest|northeast",
        "cw|ccw", "clockwise|counter-clockwise", "a|b|c|d|e|f|g|h|i|j",
    ],
)  # fmt: skip
def test_classes_that_a_mirror_changes_are_known(names):
    assert sided_class(names.split("|")) in names.split("|")


@pytest.mark.parametrize(
    "names",
    ["glass|grass", "leftovers|bright|cleft", "S|M|L", "yeast|port", "|".join("0123456789")],
)
def test_other_classes_are_mirrored(names):
    assert sided_class(names.split("|")) is None


@pytest.mark.parametrize("recipe", ["finetune", "darknet"])
def test_sided_classes_are_not_mirrored_unless_the_user_says_so(f, recipe):
    f.init(recipe=recipe)
    assert load_plan(f.project.cfg).net.flip
    f.voc([10, 11], label="turn_left")
    f.init()
    assert not load_plan(f.project.cfg).net.flip
    f.init(overrides=["net.flip=1"])
    f.init()
    assert load_plan(f.project.cfg).net.flip


def test_minutes_fit_the_run_to_the_measured_speed(f):
    f.init(minutes=5, time_training=lambda *_: 0.1)
    assert f.project.timer.estimate_seconds(f.project.cfgs.plan) == pytest.approx(300, abs=1)
    assert 600 < load_plan(f.project.cfg).net.max_batches < 750
    with pytest.raises(DarknetError, match="give more -minutes"):
        f.init(minutes=0.1, time_training=lambda *_: 0.1)


def test_a_record_of_version_1_keeps_the_guide_until_another_recipe_is_asked_for(f):
    f.init(recipe="darknet", overrides=["net.batch=16"])
    record, guide = json.loads(f.read(RECORD_NAME)), f.project.cfg.read_text()
    cfgs = {name: fields[:2] for name, fields in record["cfgs"].items()}
    f.text(RECORD_NAME, json.dumps({**record, "version": 1, "cfgs": cfgs}))
    f.init()
    assert f.project.cfg.read_text() == guide
    f.init(recipe="finetune")
    assert load_plan(f.project.cfg).net.keep_boxes
    assert f.read("yolov4-tiny-set.darknet.cfg") == guide
    assert "kept as yolov4-tiny-set.darknet.cfg" in f.warnings
