"""A training run, from the first check to the final weights."""

import copy
import math
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py.data.faults import BAD_FILES, log_faults
from darknet_py.data.randomness import Stream, generator
from darknet_py.errors import DarknetError, warn
from darknet_py.infer.runtime import Runtime
from darknet_py.infer.torch_engine import TorchEngine
from darknet_py.nn.compute import choose_compute
from darknet_py.train.chart import Chart
from darknet_py.train.checkpoints import Checkpoints
from darknet_py.train.events import Evaluation, Iteration, Listener
from darknet_py.train.job import Job
from darknet_py.train.learner import Learner
from darknet_py.train.loader import MiniBatch, default_workers, loading
from darknet_py.train.preflight import require_trainable
from darknet_py.train.previews import PREVIEWED_IMAGES, write_previews
from darknet_py.train.rates import learning_rate
from darknet_py.train.schedule import Schedule, validation_interval
from darknet_py.train.start import starting_network
from darknet_py.train.tasks import task_for

_CHART_INTERVAL = 100


class Outcome(NamedTuple):
    weights: Path
    finished: bool  # False if the listener stopped the run


class Run:
    def __init__(self, job: Job, listener: Listener) -> None:
        """Reads and checks everything, so that a doomed run stops before it changes a file."""
        self._job, self._listener = job, listener
        plan, data = job.plan, job.data
        require_trainable(plan)
        self._compute = choose_compute(job.device, job.precision, training=True)
        # As `detector map` would choose, so that the two print the same score.
        self._scoring_compute = choose_compute(job.device, job.precision, training=False)
        self._network = starting_network(job, listener)
        self._task = task_for(job)
        self._learner = Learner(self._network, self._compute)
        self._checkpoints = Checkpoints(data, plan)

        interval = validation_interval(plan, len(self._task.batches.dataset), job.validation_epochs)
        self._schedule = Schedule(plan, job.seed, interval if job.validate else None)
        done = plan.net.iterations_done(self._network.seen)
        self._iterations = range(done + 1, plan.net.max_batches + 1)
        self._chart = Chart(plan, self._iterations.start, self._task.metric)
        self._previous: Iteration | None = None
        self._pace = 0.0  # seconds per iteration, smoothed
        self._best = 0.0
        self._previews_left = PREVIEWED_IMAGES if job.show_images else 0
        self._unreadable: set[str] = set()

    def train(self) -> Outcome:
        job = self._job
        workers = default_workers(self._compute) if job.workers is None else job.workers
        self._listener.on_note(
            f"Training {job.plan.name} on {len(self._task.batches.dataset)} images, "
            f"on {self._compute}, with seed {job.seed}."
        )
        seen_at_start = self._network.seen
        make = self._task.batches
        with loading(make, self._schedule, self._iterations, workers, self._compute) as batches:
            for number in self._iterations:
                self._iterate(number, batches)
                if number == self._iterations.start:
                    # Only now: a run that fails at once, as for lack of memory, moves nothing.
                    self._claim_backup_folder(seen_at_start)
                for path in self._checkpoints.due(number):
                    self._save(path)
                is_last = number == self._iterations[-1]
                if not is_last and self._listener.wants_to_stop():
                    self._save(self._checkpoints.path("last"))
                    self._chart.save()
                    return Outcome(self._checkpoints.path("last"), finished=False)
                if self._schedule.validates(number):
                    self._validate(number)
                if is_last or number % _CHART_INTERVAL == 0:
                    self._chart.save()
        return Outcome(self._checkpoints.path("final"), finished=True)

    def _iterate(self, number: int, batches: Iterator[MiniBatch]) -> None:
        net, seed = self._job.plan.net, self._job.seed
        started = time.perf_counter()
        rate = learning_rate(net, number, seed)
        torch.manual_seed(generator(seed, Stream.TORCH, number).integers(2**63))
        loss = self._learner.iterate(number, rate, self._take(number, batches)).item()
        if not math.isfinite(loss):
            raise DarknetError(
                f"the loss became {loss} at iteration {number}; lower learning_rate or lengthen "
                "burn_in. The checkpoints written before it are kept",
                net.place_of("learning_rate"),
            )
        seconds = time.perf_counter() - started

        # A plain mean at first, so that the slow first iteration is soon forgotten.
        self._pace += (seconds - self._pace) / min(100, max(1, number - self._iterations.start))
        self._previous = Iteration(
            number=number,
            total=net.max_batches,
            epochs=self._network.seen / len(self._task.batches.dataset),
            loss=loss,
            average_loss=0.9 * self._previous.average_loss + 0.1 * loss if self._previous else loss,
            rate=rate,
            size=self._schedule.size_at(number),
            images=net.images_per_iteration,
            seconds=seconds,
            seconds_left=self._pace * (net.max_batches - number),
        )
        self._chart.add_loss(self._previous.average_loss)
        self._listener.on_iteration(self._previous)

    def _take(self, number: int, batches: Iterator[MiniBatch]) -> Iterator[tuple[Tensor, Tensor]]:
        net = self._job.plan.net
        for subdivision, batch in enumerate(islice(batches, net.subdivisions)):
            if unreadable := set(batch.unreadable) - self._unreadable:
                self._unreadable |= unreadable
                log_faults(BAD_FILES, sorted(unreadable))
                warn(
                    f"unreadable images are skipped (see {BAD_FILES})",
                    self._task.batches.dataset.source,
                )
            if self._previews_left > 0:
                write_previews(batch, number, subdivision * net.mini_batch, self._task)
                self._previews_left -= net.mini_batch
            yield batch.images, batch.truths

    def _claim_backup_folder(self, seen: int) -> None:
        if aside := self._checkpoints.set_aside_other_runs(self._job.weights, seen):
            self._listener.on_note(
                f"Earlier checkpoints that this run would overwrite are now in {aside}."
            )
        best = self._checkpoints.path("best")
        if self._job.validate and best.exists():
            # Darknet forgets the best score on resuming, and overwrites _best with a worse one.
            engine = Runtime(self._job.device, self._job.precision, "torch").load(
                self._job.plan, best
            )
            self._best = self._task.score(engine)[0]
            self._listener.on_note(
                f"{best} scores {self._best:.2%}; only a better one replaces it."
            )

    def _save(self, path: Path) -> None:
        self._network.save_weights(path)
        if path == self._checkpoints.path("last") and self._learner.average.has_started:
            self._learner.average.save_weights(self._checkpoints.path("ema"))

    def _validate(self, number: int) -> None:
        task = self._task
        value, details = task.score(
            TorchEngine(copy.deepcopy(self._network), self._scoring_compute)
        )
        is_best = value >= self._best
        if is_best:
            self._best = value
            self._network.save_weights(self._checkpoints.path("best"))
        self._chart.add_score(number, value)
        self._listener.on_evaluation(
            Evaluation(number, task.metric, value, details, task.names, self._best, is_best)
        )
