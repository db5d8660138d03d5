"""`init` in a project that has been trained, from a trained model, and with -freeze."""

import os
import random
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.plan import load_plan
from darknet_py.cfg.size_note import size_keys_of
from darknet_py.data.dataset import Dataset as Images
from darknet_py.datasets.writers.unreviewed import note_unreviewed
from darknet_py.files.outputs import Outputs
from darknet_py.projects.check.findings import CheckResult
from darknet_py.projects.init.record import RECORD_NAME
from darknet_py.train.checkpoint.imprinting import imprinted
from darknet_py.weights.format import write_weights
from darknet_py.weights.model import load_model, save_model
from darknet_py.weights.official import OFFICIAL_FILES
from darknet_py.weights.record import find_record
from darknet_py.weights.tools import random_weights
from darknet_py.weights.transfer import carried_over
from tests.projects.datasets import BOX, Dataset
from tests.support import PARITY, edit, needs_onnxruntime

SHORT = "-quick -set net.max_batches=2 -set net.precise_bn=0"
CFG, FINAL = Path("set/start-set.cfg"), Path("set/backup/start-set_final.weights")


@pytest.fixture(autouse=True)
def f(project, monkeypatch):
    """A dataset, and beside it start.cfg: a whole model of a tiny network."""
    monkeypatch.setattr("darknet_py.train.monitoring.chart.save_chart", lambda *_: b"")
    monkeypatch.setattr(
        "darknet_py.cli.commands.init.check_project", lambda *_, **__: CheckResult()
    )
    monkeypatch.setattr("darknet_py.media.drawing._MOST_CAPTIONS", 0)  # they are slow to place
    shutil.copy("net.cfg", "start.cfg")
    Path("start.names").write_text("car\nbus\ndog\n")
    return dataset("set", ["mask", "car"])


def dataset(root, names, seed=0):
    folder = Dataset(root, seed)
    folder.images("{}.png", 10)
    folder.lines("classes.txt", names)
    return folder


def printed(result, command):
    """The arguments of the one command of this kind that `init` has printed."""
    [line] = [x for x in result.out.splitlines() if x.startswith(f"  darknet-py {command}")]
    return shlex.split(line, posix=os.name != "nt")[1:]


def train(darknet, result, *more, scores=False):
    words = [x for x in printed(result, "detector train") if scores or x != "-map"]
    return darknet("", *words, *more, "-workers", 0)


def boxes(darknet, line):
    result = darknet(f"{line} image.png -ext_output -thresh .1 -backend torch")
    found = [line for line in result.out.splitlines() if "left_x" in line]
    assert found
    return found


def in_project(darknet, weights):
    return boxes(darknet, f"detector test set/set.data {CFG} {weights}")


def listed(folder, split):
    return set(folder.read(f"{folder.root}_{split}.txt").split())


def forget_records():
    """Leaves the weights as version 0.4.0 did."""
    for path in [*Path("set").rglob("*.model.json"), *Path("set").rglob("*.trained.*")]:
        path.unlink()


def test_no_sequence_of_init_edits_and_train_changes_what_weights_find(darknet, f):
    rng, names, found = random.Random(0), ["mask", "car"], {}

    def init(flags=""):
        f.lines("classes.txt", names)
        return darknet(f"init set {SHORT} {flags}")

    def add_class():
        names.insert(rng.randrange(len(names)), f"class {len(names)}")
        init()

    def reorder():
        names.append(names.pop(0))
        init()

    def add_images():
        f.images("{}.png", rng.sample(range(10, 999), 4), "1 0.3 0.3 0.1 0.4\n")
        init()

    def move_backup():
        edit("set/set.data", "backup = backup", f"backup = {Path('set/other').resolve()}")

    def next_round(flags=""):
        train(darknet, init(flags))
        for path in Path("set").rglob("*_final.weights"):
            if path.read_bytes() not in found:
                found[path.read_bytes()] = in_project(darknet, path)

    steps = [
        add_class, reorder, add_images, move_backup, next_round, next_round, next_round,
        lambda: init("-anchors"),
        lambda: init(f"-width {rng.choice([64, 128])}"),
        lambda: init("-tile 64"),
        lambda: init("-model start.cfg -recipe darknet -set net.batch=4 -width 96 -height 64"),
        lambda: CFG.write_text(CFG.read_text().replace("[net]", "[net]\nhue=0.2\n#")),
    ]  # fmt: skip
    next_round("-model start.cfg")
    for step in rng.sample(steps, len(steps)):
        step()
        kept = {path.read_bytes(): path for path in Path("set").rglob("*_final.weights")}
        assert {data: in_project(darknet, path) for data, path in kept.items()} == found
    assert len(found) == 4


