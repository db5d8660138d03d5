"""A second round of training, from a model that is known."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.data_file import read_names
from darknet_py.cfg.plan import load_plan
from darknet_py.train.checkpoint.start import read_start
from darknet_py.train.config import build_config
from darknet_py.weights.format import read_weights

RECIPE = ["net.keep_boxes=1", "net.policy=sgdr", "net.checkpoint_interval=4"]
FINAL, LAST = Path("backup/net_final.weights"), Path("backup/net_last.weights")


@pytest.fixture(autouse=True)
def without_charts(project, monkeypatch):
    monkeypatch.setattr("darknet_py.train.monitoring.chart.save_chart", lambda *_: b"")


def train(darknet, weights, *keys, flags=""):
    sets = " ".join(f"-set {key}" for key in keys)
    return darknet(f"detector train net.data net.cfg {weights} -workers 0 {sets} {flags}")


def start_of(weights, names, *keys, cfg="net.cfg"):
    Path("net.names").write_text("\n".join(names))
    plan = load_plan(cfg, keys)
    plan = plan.with_keys(class_keys(plan, len(names)))
    return read_start(build_config("net.data", plan, weights)), plan


def outputs(weights, head, classes):
    """(anchors, 5 + classes, inputs + 1): each output's kernel and bias."""
    arrays = weights.layers[head.index - 1]
    rows = np.column_stack([arrays["kernel"][:, :, 0, 0], arrays["bias"]])
    return rows.reshape(len(head.mask), 5 + classes, -1)


@pytest.mark.parametrize(
    "names", [["class2", "new", "class0", "class1"], ["class2", "new", "class0"]]
)
def test_classes_keep_their_outputs_by_name(darknet, names):
    train(darknet, "start.weights")
    old = read_weights(FINAL, load_plan("net.cfg"))
    start, plan = start_of(FINAL, names)
    assert (start.seen, start.to_beat) == (0, None)
    for head in plan.heads:
        before, after = outputs(old, head, 3), outputs(start.weights, head, len(names))
        assert np.array_equal(before[:, [0, 1, 2, 3, 4, 7, 5]], after[:, [0, 1, 2, 3, 4, 5, 7]])
        assert not after[:, 6, :-1].any()


def test_cocos_outputs_carry_over_only_with_the_recipe(tiny_weights):
    names, cfg = ["raccoon", "Dog"], "cfg/yolov4-tiny.cfg"
    start, plan = start_of(tiny_weights, names, "net.keep_boxes=1", "net.channels=1", cfg=cfg)
    coco, dog = (
        read_weights(tiny_weights, load_plan(cfg)),
        read_names("data/coco.names").index("dog"),
    )
    for head in plan.heads:
        assert np.array_equal(
            outputs(coco, head, 80)[:, 5 + dog], outputs(start.weights, head, 2)[:, 6]
        )
    assert np.allclose(start.weights.layers[0]["kernel"][:, 0], coco.layers[0]["kernel"].sum(1))
    assert len(start_of(tiny_weights, names, cfg=cfg)[0].weights.missing) == 2


@pytest.mark.parametrize("has_record", [True, False])
def test_only_an_interrupted_run_goes_on_with_the_recipes_schedule(darknet, has_record):
    train(darknet, "start.weights", *RECIPE, flags="-map")
    if not has_record:
        Path("backup/net.model.json").unlink()
    names = read_names("net.names")
    for weights in (FINAL, LAST, "backup/net_best.weights"):
        for length in (12, 14):
            assert start_of(weights, names, *RECIPE, f"net.max_batches={length}")[0].seen == 0
    FINAL.unlink()
    assert start_of(LAST, names, *RECIPE)[0].seen == 48


def test_darknets_steps_go_on_but_a_finished_cosine_or_new_anchors_start_anew(darknet):
    names = read_names("net.names")
    train(darknet, "start.weights")
    assert start_of(FINAL, names, "net.max_batches=14")[0].seen == 48
    assert start_of(FINAL, names, "net.max_batches=14", "net.policy=sgdr")[0].seen == 0
    assert start_of(FINAL, names, "yolo.anchors=1,2,3,4,5,6,7,8,9,10,11,12")[0].seen == 0
    Path("a/b").mkdir(parents=True)
    shutil.copy(FINAL, "a/b")
    Path("backup/net.model.json").unlink()
    assert start_of("a/b/net_final.weights", names, "net.max_batches=14", "net.policy=sgdr")[0].seen


def test_a_second_round_that_scores_worse_reports_no_new_best(darknet):
    train(darknet, "start.weights", *RECIPE)
    darknet(f"detect {FINAL} image.png -save_labels -overwrite -thresh .1")
    first = read_weights(FINAL, load_plan("net.cfg"))
    result = train(darknet, FINAL, *RECIPE, "net.learning_rate=.3", flags="-map")
    assert "whole new schedule" in result.out
    assert "New best" not in result.out
    best = read_weights("backup/net_best.weights", load_plan("net.cfg"))
    assert np.array_equal(best.layers[0]["kernel"], first.layers[0]["kernel"])
