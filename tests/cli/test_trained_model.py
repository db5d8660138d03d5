"""Weights that were trained here keep their meaning, whatever happens to the cfg and the names."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Detector
from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.class_names import matching_classes
from darknet_py.cfg.plan import load_plan
from darknet_py.cfg.size_note import with_size_note
from darknet_py.errors import DarknetWarning
from darknet_py.weights.model import load_model
from darknet_py.weights.record import find_record, record_checkpoints
from tests.support import edit, needs_onnxruntime

FINAL = Path("backup/net_final.weights")
TRAIN = "detector train net.data net.cfg start.weights -workers 0"
NAMES = ["mask", "no_mask", "helmet"]


@pytest.fixture
def trained(darknet, project, monkeypatch):
    monkeypatch.setattr("darknet_py.train.monitoring.chart.save_chart", lambda *_: b"")
    write_names(NAMES)
    darknet(TRAIN)


def write_names(names):
    Path("net.names").write_text("".join(f"{name}\n" for name in names))


def rewrite_cfg(*keys):
    """As init does."""
    Path("net.cfg").write_text(with_size_note(load_plan("net.cfg", keys)).text())


def boxes(result):
    lines = [line for line in result.out.splitlines() if "left_x" in line]
    assert lines
    return lines


def precisions(classes):
    return {name: figures["ap"] for name, figures in classes.items()}


def run(darknet, weights=FINAL, flags=""):
    return darknet(
        f"detector test net.data net.cfg {weights} image.png -ext_output -thresh .1 {flags}"
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["yolo.anchors=1,2,3,4,5,6,7,8,9,10,11,12"], "its anchors are not those"),
        (["0.activation=leaky"], "its layers are not those"),
        (["net.width=128"], "was trained with width=96"),
        (["net.tile=64"], "was trained with tile=0"),
    ],
)
def test_a_contradiction_is_reported(darknet, trained, keys, message):
    before = run(darknet)
    rewrite_cfg(*keys)
    after = run(darknet)
    assert (before.err, boxes(before)) == ("", boxes(after))
    assert message in after.err


def test_overrides_an_edited_size_and_a_corrected_name_still_work(darknet, trained):
    wider = boxes(run(darknet, flags="-set net.width=128"))
    assert wider != boxes(run(darknet))
    rewrite_cfg("net.width=64", "yolo.anchors=1,2,3,4,5,6,7,8,9,10,11,12")
    assert boxes(run(darknet, flags="-width 128")) == wider
    edit("net.cfg", "\nwidth=64", "\nwidth=128")
    write_names(["Mask", "no mask", "helmet"])
    respelt = [x.replace("no_mask", "no mask") for x in wider]
    assert [x.lower() for x in boxes(run(darknet))] == respelt


def test_a_name_with_another_letter_is_another_class(darknet, trained):
    before = boxes(run(darknet))
    write_names(["task", "no_task", "pelmet"])
    after = run(darknet)
    assert boxes(after) == before and "to rename a class, do so in" in after.err


def test_the_record_knows_copies_and_not_other_bytes(darknet, trained):
    shutil.copy(FINAL, "round1.weights")
    shutil.copy("start.weights", FINAL)
    assert load_model("round1.weights").names == Detector("round1.weights").names == NAMES
    assert "give their cfg before them" in darknet(f"detect {FINAL} image.png", status=1).err
    write_names(["a", "b", "c"])
    assert load_plan("backup/net.trained.cfg") == load_plan("net.cfg")
    assert run(darknet).err == ""


def test_a_damaged_record_is_reported_and_a_later_one_refused(darknet, trained):
    path = Path("backup/net.model.json")
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"version": 2}))
    assert "a later darknet-py" in darknet(f"detect {FINAL} image.png", status=1).err
    path.write_text(json.dumps(content | {"models": [{}]}))
    assert "this is not a model's record" in run(darknet).err


def test_training_keeps_a_damaged_record_aside(darknet, trained):
    edit("backup/net.model.json", '"helmet"', '"hard hat')
    damaged = Path("backup/net.model.json").read_bytes()
    assert "it is now called net.model.json.damaged" in darknet(TRAIN).err
    assert Path("backup/net.model.json.damaged").read_bytes() == damaged
    assert find_record(FINAL).names == NAMES


def test_a_stored_record_of_version_1_is_read(project):
    shutil.copy(Path(__file__).with_name("version_1.model.json"), "start.model.json")
    model = load_model("start.weights")
    assert (model.plan, model.names) == (load_plan("net.cfg"), ["car", "bus", "dog"])


def test_checkpoints_from_before_records_can_be_given_one(trained):
    Path("backup/net.model.json").unlink()
    Path("backup/net_5.weights").write_bytes(FINAL.read_bytes()[:-400])
    plan = load_plan("net.cfg")
    for names in (NAMES, ["a", "b", "c"]):
        record_checkpoints([Path("backup/net_5.weights"), FINAL], plan, names, set())
    assert find_record(FINAL).names == NAMES
    assert not find_record(Path("backup/net_5.weights"))


def test_a_mean_keeps_the_record_and_a_backbone_needs_no_cfg(darknet, trained):
    darknet(f"average {FINAL} mean.weights {FINAL} {FINAL}")
    assert load_model("mean.weights").names == NAMES
    darknet(f"partial {FINAL} alone.conv.2 2")
    darknet(f"partial net.cfg {FINAL} usual.conv.2 2")
    assert Path("alone.conv.2").read_bytes() == Path("usual.conv.2").read_bytes()
    write_names(NAMES[::-1])
    darknet(f"{TRAIN} -seed 1")
    line = f"average net.cfg mixed.weights {FINAL} mean.weights"
    assert "its classes differ" in darknet(line, status=1).err


@needs_onnxruntime
def test_an_older_model_and_its_export_are_scored_by_name(darknet, trained):
    darknet(f"detect {FINAL} image.png -save_labels -overwrite -thresh .1")
    Path("classes.txt").unlink()
    before = Detector(FINAL).val("net.data").to_dict()
    darknet(f"export {FINAL} old.onnx")
    newer = ["helmet", "cap", "mask", "no_mask"]
    rows = [line.split(" ", 1) for line in Path("image.txt").read_text().splitlines()]
    Path("image.txt").write_text("".join(f"{newer.index(NAMES[int(n)])} {x}\n" for n, x in rows))
    write_names(newer)
    rewrite_cfg(*class_keys(load_plan("net.cfg"), 4))
    expected = precisions(before["classes"]) | {"cap": 0}
    assert len(set(expected.values())) == 4  # so that no two classes can be mistaken
    for model in (f"net.cfg {FINAL}", FINAL, "old.onnx"):
        result = darknet(f"detector map net.data {model} -out score.json")
        assert "it cannot find 'cap'" in result.err
        classes = json.loads(Path("score.json").read_text())["classes"]
        assert precisions(classes) == pytest.approx(expected)
    with pytest.warns(DarknetWarning, match="by name"):
        classes = Detector(FINAL).val("net.data").to_dict()["classes"]
    assert precisions(classes) == pytest.approx(expected)

    named = darknet("detector test net.data old.onnx image.png -ext_output -thresh .1")
    assert "it keeps its own" in named.err
    assert boxes(named) == boxes(darknet("detect old.onnx image.png -ext_output -thresh .1"))
    write_names(["cow", "hen", "pig", "ox"])
    assert "none of the model's" in darknet("detector map net.data old.onnx", status=1).err


@pytest.mark.parametrize(
    ("names", "others", "expected"),
    [
        ("mask no_mask", "no_mask mask", {0: 1, 1: 0}),
        ("mask", "no_mask", {}),
        ("cat boat class1", "car tree class2 goat", {}),
        ("boat form glass helmit", "goat from glasses helmet", {}),
        ("1-2 class_1 3_4 a-", "12 Class1 3-4 a", {1: 1, 2: 2}),
        ("motorbike pottedplant", "Potted_Plant motorcycle", {0: 1, 1: 0}),
        ("a A a", "A a a", {0: 1, 1: 0, 2: 2}),
    ],
)
def test_matching_classes(names, others, expected):
    assert matching_classes(names.split(), others.split()) == expected


def test_any_shuffle_of_names_is_undone():
    rng = np.random.default_rng(0)
    for _ in range(50):
        names = sorted({"".join(rng.choice([*"abc"], 4)) for _ in range(12)})
        others = rng.permutation(names).tolist()
        assert [others[new] for _, new in sorted(matching_classes(names, others).items())] == names
