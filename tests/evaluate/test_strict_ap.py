import numpy as np
import pytest

from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.evaluate.mean_ap import Criteria, Scorer


def scene(rng):
    """Up to three noisy detections for each box. The last two boxes are difficult."""
    count = rng.integers(2, 9)
    truths = np.column_stack([rng.uniform(0.1, 0.6, (count, 4)), rng.integers(3, size=count)])
    seen = truths.repeat(rng.integers(4, size=count), axis=0)
    boxes = seen[:, :4] + rng.normal(0, 0.02, (len(seen), 4))
    scores = (seen[:, 4:] == range(3)) * rng.random((len(seen), 1))
    truths = truths.astype("f4")
    return ScoredBoxes(boxes.astype("f4"), scores.astype("f4")), truths[:-2], truths[-2:]


@pytest.mark.parametrize("points", [0, 101])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_mean_of_darknets_map_at_ten_thresholds(seed, points):
    rng = np.random.default_rng(seed)
    scenes, scores = [scene(rng) for _ in range(20)], []
    for percent in range(50, 100, 5):
        scorer = Scorer(3, Criteria(percent / 100, points=points))
        for one in scenes:
            scorer.add(*one)
        scores.append(scorer.score())
    assert scores[0].mean_ap > scores[5].mean_ap > scores[-1].mean_ap
    halves = [Scorer(3, Criteria(points=points)) for _ in "ab"]
    for number, one in enumerate(scenes):
        halves[number // 10].add(*one)
    assert Scorer.merge(*halves).strict_ap() == pytest.approx(np.mean([x.mean_ap for x in scores]))