@pytest.mark.parametrize("backup", ["backup", "elsewhere"])
def test_weights_from_before_records_are_protected_by_the_next_init(darknet, f, backup):
    first = darknet(f"init set -model start.cfg {SHORT}")
    edit("set/set.data", "backup = backup", f"backup = {Path('set', backup).resolve()}")
    for seed in (1, 2):
        train(darknet, first, "-seed", seed)
    forget_records()
    before = {x: in_project(darknet, x) for x in Path("set").rglob("*_final.weights")}
    f.lines("classes.txt", ["car", "hat", "mask"])
    second = darknet("init set -quick -anchors -width 128")
    assert len(before) == 2
    assert {path: in_project(darknet, path) for path in before} == before
    assert Path(printed(second, "detector train")[4]).parent.name == backup


def test_a_dated_folder_that_is_older_than_the_cfg_gets_no_record(darknet):
    train(darknet, darknet(f"init set -model start.cfg {SHORT}"))
    train(darknet, darknet("init set -quick -anchors"))
    forget_records()
    darknet("init set -quick")
    [older] = Path("set/backup").glob("*/*_final.weights")
    assert find_record(FINAL)
    assert not find_record(older)


def test_a_damaged_record_stops_init_from_recording_another_cfg(darknet):
    train(darknet, darknet(f"init set -model start.cfg {SHORT}"))
    edit("set/backup/start-set.model.json", '"mask"', '"mask')
    assert "correct it, or delete it" in darknet("init set -quick", status=1).err


@needs_onnxruntime
@pytest.mark.parametrize("recipe", ["finetune", "darknet -set net.batch=4"])
def test_the_second_round_continues_with_a_whole_schedule(darknet, f, recipe):
    train(darknet, darknet(f"init set -model start.cfg {SHORT} -recipe {recipe}"), scores=True)
    f.images("new{}.png", 5)
    second = darknet("init set -quick")
    assert Path(printed(second, "detector train")[4]) == FINAL.with_stem("start-set_best")
    assert "starting at iteration 0" in train(darknet, second).out
    assert len(find_record(FINAL).trained_on) == len(listed(f, "train")) == 12
    assert "Nothing has changed" in darknet("init set -quick").out


def test_a_trained_cfg_keeps_its_size_until_another_is_asked_for(f, monkeypatch):
    def width(**options):
        f.init(**options)
        return load_plan(f.project.cfg).net.width

    before = width(overrides=["net.tile=32"])
    plan = load_plan(f.project.cfg)
    weights = Path("set/backup", f"{plan.name}_final.weights")
    arrays = random_weights(plan).layers
    write_weights(weights, ((plan.layers[index], x) for index, x in arrays.items()), 8)
    monkeypatch.setattr("darknet_py.projects.recipes.input_size._LEAST_SIZE", 500)
    assert width() == width(overrides=["net.tile=32"]) == before
    assert width(overrides=["net.tile=48"]) == width() > before


