"""The training loop. It alone owns the iteration count and the history."""

import math
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, Diverged, counted, warn
from darknet_py.infer.runtime import Runtime
from darknet_py.nn.device.choice import choose_compute
from darknet_py.train.checkpoint.folder import BackupFolder
from darknet_py.train.checkpoint.saver import RunWeights, Snapshot
from darknet_py.train.checkpoint.start import read_start, starting_network
from darknet_py.train.checkpoint.state import RunState
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.ranks import ALONE, LostContact, Ranks
from darknet_py.train.fast.choice import choose_fast_paths, describe_hardware
from darknet_py.train.fast.paths import PLAIN, FastPaths
from darknet_py.train.fast.step import FastStep
from darknet_py.train.loader import IterationBatch, Loader
from darknet_py.train.monitoring.events import Callback, Iteration
from darknet_py.train.monitoring.history import History, Pace
from darknet_py.train.monitoring.logs import require_tensorboard
from darknet_py.train.precise_bn import PreciseStatistics
from darknet_py.train.rates import learning_rate
from darknet_py.train.schedule import Schedule, validation_interval
from darknet_py.train.step import TrainStep
from darknet_py.train.tasks import task_for
from darknet_py.train.writer import RunWriter, Writer, save_for_dead_leader

_CHART_INTERVAL = 100
_MOST_SKIPPED = 5  # iterations in a row whose loss is not finite
_RISING = 0.01  # a late gain in the score that is more than its noise


class TrainResult(NamedTuple):
    """How a run ended."""

    weights: Path
    finished: bool  # False if the callback stopped the run
    plan: Plan  # with the anchors that the weights have learnt
    is_leader: bool  # only that process has written the files
    is_improving: bool = False  # it has finished, but its score was still rising


