from dataclasses import replace
from math import isfinite, prod

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.cfg.data_file import load_data_file, read_names
from darknet_py.cfg.lint import extensions
from darknet_py.cfg.plan import load_plan
from darknet_py.cfg.sections import parse_sections
from darknet_py.files.io import read_lines
from darknet_py.nn.device.compute import Compute
from darknet_py.train.loader import IterationBatch
from darknet_py.train.step import TrainStep
from darknet_py.weights.format import read_weights, write_weights
from darknet_py.zoo.mobile.models import MOBILES
from darknet_py.zoo.models import MODELS
from tests.support import ROOT

NECKS = {name for name in MODELS if name.startswith("csresnext50-panet-spp-")}
EXTENDED = {"yolov4-paper", *(f"yolov5{size}" for size in "nsmlx")}
MOBILE = {name + ending for name in MOBILES for ending in ("", "-yolo")}
EXTENDED |= {"yolov4-tiny-frn", "yolov4-tiny-cbam", *(x for x in MOBILE if "mobilenetv3" in x)}
WITHOUT_OFFICIAL_CFG = {"csresnext50", *NECKS, *EXTENDED, *MOBILE}
# These official cfgs are in their testing form; the values are those they suggest for training.
TRAINING_BATCHES = {
    "yolov3": ["net.batch=64", "net.subdivisions=16"],
    "yolov3-spp": ["net.batch=64", "net.subdivisions=16"],
    "yolov3-tiny": ["net.batch=64", "net.subdivisions=2"],
}


def keys_in(paths):
    sections = [section for path in paths for section in parse_sections(read_lines(path), path)]
    return {(section.name, key) for section in sections for key in section.entries}


def test_every_committed_cfg_is_a_known_model():
    assert {path.stem for path in ROOT.glob("cfg/*.cfg")} == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_the_committed_cfg_is_what_make_cfg_writes(name):
    assert (ROOT / f"cfg/{name}.cfg").read_text() == MODELS[name]().text()


@pytest.mark.parametrize("name", MODELS)
def test_the_batch_is_fit_for_training(name):
    net = load_plan(f"cfg/{name}.cfg").net
    assert net.images_per_iteration == net.batch >= net.mini_batch > 1


@pytest.mark.parametrize("name", [name for name in MODELS if name not in WITHOUT_OFFICIAL_CFG])
def test_our_plan_equals_the_official_one(name, testdata):
    official = testdata / f"darknet-cfg/{name}.cfg"
    assert (load_plan(official).net.batch == 1) == (name in TRAINING_BATCHES)
    assert load_plan(f"cfg/{name}.cfg") == load_plan(official, TRAINING_BATCHES.get(name, ()))


def test_our_cfgs_use_only_keys_that_official_ones_use(testdata):
    official = [testdata / f"darknet-cfg/{name}.cfg" for name in set(MODELS) - WITHOUT_OFFICIAL_CFG]
    ours = [ROOT / "cfg" / path.name for path in official]
    assert keys_in([*ours, ROOT / "cfg/csresnext50.cfg"]) <= keys_in(official)


@pytest.mark.parametrize("name", MODELS)
def test_only_the_cfgs_that_stock_sections_cannot_hold_need_our_extensions(name):
    assert bool(extensions(load_plan(f"cfg/{name}.cfg"))) == (name in EXTENDED)


@pytest.mark.parametrize(("size", "millions"), [("s", 7.3), ("m", 21.4), ("l", 47.0), ("x", 87.7)])
def test_yolov5_has_the_published_number_of_parameters(size, millions):
    """They were counted with batch norm folded."""
    arrays = [layer.arrays for layer in load_plan(f"cfg/yolov5{size}.cfg").layers if layer.arrays]
    count = sum(prod(own["kernel"]) + prod(own["bias"]) for own in arrays)
    assert round(count / 1e6, 1) == millions


@pytest.mark.parametrize("name", [*sorted(NECKS), "yolov4-paper", "yolov5n", "ghostnet-yolo"])
def test_a_training_step_reaches_every_kernel(name):
    torch.manual_seed(0)
    keys = "width=64", "height=64", "batch=2", "subdivisions=1", "decay=0"
    network = Network(load_plan(f"cfg/{name}.cfg", [f"net.{key}" for key in keys]))
    images, truths = (
        torch.randint(256, (2, 64, 64, 3)).byte(),
        torch.tensor([[[0.4] * 4 + [1]]] * 2),
    )
    batch = IterationBatch(images[None], truths[None], (1,))
    assert isfinite(TrainStep(network, Compute(torch.device("cpu"))).compute_gradients(1, batch))
    assert all(x.grad.any() for x in network.parameters() if x.ndim == 4)


@pytest.mark.parametrize("name", MODELS)
def test_comments_have_their_own_lines_as_darknet_needs(name):
    assert not [line for line in MODELS[name]().text().splitlines() if line.find("#") > 0]


@pytest.mark.parametrize(
    ("name", "millions", "billions"),
    [("csdarknet53-omega", 27.61, 13.07), ("csresnext50", 20.50, 7.93)],
)
def test_a_classifier_has_the_kernel_weights_and_flops_that_cspnet_publishes(
    name, millions, billions
):
    plan = load_plan(f"cfg/{name}.cfg")
    plan.require_classifier()
    assert plan.classes == 1000
    kernel_weights = sum(prod(layer.arrays["kernel"]) for layer in plan.layers if layer.arrays)
    assert kernel_weights / 1e6 == pytest.approx(millions, abs=0.01)
    assert sum(layer.flops for layer in plan.layers) / 1e9 == pytest.approx(billions, abs=0.01)


@pytest.mark.parametrize(
    ("classifier_name", "detector_name", "count"),
    [("csdarknet53-omega", "yolov4", 105), ("csresnext50", "csresnext50-panet-spp", 81)],
)
def test_partial_of_a_classifier_fills_its_detectors_backbone(
    classifier_name, detector_name, count, darknet
):
    classifier = load_plan(f"cfg/{classifier_name}.cfg")
    size = [f"net.width={classifier.net.width}", f"net.height={classifier.net.height}"]
    detector = load_plan(f"cfg/{detector_name}.cfg", size)
    assert classifier.layers[:count] == detector.layers[:count]
    ending = [layer.section.name for layer in classifier.layers[count:]]
    assert ending == ["avgpool", "convolutional", "softmax"]

    rng = np.random.default_rng(0)
    trained = [
        {name: rng.random(shape, np.float32) for name, shape in layer.arrays.items()}
        for layer in classifier.layers
    ]
    write_weights("trained.weights", zip(classifier.layers, trained, strict=True), seen=128)
    darknet(f"partial cfg/{classifier_name}.cfg trained.weights start {count}")

    start = read_weights("start", detector)
    assert start.missing[0].index == count
    for index in range(count):
        for name, array in trained[index].items():
            assert np.array_equal(start.layers[index][name], array)


def test_csresnext50_is_trained_as_csdarknet53_without_its_freebies(testdata):
    official = load_plan(testdata / "darknet-cfg/csdarknet53-omega.cfg").net
    plain = replace(official, cutmix=False, mosaic=False, label_smooth_eps=0)
    shorter = replace(plain, max_batches=800_000, sgdr_cycle=800_000)
    assert load_plan("cfg/csresnext50.cfg").net == shorter


def test_coco_names_are_spelt_as_darknet_prints_them(testdata):
    names = load_data_file("cfg/coco.data").class_names(load_plan("cfg/yolov4.cfg"))
    assert names == read_names(testdata / "darknet-cfg/coco.names")