def test_images_that_the_starting_model_has_learnt_never_validate(darknet, f):
    train(darknet, darknet(f"init set -model start.cfg {SHORT}"))
    learnt = listed(f, "train")
    darknet(f"average {FINAL} mean.weights {FINAL} {FINAL}")
    other = dataset("other", ["mask", "car"])  # the same images
    other.init(model="mean.weights", seed=5)
    assert listed(other, "train") == learnt
    assert other.project.cfgs.plan.net.width == load_plan(CFG).net.width

    (other.root / RECORD_NAME).unlink()
    moved, *rest = sorted(learnt)
    other.lines("other_valid.txt", [moved, *listed(other, "valid")])
    other.lines("other_train.txt", rest)
    assert other.init(model="mean.weights")["trained_on"] == (1, 1)
    assert moved not in listed(other, "train") | listed(other, "valid")


def predict(folder, images):
    for image in images:
        label = (folder.root / image).with_suffix(".txt")
        note_unreviewed(label, label.read_text().splitlines(), "today")


def test_unreviewed_labels_never_validate_and_a_valid_image_waits(f):
    f.init()
    valid = listed(f, "valid")
    predict(f, [min(valid), *(new := f.images("new{}.png", 20))])
    assert f.init()["unreviewed"] == (1, 1)
    assert "unreviewed labels in 21 images" in f.warnings
    assert "deleting the .unreviewed file" in f.warnings
    f.init()
    assert listed(f, "valid") == valid - {min(valid)}
    assert listed(f, "train") >= {*new}
    assert min(valid) not in listed(f, "train")
    f.text(min(valid).replace(".png", ".txt"), BOX * 2)
    f.init()
    assert listed(f, "valid") == valid


@pytest.fixture
def voc():
    folder = Dataset("voc")
    folder.voc(5, label="king")
    folder.voc(range(5, 10), label="queen")
    folder.init()
    return folder


def test_a_class_that_is_added_to_converted_labels_is_known_and_unreviewed(darknet, voc):
    waiting = min(listed(voc, "valid"))
    save_model(load_model("start.cfg"), "dogs", Outputs())
    darknet(f"detect dogs.weights voc/{waiting} -save_labels -classes dog -thresh .05")
    assert voc.init()["unreviewed"][0] == 1
    assert waiting not in listed(voc, "valid") | listed(voc, "train")
    assert voc.names == ["king", "queen", "dog"]


def test_a_class_list_beside_new_label_files_extends_the_annotations_classes(voc):
    voc.images("more/{}.png", 2, "2 .5 .5 .3 .3")
    voc.voc([10], label="ace")
    voc.lines("more/classes.txt", ["queen", "king", "raccoon"])
    with pytest.raises(DarknetError, match="its class 0 is 'queen'"):
        voc.init()
    voc.lines("more/classes.txt", ["king", "queen", "raccoon"])
    for _ in range(2):
        voc.init()
        assert voc.names == ["king", "queen", "raccoon", "ace"]


@pytest.mark.parametrize("names", ["queen king", "queen", "king ace Queen"])
def test_a_reordered_names_file_is_refused(voc, names):
    voc.lines("voc.names", names.split())
    with pytest.raises(DarknetError, match="restore the order"):
        voc.init()


def test_old_weights_are_recorded_under_any_name_and_with_the_order_they_learnt(darknet, f):
    train(darknet, darknet(f"init set -model start.cfg {SHORT}"))
    forget_records()
    renamed = FINAL.rename(FINAL.with_stem("round1"))
    Path("set/backup/own_final.weights").write_bytes(renamed.read_bytes()[:-1] + b"1")
    shutil.copy(CFG, "set/own.cfg")
    FINAL.with_stem("start-set_last").unlink()
    for name in ("classes.txt", "set.names"):
        f.lines(name, ["car", "mask"])
    darknet("init set -quick -anchors -width 160")
    model = load_model(renamed)
    assert (model.names, model.plan.net.width) == (["mask", "car"], 96)
    assert not find_record(Path("set/backup/own_final.weights"))