class Trainer:
    """Trains one network in one process. With several devices, each process has its own."""

    def __init__(self, config: TrainConfig, callback: Callback, ranks: Ranks = ALONE) -> None:
        """Reads and checks everything, so that a doomed run stops before it changes a file."""
        self._config, self._ranks, self._wants_to_stop = config, ranks, callback.wants_to_stop
        # Only the first process reports and writes files.
        self._callback = callback = callback if ranks.is_leader else Callback()
        if config.tensorboard:
            require_tensorboard()
        self.compute = choose_compute(config.device, config.precision, training=True)
        self._start = start = read_start(config)
        self._task = task = task_for(config, start.seed, callback.progress)
        network = starting_network(config.plan, task.batches.dataset, start, callback)
        self._plan, self._net = plan, net = network.plan, network.plan.net

        interval = validation_interval(plan, len(task.batches.epoch), config.validation_epochs)
        self._schedule = Schedule(plan, start.seed, interval if config.validate else None)
        self._loader = Loader(task, self._schedule, self.compute, ranks, config.workers)
        self._step = TrainStep(network, self.compute, ranks, start.seed)
        self._statistics = PreciseStatistics(task.batches, plan)
        self._folder = BackupFolder(config.data, plan, config.folder)
        self._writer = Writer()
        if ranks.is_leader:
            self._writer = RunWriter(self._folder, config, plan, start, task, callback)

        self.iteration = self._first = net.iterations_done(start.seen)
        self._history, self._pace = History(), Pace()
        self._subdivisions = net.subdivisions
        self._skipped = 0  # steps since the loss was last finite
        self._is_updating = False  # during an update, the weights must not be saved
        self._copied: RunWeights | None = None
        if start.state:
            self._restore(start.state)

    def train(self) -> TrainResult:
        with self._writer.opened(), closing(self._loader):
            self._require_the_same_start()
            self._announce()
            self._fast = FastStep(self._step, self._choose_fast_paths(), self._callback.on_note)
            try:
                is_finished = self._loop()
                self._writer.wait()
            except Exception as error:
                if self.iteration > self._first and not (self._is_updating or self._skipped):
                    self._save_after(error)
                raise
        path = self._folder.path("final" if is_finished else "last")
        gain = self._history.late_gain(self._net.max_batches)
        if is_improving := is_finished and gain >= _RISING:
            self._callback.on_note(
                f"The score was still rising: {self._task.metric} gained {100 * gain:.1f} points "
                "in the last third of the run. More training should raise it further."
            )
        return TrainResult(path, is_finished, self._plan, self._ranks.is_leader, is_improving)

    def _loop(self) -> bool:
        """Returns False if the run was stopped before its end."""
        total = self._net.max_batches
        if self._start.state and (self.iteration >= total or self._is_validation_due()):
            self._finish_iteration(draw=True)  # the earlier run ended between saving and this
        while self.iteration < total:
            before, started = self.iteration, time.perf_counter()
            batch, loss, stop = self._compute_gradients()
            if math.isfinite(loss):
                # A checkpoint that fell on a skipped iteration is still due.
                last_good = before - self._skipped * self._ranks.size
                rate = self._update_weights(loss)
                self._writer.log_iteration(self._describe(batch, loss, rate, started), batch)
                self._save(*self._folder.due(last_good, self.iteration))
            else:
                self._skip_iteration()
            # Several processes agree on stopping only during a step. A single one can stop at once.
            stop |= self._ranks.size == 1 and self._wants_to_stop()
            if stop and self.iteration < total:
                self._save("last")
                self._writer.draw_chart(self._history)
                return False
            interval = self._net.checkpoint_interval or _CHART_INTERVAL
            is_round = self.iteration % interval < self._ranks.size
            self._finish_iteration(draw=is_round or before == self._first)
        return True

    def _compute_gradients(self) -> tuple[IterationBatch, float, bool]:
        """Returns the batch, the processes' mean loss, and whether any of them wants to stop.

        If one mini-batch does not fit in some process's memory, all retry with smaller ones.
        """
        while True:
            batch = self._loader.fetch(self.iteration, self._subdivisions)
            own = self._fast.compute_gradients(self.iteration + 1 + self._ranks.rank, batch)
            loss, failures, stops = self._ranks.totals(own or 0, own is None, self._wants_to_stop())
            if not failures:
                return batch, loss / self._ranks.size, bool(stops)
            self._step.discard()
            self._raise_subdivisions()

    def _update_weights(self, loss: float) -> float:
        """As in Darknet, n processes advance n iterations at n times the rate. Returns the rate."""
        iteration = self.iteration + self._ranks.size
        rate = learning_rate(self._net, iteration, self._start.seed) * self._ranks.size
        self._step.average_over_ranks()
        self._is_updating, self._copied = True, None
        self._step.update(iteration, rate)
        self._history.add_loss(iteration, loss)
        self.iteration, self._skipped, self._is_updating = iteration, 0, False
        return rate

    def _finish_iteration(self, draw: bool) -> None:
        if is_last := self.iteration >= self._net.max_batches:
            self._save("final")
        if validates := self._is_validation_due():
            self._validate()
        if draw or validates or is_last:
            self._writer.draw_chart(self._history)

    def _save(self, *tags: str | int) -> None:
        if tags:
            self._require_finite(most_skipped=1)
            self._writer.save(tags, self._snapshot)

    def _save_after(self, error: Exception) -> None:
        rescue = partial(self._snapshot, after_error=True)
        self._writer.save_after_error(self.iteration, rescue)
        if isinstance(error, LostContact) and not self._ranks.is_leader:
            is_first_step = self.iteration == self._first + self._ranks.size
            save_for_dead_leader(self._folder, self._plan, self._start, rescue, is_first_step)

    def _validate(self) -> None:
        # The same runtime as `detector map` would use, so that the two print the same score.
        precision = "fp32" if self._config.precision == "fp32" else "auto"
        runtime, task, plan = Runtime(self._config.device, precision), self._task, self._plan
        weights = self._weights().result
        self.compute.empty_cache()
        scored = task.score(runtime.build(plan, weights), self._ranks)
        self._history.add_score(self.iteration, scored.value)
        self._writer.log_score(
            self.iteration,
            weights,
            scored,
            lambda path: task.score(runtime.load(plan, path), ALONE),
        )
        self.compute.empty_cache()

    def _is_validation_due(self) -> bool:
        is_scheduled = self._schedule.validates(self.iteration, self._ranks.size)
        return is_scheduled and self.iteration not in self._history.scores

    def _skip_iteration(self) -> None:
        self._step.discard()
        self.iteration += self._ranks.size
        self._skipped += 1
        self._require_finite(most_skipped=_MOST_SKIPPED - 1)
        if self._skipped == 1:
            warn(f"the loss is not finite at iteration {self.iteration}, so that one is skipped")

    def _require_finite(self, most_skipped: int) -> None:
        if self._skipped > most_skipped:
            raise Diverged(
                f"the loss is not finite any more at iteration {self.iteration}; lower "
                "learning_rate or lengthen burn_in, and resume from a checkpoint of before the "
                "loss rose",
                self._net.place_of("learning_rate"),
            )

    def _raise_subdivisions(self) -> None:
        images = self._net.images_per_iteration
        # Only a divisor keeps the number of images in an iteration.
        more = [n for n in range(2 * self._subdivisions, images + 1) if not images % n]
        if not more:
            cause = "out of memory even with one image at a time; lower width and height"
            raise DarknetError(f"{cause}, or set random=0", self._net.place_of("width"))
        self._subdivisions = more[0]
        cause = f"out of memory; repeating iteration {self.iteration + 1}"
        warn(f"{cause} with subdivisions={more[0]}", self._net.place_of("subdivisions"))

    def _snapshot(self, after_error: bool = False) -> Snapshot:
        """A copy of all that a checkpoint holds, which training can no longer change."""
        self._step.discard()  # after an error, part of an iteration may have run
        state = RunState(
            self.iteration,
            self._net.max_batches,
            self._start.seed,
            self._net.subdivisions,
            self._subdivisions,
            str(self.compute),
            self._fast.paths,
            self._step.state() | self._history.state(),
        )
        return Snapshot(self._weights(after_error), state)

    def _weights(self, after_error: bool = False) -> RunWeights:
        """A copy of the weights. Saving and scoring the same iteration share one."""
        seen = self.iteration * self._net.images_per_iteration  # a weights file counts images
        if self._copied and self._copied.live.seen == seen:
            return self._copied
        live = replace(self._step.network.as_weights(), seen=seen)
        average = self._step.average.applied_to(live)
        # The images or the device may be what has failed, and a rescue must not depend on them.
        if self._net.precise_bn and not after_error:
            precise = partial(self._statistics.applied_to, compute=self._step.compute)
            live, average = precise(live), average and precise(average)
        result = average if average and self._step.average.is_the_result else live
        self._copied = RunWeights(live, average, result)
        return self._copied

    def _restore(self, state: RunState) -> None:
        net = self._net
        self._step.restore(state.arrays)
        if lost := self._step.optimizer.layers_without_state(state.arrays):
            self._callback.on_note(
                f"The cfg now trains {counted(len(lost), 'layer')} in another way than the saved "
                "run did, so their momentum starts anew. -clear starts a whole new schedule."
            )
        if state.iteration == self.iteration:  # another batch size counts iterations differently
            self._history.restore(state.arrays)
        is_same_cfg = state.cfg_subdivisions == net.subdivisions
        if is_same_cfg and not net.images_per_iteration % state.subdivisions:
            self._subdivisions = state.subdivisions

    def _describe(
        self, batch: IterationBatch, loss: float, rate: float, started: float
    ) -> Iteration:
        seconds = time.perf_counter() - started
        total, ranks = self._net.max_batches, self._ranks.size
        seen = self.iteration * self._net.images_per_iteration
        return Iteration(
            number=self.iteration,
            total=total,
            epochs=seen / len(self._task.batches.epoch),
            seen=seen,
            loss=loss,
            average_loss=self._history.losses[-1],
            rate=rate,
            size=batch.size,
            images=math.prod(batch.images.shape[:2]) * ranks,
            seconds=seconds,
            seconds_waiting=self._loader.seconds_waited,
            seconds_left=self._pace.add(seconds) * max(0, total - self.iteration) / ranks,
            next_validation=self._schedule.next_validation(self.iteration),
        )

    def _choose_fast_paths(self) -> FastPaths:
        """They round differently, so the same run on a CPU keeps its first choices."""
        if self._config.plain:
            return PLAIN
        state, compiles, total = self._start.state, self._config.compile, self._net.max_batches
        chosen, steps = PLAIN, (total - self.iteration) // self._ranks.size
        if hardware := describe_hardware(self.compute, self._ranks.size):
            chosen = choose_fast_paths(self._plan, hardware, self.compute.dtype, steps, compiles)
        # A GPU's results vary anyway, and its free memory may have changed.
        if not state or self.compute.is_cuda:
            return chosen
        if (state.compute, state.max_batches) != (str(self.compute), total):
            return chosen
        if chosen.fused_norm and not state.fast_paths.fused_norm:
            if compiles:
                return chosen
            self._callback.on_note("This run has not compiled its step so far; -compile would.")
        return state.fast_paths

    def _announce(self) -> None:
        others = f" and {self._ranks.size - 1} more" if self._ranks.size > 1 else ""
        self._callback.on_note(
            f"Training {self._plan.name} on {len(self._task.batches.dataset)} images, "
            f"on {self.compute}{others}, with seed {self._start.seed}."
        )

    def _require_the_same_start(self) -> None:
        if self._ranks.size > 1:
            start, network = self._start, self._step.network
            own = self._plan.text(), network.sha256(), start.state is None, start.seed
            if len(set(self._ranks.gathered(own))) > 1:
                cause = "the processes start from different weights, states, cfgs or seeds"
                raise DarknetError(
                    f"{cause}; give every machine the same files", self._config.weights
                )
