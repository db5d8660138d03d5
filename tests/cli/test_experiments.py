import re
import time
from pathlib import Path

import pytest

from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.experiments.ablation import Result, table
from darknet_py.experiments.hashes import short_hash
from darknet_py.experiments.presets import PRESETS
from darknet_py.media.images import read_image
from darknet_py.train.config import TrainConfig
from darknet_py.train.preflight import require_trainable
from tests.support import start

FILES = "net.data net.cfg start.weights -set net.max_batches=3 -workers 0"
PRESETS_OF_VERSION_0_2 = {
    "detector": "375bc872",
    "neck": "2c732742",
    "mini-batch": "b96b0afc",
    "classifier": "a2a2350a",
}


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr("darknet_py.train.monitoring.chart.save_chart", lambda *_: b"")


def stop_in_training(monkeypatch, at):
    asked = iter(range(at))
    monkeypatch.setattr(
        "darknet_py.cli.output.training.Display.wants_to_stop", lambda _: next(asked, None) is None
    )


def test_evolve_resumes_and_writes_the_best_cfg_and_a_plot(darknet, project, monkeypatch):
    line = f"evolve {FILES} -population 2 -vary 0.activation=leaky,mish -vary yolo.iou_thresh="
    with monkeypatch.context() as patch:
        stop_in_training(patch, 13)
        stopped = darknet(f"{line} -trials 4", status=130)
    assert stopped.out.count("Finished") == 2
    assert "learning_rate=0.001 " in stopped.out and "iou_thresh" not in stopped.out
    iterations = []
    monkeypatch.setattr("darknet_py.cli.output.training.Display.on_iteration", iterations.append)
    output = darknet(f"{line} -trials 4").out
    assert 3 <= len(iterations) < 6  # the stopped trial goes on from its checkpoint
    assert ("2 of 4 trials are done" in output, output.count("Finished")) == (True, 2)
    best = dict(re.findall(r"(\S+)=(\S+)", output.partition("The best")[2]))
    [cfg], [plot] = (list(Path("backup").glob(f"*/net-evolved.{x}")) for x in ("cfg", "png"))
    plan = load_plan(cfg)
    assert (plan.net.momentum, plan.layers[0].activation) == (
        float(best["net.momentum"]),
        best["0.activation"],
    )
    assert read_image(plot).std() > 0


def test_a_killed_trial_is_taken_over_and_a_draw_that_cannot_train_scores_0(darknet, project):
    line = f"evolve {FILES} -set net.max_batches=30 -trials 3 -vary net.width=96:112 -nogpu"
    with start(line) as process:
        while not list(Path().glob("backup/*/trial_0/*.csv")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    result = darknet(line)
    assert re.search("Finished trial 0: .*learning_rate=0.001 .*width=96", result.out)
    assert "scores 0" in result.err
    assert not list(Path().glob("backup/*/trial_*"))


def test_workers_share_a_search_without_repeating_a_trial(project):
    workers = [start(f"evolve {FILES} -trials 4 -nogpu") for _ in range(2)]
    outputs = "".join(worker.communicate()[0] for worker in workers)
    trials = dict(re.findall(r"Finished trial (\d+): .* with (.*)", outputs))
    assert len(trials) == outputs.count("Finished") in (4, 5)
    assert len(set(trials.values())) == len(trials)


def test_ablate_resumes_where_it_stopped_with_the_same_table(darknet, project, monkeypatch):
    words = (
        f"ablate {FILES} -seeds 2 -set yolo.jitter=.3",
        "-variant",
        "wild: net.learning_rate=1e30",
    )
    with monkeypatch.context() as patch:
        stop_in_training(patch, 1)
        darknet(*words, status=130)
    assert list(Path("backup").rglob("net_last.state"))
    resumed = darknet(*words).out
    weights = {path: path.read_bytes() for path in Path("backup").rglob("net_final.weights")}
    assert (
        re.search(r"\| baseline +(\| \S+ ± \S+ +){3}\| 2 ", resumed)
        and "0 of 2; the rest diverged" in resumed
    )
    assert "Training" not in darknet(*words).out
    Path("backup").rename("earlier")
    assert darknet(*words).out == resumed
    assert {path: path.read_bytes() for path in weights} == weights != {}
    Path("image.txt").write_text("1 .5 .5 .9 .9")
    assert darknet(*words).out.count("Training") == 4


def test_the_table_has_the_mean_and_the_standard_deviation():
    results = [Result("a|b", seed, {"AP": value}) for seed, value in enumerate((0.1, 0.2, 0.3))]
    assert table(results).splitlines()[2] == "| a\\|b    | 20.0 ± 10.0 | 3     |"


@pytest.mark.parametrize("name", PRESETS)
def test_each_presets_rows_differ_can_train_and_keep_their_text(project, name):
    plan = load_plan("net.cfg", ["net.batch=8", "yolo.train_rule=yolov5"])
    plan = load_plan("cfg/csresnext50.cfg") if name == "classifier" else plan
    variants = list(PRESETS[name](TrainConfig(load_data_file("net.data"), plan)).values())
    for number, variant in enumerate(variants):
        require_trainable(variant)
        assert variant not in variants[:number]
    # The rows' texts name their folders. With other texts, stored ablations would train again.
    assert short_hash([variant.text() for variant in variants]) == PRESETS_OF_VERSION_0_2[name]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evolve", "-vary", "net.hue=1:0"], "two rising numbers"),
        (["evolve", "-vary", "net.heu=0:1"], "did you mean hue"),
        (["ablate"], "give a -preset"),
        (["ablate", "-preset", "detector", "-only", "X"], "use baseline, S, M"),
        (["ablate", "-variant", "a: net.batch=1"], "testing form"),
    ],
)
def test_mistakes_stop_it_before_any_training(darknet, project, words, message):
    result = darknet(f"{words[0]} {FILES}", *words[1:], status=1)
    assert (message in result.err, "Training" in result.out) == (True, False)
