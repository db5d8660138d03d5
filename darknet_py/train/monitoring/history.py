"""A run's average loss and its scores so far, and its speed."""

from array import array

import numpy as np

from darknet_py.train.checkpoint.state import Arrays


class History:
    """What the chart shows: the average loss at each iteration, and the validation scores."""

    def __init__(self) -> None:
        self.iterations, self.losses = array("q"), array("d")
        self.scores: dict[int, float] = {}

    def add_loss(self, iteration: int, loss: float) -> None:
        """`losses` keeps Darknet's running average, not the loss itself."""
        self.iterations.append(iteration)
        self.losses.append(0.9 * self.losses[-1] + 0.1 * loss if self.losses else loss)

    def add_score(self, iteration: int, score: float) -> None:
        self.scores[iteration] = score

    def late_gain(self, total: int) -> float:
        """How much the best score rose in the last third of a run of `total` iterations."""
        earlier = [score for number, score in self.scores.items() if 3 * number <= 2 * total]
        return max(self.scores.values()) - max(earlier) if earlier else 0

    def state(self) -> Arrays:
        return {
            "history/iterations": np.array(self.iterations),
            "history/losses": np.array(self.losses),
            "history/scores": np.array(list(self.scores.items()), float).reshape(-1, 2),
        }

    def restore(self, arrays: Arrays) -> None:
        self.iterations = array("q", arrays["history/iterations"].tolist())
        self.losses = array("d", arrays["history/losses"].tolist())
        self.scores = {int(number): score for number, score in arrays["history/scores"].tolist()}


class Pace:
    """The mean duration of recent steps, for the estimate of the time left."""

    def __init__(self) -> None:
        self._steps, self._seconds = 0, 0.0

    def add(self, seconds: float) -> float:
        """Returns the new mean. The second step replaces the first, which is always slow."""
        self._seconds += (seconds - self._seconds) / min(100, max(1, self._steps))
        self._steps += 1
        return self._seconds
