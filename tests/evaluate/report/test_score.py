import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.cfg.class_names import distinct_names
from darknet_py.evaluate.mean_ap import Criteria
from tests.evaluate.report.scenes import HALF_OFF_A, NEAR_A, A, B, C, labels, random_scenes, scored

FOUND_B = (B, 0, 0.5)


@pytest.mark.parametrize(
    ("kind", "detections", "cost"),
    [
        ("missed", [FOUND_B], 1 / 2),
        ("background", [(C, 0, 0.9), (A, 0, 0.8), FOUND_B], 1 / 3),
        ("wrong_class", [(A, 1, 0.9), FOUND_B], 1 / 2),
        ("loose_box", [(HALF_OFF_A, 0, 0.9), FOUND_B], 3 / 4),
        ("duplicate", [(A, 0, 0.9), (NEAR_A, 0, 0.8), FOUND_B], 1 / 6),
    ],
)
def test_a_lone_error_costs_all_that_is_lost_and_is_counted_once(kind, detections, cost):
    score = scored(([(A, 0), (B, 0)], detections))
    assert score.classes["cat"]["ap"] == pytest.approx(1 - cost)
    for name, error in score.errors.items():
        assert error["classes"]["cat"]["cost"] == pytest.approx(cost * (name == kind))
        assert error["cost"] == pytest.approx(cost / 3 * (name == kind))
        assert error["count"] == (name == kind)
    assert score.images[0]["kinds"] == {kind: {"cat": 1}}


def test_a_class_that_is_never_found_loses_all_to_misses():
    assert scored(([(A, 1)], [])).errors["missed"]["classes"]["dog"] == {"cost": 1, "count": 1}


def test_a_faint_match_is_missed_at_the_threshold_but_costs_no_ap():
    missed = scored(([(A, 0)], [(A, 0, 0.1)])).errors["missed"]
    assert (missed["count"], missed["cost"]) == (1, 0)


def test_a_match_of_a_difficult_box_is_no_error():
    score = scored(([(A, 0)], [(B, 0, 0.9), (A, 0, 0.8)]), difficult=labels((B, 0)))
    assert score.images[0]["errors"] == 0 and score.thresholds["best"]["f1"] == 1
    assert not score.suspects


@pytest.mark.parametrize(("seed", "criteria"), [(0, Criteria()), (1, Criteria(0.3, 0.6, 101))])
def test_the_facts_agree_with_each_other(seed, criteria):
    score = scored(*random_scenes(seed), criteria=criteria)
    facts = json.loads(json.dumps(score.to_dict(), allow_nan=False))
    assert facts == score.to_dict()
    assert (facts["precision"], facts["f1"]) == pytest.approx((score.precision, score.f1))

    errors = [image["errors"] for image in facts["images"]]
    assert errors == sorted(errors, reverse=True)
    assert sum(errors) == sum(error["count"] for error in facts["errors"].values())
    assert (
        sum(one["count"] for one in facts["confusions"]) == facts["errors"]["wrong_class"]["count"]
    )
    for error in facts["errors"].values():
        assert error["count"] > 0
        for name, one in error["classes"].items():
            assert -1e-12 <= one["cost"] <= 1 - facts["classes"][name]["ap"] + 1e-12
    for key in ("truths", "tp", "fp"):
        by_image = sum(image[key] for image in facts["images"])
        assert by_image == sum(size[key] for size in facts["sizes"].values())


def test_each_point_of_a_curve_is_the_tally_of_the_detections_above_it():
    scenes = random_scenes(2)
    score = scored(*scenes)
    for at in (0, 24, 69, 98):
        thresh = score.thresholds["curve"]["threshold"][at]
        kept = [(truths, [x for x in found if x[2] > thresh]) for truths, found in scenes]
        tally = scored(*kept, criteria=Criteria(thresh=0)).to_dict()
        for key in ("precision", "recall", "f1"):
            assert score.thresholds["curve"][key][at] == pytest.approx(tally[key], abs=1e-6)
            of_dogs = score.thresholds["classes"]["dog"]["curve"][key][at]
            assert of_dogs == pytest.approx(tally["classes"]["dog"][key], abs=1e-6)


def test_darknets_f1_is_known_for_any_threshold():
    scenes, difficult = random_scenes(3), labels(([0.4, 0.4, 0.25, 0.25], 0))
    scorer = scored(*scenes, difficult=difficult).scorer
    for thresh in (0.05, 0.4, 0.9):
        again = scored(*scenes, criteria=Criteria(thresh=thresh), difficult=difficult)
        assert scorer.f1_at(thresh) == pytest.approx(again.f1)


def test_the_best_threshold_lies_midway_between_true_and_false():
    cats, dogs = [(A, 0, 0.8), (C, 0, 0.6)], [(B, 1, 0.3), (C, 1, 0.1)]
    thresholds = scored(([(A, 0), (B, 1), (C, 2)], cats + dogs)).thresholds
    best = {name: one["best"] for name, one in thresholds["classes"].items()}
    assert best["cat"] == {"threshold": 0.7, "precision": 1, "recall": 1, "f1": 1}
    assert (best["dog"]["threshold"], best["bird"]) == (0.2, None)
    assert thresholds["best"]["threshold"] == 0.2


def test_sizes_are_areas_in_the_source_image():
    small, large = [0.5, 0.5, 0.05, 0.05], [0.5, 0.5, 0.5, 0.5]
    sizes = scored(([(small, 0), (large, 0), (A, 1)], [(large, 0, 0.9), (A, 1, 0.1)])).sizes
    assert [(x["mean_ap"], x["recall"]) for x in sizes.values()] == [(0, 0), (1, 0), (1, 1)]
    assert sizes["medium"]["classes"] == {"dog": {"ap": 1, "truths": 1}}


def test_nothing_labelled_and_nothing_found_has_facts_too():
    facts = scored(([], [])).to_dict()
    assert facts["thresholds"]["best"] is None and facts["sizes"]["small"]["mean_ap"] is None
    assert np.isfinite([error["cost"] for error in facts["errors"].values()]).all()


@given(st.lists(st.sampled_from(["", "a", "b", "a#0", "a#1", "#0"]), max_size=6))
def test_every_class_gets_a_name_of_its_own(names):
    distinct = distinct_names(names)
    assert len(set(distinct) - {""}) == len(names)
    assert all(new.startswith(old) for old, new in zip(names, distinct, strict=True))
    assert distinct_names(distinct) == distinct