def test_a_dataset_of_only_unreviewed_labels_is_refused(f):
    predict(f, [f"{number}.png" for number in range(10)])
    with pytest.raises(DarknetError, match="no image can validate, as unreviewed"):
        f.init()


@needs_onnxruntime
@pytest.mark.parametrize("base", ["start.cfg", PARITY / "yolov5/release-3.1.pt"], ids=["cfg", "pt"])
def test_the_printed_commands_add_a_class_and_then_another(darknet, base):
    size = {"width": 64, "height": 64}
    old = load_model(base).names
    first = (base, "start.weights", old) if base == "start.cfg" else (base,)
    before = Detector(*first, **size)("image.png", 0.001)
    for seed, name in enumerate(["fox", "owl"]):
        dataset(name, [name], seed)
        darknet(f"init {name} -model {base} -freeze {SHORT} -width 64 -height 64")
        result = darknet(f"init {name} -quick")  # it remembers all of that
        train(darknet, result, scores=True)
        darknet("", *printed(result, "merge"))
        assert "Nothing has changed" in darknet(f"init {name} -quick").out
        base = f"{name}/merged.weights"
    merged = Detector(base)
    after = merged("image.png", 0.001, classes=old)
    assert merged.names == [*old, "fox", "owl"]
    assert len(after) == len(before) > 0
    assert np.allclose(before.xyxy, after.xyxy, atol=1e-3)

    dataset("all", ["owl", "car"], 9)
    result = darknet(f"init all -model {base} {SHORT}")
    assert "Loaded all" in train(darknet, result).out
    assert not load_plan("all/merged-all.cfg").frozen_count


@pytest.mark.parametrize(
    "model", [x.model for name, x in OFFICIAL_FILES.items() if name.endswith(".weights")]
)
def test_every_official_detector_gets_a_branch_of_its_own_size(model):
    folder = dataset("fox", ["fox"])
    folder.init(model=model, freeze=True, decodes=False)
    plan, official = folder.project.cfgs.plan, load_plan(f"cfg/{model}.cfg")
    assert 0 < plan.frozen_count < plan.heads[0].index - 1
    assert size_keys_of(plan) == size_keys_of(official)


def test_a_new_class_starts_from_the_old_ones_that_it_is_mistaken_for():
    old = load_model("start.cfg")
    for head in old.plan.heads:  # it sees a dog in every cell
        arrays = old.weights.layers[head.index - 1]
        arrays["kernel"] *= 0.01
        arrays["bias"].reshape(3, -1)[:] = [0, 0, 0, 0, 5, -9, -9, 5]
    plan = old.plan.with_keys(class_keys(old.plan, 2))
    # No anchor comes near the second class's box.
    truths = np.array([[0.5, 0.5, 0.3, 0.6, 0], [0.5, 0.5, 0.01, 0.01, 1]], "f4")
    images = Images(Path(), [Path("image.png")], [truths])
    start = carried_over(old, plan, ["fox", "ant"])
    weights = imprinted(start, plan, old, [0, 1], images)
    for head in plan.heads:
        after, before, known = (
            x.layers[head.index - 1]["kernel"].reshape(3, -1, 16)
            for x in (weights, start, old.weights)
        )
        assert np.array_equal(after[:, 5], known[:, 7])
        assert np.array_equal(np.delete(after, 5, 1), np.delete(before, 5, 1))


def test_what_could_not_be_merged_is_refused_before_training(f):
    with pytest.raises(DarknetError, match="finds 'car' already"):
        f.init(model="start.cfg", freeze=True)
    with pytest.raises(DarknetError, match="has no official weights"):
        f.init(model="yolov4-tiny-3l", freeze=True)


@pytest.mark.parametrize("recipe", ["finetune", "darknet -set net.batch=4"])
def test_a_grey_network_starts_from_colour_weights(darknet, recipe):
    result = darknet(f"init set -model start.cfg {SHORT} -set net.channels=1 -recipe {recipe}")
    train(darknet, result)
    assert load_model(FINAL).plan.net.channels == 1
