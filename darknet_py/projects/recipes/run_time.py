"""How long a training run takes here, and how long a run fits a given time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from darknet_py.cfg.plan import Plan
from darknet_py.data.dataset import Dataset
from darknet_py.errors import DarknetError
from darknet_py.projects.recipes.job import Job
from darknet_py.train.schedule import validation_interval

# Trains for about so many seconds, and returns the seconds for each image. The command supplies it.
TimeTraining = Callable[[Plan, Dataset, float], float]

_START_SECONDS = 5  # to import torch, read the labels and load the weights
_SECONDS_PER_SCORE = 1.5  # to build the network for inference, save it and draw the chart
_FORWARD_SHARE = 0.25  # of training's time for an image, that only running it takes
_SECONDS_TO_ESTIMATE, _SECONDS_TO_MEASURE = 1, 6  # for a printed time, and for -minutes
_TRIAL_EPOCHS = 10  # the length from which -minutes starts its search


@dataclass
class RunTimer:
    """Times the training of one job, and keeps the last speed that it has measured."""

    job: Job
    valid_images: int
    time_training: TimeTraining | None
    _seconds_per_image: float = 0

    def estimate_seconds(self, plan: Plan) -> float:
        """The whole run of `plan`, with -map."""
        if not self._seconds_per_image:
            self._measure(plan, _SECONDS_TO_ESTIMATE)
        images = plan.net.images_in_run
        return images * self._seconds_per_image + self._overhead(plan)

    def fit_epochs(self, seconds: float, plan_for: Callable[[float], Plan]) -> float:
        """The epochs that take so many `seconds`. `plan_for` gives the plan for a length."""
        plan, timed_batch = plan_for(_TRIAL_EPOCHS), 0
        for _ in range(3):  # the batch and the number of scores change with the length
            if plan.net.batch != timed_batch:
                self._measure(plan, _SECONDS_TO_MEASURE)
                timed_batch = plan.net.batch
            images = (seconds - self._overhead(plan)) / self._seconds_per_image
            if images < plan.net.images_per_iteration:
                cause = f"starting and scoring alone take about {self._overhead(plan):.0f} seconds"
                raise DarknetError(f"{cause}; give more -minutes, or a smaller -width and -height")
            plan = plan_for(epochs := images / len(self.job.samples(plan.net)))
        return epochs

    def _measure(self, plan: Plan, seconds: float) -> None:
        assert self.time_training
        self._seconds_per_image = self.time_training(plan, self.job.dataset, seconds)

    def _overhead(self, plan: Plan) -> float:
        interval = validation_interval(plan, len(self.job.dataset))
        images = _FORWARD_SHARE * (self.valid_images + plan.net.precise_bn)
        per_score = _SECONDS_PER_SCORE + images * self._seconds_per_image
        return _START_SECONDS + math.ceil(plan.net.max_batches / interval) * per_score
