import pytest

from tests.evaluate.report.scenes import HALF_OFF_A, A, B, C, scored

FOUND = [(A, 0, 0.9), (B, 1, 0.9)]
CLEAN = [([(A, 0), (B, 1)], FOUND)] * 20
TINY = [0.5, 0.5, 0.01, 0.01]


@pytest.mark.parametrize(
    ("kind", "truths", "label", "detection"),
    [
        ("missing", [(B, 1)], None, ("cat", A)),
        ("spurious", [(A, 0), (B, 1), (C, 1)], ("dog", C), None),
        ("repeated", [(A, 0), (B, 1), (A, 0)], ("cat", A), None),
        ("empty", [(A, 0), (B, 1), ([0.5, 0.5, 0, 0], 2)], ("bird", [0.5, 0.5, 0, 0]), None),
        ("wrong_class", [(A, 2), (B, 1)], ("bird", A), ("cat", A)),
        ("misplaced", [(HALF_OFF_A, 0), (B, 1)], ("cat", HALF_OFF_A), ("cat", A)),
    ],
)
def test_a_planted_mistake_is_the_only_suspect(kind, truths, label, detection):
    [suspect] = scored(*CLEAN, (truths, FOUND)).suspects
    assert (suspect["file"], suspect["kind"]) == ("image20.png", kind)
    assert suspect["suspicion"] > 0.7
    boxes = [one and (one["class"], one["box"]) for one in map(suspect.get, ("label", "detection"))]
    assert boxes == [label, detection]


def test_a_detection_of_a_neighbour_does_not_vouch_for_a_spurious_label():
    [suspect] = scored(*CLEAN, ([(A, 0), (B, 1), (HALF_OFF_A, 0)], FOUND)).suspects
    assert (suspect["kind"], suspect["label"]["box"]) == ("spurious", HALF_OFF_A)


def test_the_firmest_contradiction_comes_first():
    suspects = scored(*(([], [(A, 0, x)]) for x in (0.5, 0.9, 0.2, 0.7)), *CLEAN).suspects
    assert [one["file"] for one in suspects] == ["image1.png", "image3.png", "image0.png"]


@pytest.mark.parametrize("unseen", [(TINY, 0), (C, 2)], ids=["size", "class"])
def test_objects_that_the_detector_never_sees_are_not_accused(unseen):
    assert not scored(*[([(A, 0), (B, 1), unseen], FOUND)] * 70).suspects


@pytest.mark.parametrize(
    "detections",
    [[*FOUND, (C, 0, 0.9)], FOUND[1:], [(A, 2, 0.9), FOUND[1]], [(HALF_OFF_A, 0, 0.9), FOUND[1]]],
    ids=["missing", "spurious", "wrong_class", "misplaced"],
)
def test_a_detector_that_is_often_wrong_accuses_little(detections):
    wrong = [([(A, 0), (B, 1)], detections)]
    assert len(scored(*CLEAN * 3, *wrong * 3).suspects) == 3
    assert not scored(*(CLEAN[:1] + wrong * 3) * 30).suspects


@pytest.mark.parametrize("flaw", [(B, 2, 0.6), (A, 0, 0.55), (C, 0, 0.05)], ids=str)
def test_a_detector_that_invents_no_objects_finds_a_missing_label_whatever_its_other_flaws(flaw):
    found = [(A, 0, 0.6), (B, 1, 0.9)]
    flawed = [([(A, 0), (B, 1)], [*found, flaw])] * 70
    [suspect] = scored(*flawed, ([(B, 1)], found)).suspects
    assert (suspect["file"], suspect["kind"]) == ("image70.png", "missing")


def test_two_guesses_at_an_unlabelled_object_ask_for_one_label():
    guesses = [(A, 0, 0.9), ([0.2, 0.27, 0.2, 0.2], 0, 0.8), (A, 1, 0.7)]
    assert [one["detection"]["score"] for one in scored(*CLEAN, ([], guesses)).suspects] == [0.9]


def test_a_second_guess_at_a_found_object_is_no_accusation():
    assert not scored(*CLEAN, ([(A, 0)], [(A, 0, 0.9), (A, 1, 0.8)])).suspects


def test_a_faint_other_class_at_a_label_adds_to_the_doubt_of_seeing_nothing_there():
    nothing, other_class = ([(C, 1)], []), ([(C, 1)], [(C, 0, 0.2)])
    suspects = scored(*CLEAN, nothing, other_class).suspects
    assert [one["kind"] for one in suspects] == ["wrong_class", "spurious"]


def test_a_part_of_a_labelled_object_ranks_below_an_unlabelled_one():
    part = [0.2, 0.2, 0.05, 0.05]
    suspects = scored(*CLEAN, ([(A, 0)], [(A, 0, 0.9), (part, 0, 0.9), (B, 0, 0.6)])).suspects
    assert [one["detection"]["box"] for one in suspects] == [B, part]


def test_an_unreadable_image_accuses_no_label():
    score = scored(*CLEAN, ([(A, 0)], []))
    score.results[-1] = score.results[-1]._replace(size=None)
    assert not score.suspects
    assert score.images[0]["unreadable"] and score.images[0]["kinds"] == {"missed": {"cat": 1}}
