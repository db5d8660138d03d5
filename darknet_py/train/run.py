"""A training run, from the first check to the final weights."""

from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.data.dataset import Dataset
from darknet_py.errors import DarknetError
from darknet_py.files import replacing
from darknet_py.infer.runtime import Runtime
from darknet_py.nn.compute import choose_compute
from darknet_py.nn.weighted import Convolution
from darknet_py.train.allocator import keep_freed_memory
from darknet_py.train.chart import save_chart
from darknet_py.train.checkpoints import ANCHORS_CFG, Checkpoints
from darknet_py.train.events import Evaluation, Listener
from darknet_py.train.feed import Feed
from darknet_py.train.job import Job
from darknet_py.train.learner import Learner
from darknet_py.train.preflight import require_trainable
from darknet_py.train.records import CsvLog, TensorBoardLog, require_tensorboard
from darknet_py.train.schedule import Schedule, validation_interval
from darknet_py.train.start import read_start, starting_network, with_fitted_anchors
from darknet_py.train.state import State, save_with_state
from darknet_py.train.stepper import Stepper
from darknet_py.train.tasks import task_for
from darknet_py.train.team import ALONE, LostContact, Team
from darknet_py.weights import Version

_CHART_INTERVAL = 100


class Outcome(NamedTuple):
    weights: Path
    finished: bool  # False if the listener stopped the run
    plan: Plan  # with the anchors that the weights have learnt
    is_leader: bool  # only that process has written the files


class Run:
    def __init__(self, job: Job, listener: Listener, team: Team = ALONE) -> None:
        """Reads and checks everything, so that a doomed run stops before it changes a file."""
        self._job, self._team, self._caller = job, team, listener
        self._listener = listener = listener if team.is_leader else Listener()
        plan = job.plan
        require_trainable(plan)
        if job.tensorboard:
            require_tensorboard()
        self.compute = choose_compute(job.device, job.precision, training=True)
        start = read_start(job)
        self._task = task = task_for(job, start.seed, listener.counting)
        if plan.net.auto_anchor and isinstance(task.batches.dataset, Dataset):
            plan = with_fitted_anchors(plan, task.batches.dataset, start, listener)
        self._plan, self._network = plan, starting_network(plan, start, listener)
        if plan is not job.plan:
            self._network.file_version = Version.stamped(plan)
        for module in self._network.layers:
            if isinstance(module, Convolution):
                module.compiles = job.compile

        images = len(task.batches.dataset)
        interval = (
            validation_interval(plan, images, job.validation_epochs) if job.validate else None
        )
        self._schedule = Schedule(plan, start.seed, interval)
        self._learner = Learner(self._network, self.compute, team)
        self._feed = Feed(job, task, self._schedule, self.compute, team)
        self._stepper = Stepper(self._learner, self._feed, self._schedule, team, images)
        self._checkpoints = Checkpoints(job.data, plan, job.folder)
        self._seen_at_start, self._is_resumed = start.seen, start.state is not None
        self._start_file = start.weights.path if start.weights else None
        self._first = self._saved = self._stepper.done
        self._records: list[Listener] | None = None  # until the backup folder is ours
        self._best: float | None = None
        if start.state:
            self._restore(start.state)

    def train(self) -> Outcome:
        team = self._team
        with ExitStack() as self._cleanup, closing(self._feed):
            self._cleanup.enter_context(
                self._checkpoints.locked() if team.is_leader else nullcontext()
            )
            own = team.size > 1 and (self._network.sha256(), self._is_resumed, self._schedule.seed)
            if len(set(team.gathered(own))) > 1:
                cause = "the processes start from different weights, states or seeds"
                raise DarknetError(f"{cause}; give every machine the same files", self._job.weights)
            others = f" and {team.size - 1} more" if team.size > 1 else ""
            self._listener.on_note(
                f"Training {self._plan.name} on {len(self._task.batches.dataset)} images, "
                f"on {self.compute}{others}, with seed {self._schedule.seed}."
            )
            if self.compute.device.type == "cpu":
                keep_freed_memory()
            try:
                is_finished = self._loop()
            except Exception as error:
                self._rescue(error)
                raise
        path = self._checkpoints.path("final" if is_finished else "last")
        return Outcome(path, is_finished, self._plan, team.is_leader)

    def _loop(self) -> bool:
        stepper, total, stride = self._stepper, self._plan.net.max_batches, self._team.size
        if self._is_resumed and (stepper.done >= total or self._owes_validation()):
            self._claim_backup_folder()
            self._after_saving(draws=True)  # it was stopped just before this
        while stepper.done < total:
            iteration, is_asked_to_stop = stepper.step(self._caller)
            if iteration:
                # Only now: a run that fails at once, as for lack of memory, moves nothing.
                self._claim_backup_folder()
                for listener in (*(self._records or ()), self._listener):
                    listener.on_iteration(iteration)
                for path in self._checkpoints.due(stepper.done - stride, stepper.done):
                    self._save(path)
            # A team agrees on stopping only during a step; a single process need not wait for one.
            is_asked_to_stop |= stride == 1 and self._caller.wants_to_stop()
            if is_asked_to_stop and stepper.done < total:
                stepper.require_finite(most_skipped=1)
                self._save(self._checkpoints.path("last"))
                self._draw()
                return False
            self._after_saving(
                stepper.done % _CHART_INTERVAL < stride or stepper.done - stride == self._first
            )
        return True

    def _after_saving(self, draws: bool) -> None:
        is_last = self._stepper.done >= self._plan.net.max_batches
        if is_last:
            self._stepper.require_finite(most_skipped=1)
            self._save(self._checkpoints.path("final"))
        if validates := self._owes_validation():
            self._validate()
        if draws or validates or is_last:
            self._draw()

    def _restore(self, state: State) -> None:
        net = self._plan.net
        self._learner.restore(state.arrays)
        if state.iteration == self._stepper.done:  # another batch size counts iterations otherwise
            self._stepper.history.restore(state.arrays)
        if (
            state.cfg_subdivisions == net.subdivisions
            and not net.images_per_iteration % state.subdivisions
        ):
            self._learner.subdivisions = state.subdivisions

    def _claim_backup_folder(self) -> None:
        if self._records is not None or not self._team.is_leader:
            return
        checkpoints, self._records = self._checkpoints, []
        if aside := checkpoints.set_aside_other_runs(self._start_file, self._seen_at_start):
            note = f"Earlier checkpoints that this run would overwrite are now in {aside}."
            self._listener.on_note(note)
        if self._plan is not self._job.plan:
            with replacing(checkpoints.beside(ANCHORS_CFG)) as file:
                file.write(self._plan.text().encode())
            self._listener.on_note(f"Use {checkpoints.beside(ANCHORS_CFG)} with these weights.")
        self._records.append(
            CsvLog(checkpoints.beside("_log.csv"), self._first, bool(self._plan.heads))
        )
        if self._job.tensorboard:
            log = TensorBoardLog(checkpoints.beside("_tensorboard"), self._first)
            self._records.append(self._cleanup.enter_context(closing(log)))

    def _save(self, path: Path) -> None:
        if not self._team.is_leader:
            return
        self._claim_backup_folder()
        if path == self._checkpoints.path("last"):
            self._save_last()
        elif path == self._checkpoints.path("final"):
            self._learner.result().save_weights(path)
        else:
            self._network.save_weights(path)

    def _save_last(self) -> None:
        net, learner, done = self._plan.net, self._learner, self._stepper.done
        self._saved = done  # even if it fails: a rescue would fail alike
        arrays = learner.state() | self._stepper.history.state()
        state = State(
            done,
            net.max_batches,
            self._schedule.seed,
            net.subdivisions,
            learner.subdivisions,
            arrays,
        )
        save_with_state(self._network, state, self._checkpoints.path("last"))
        if learner.average.tensors:
            learner.average.network().save_weights(self._checkpoints.path("ema"))

    def _rescue(self, error: Exception) -> None:
        """Keep the work done since the last checkpoint. If the leader has died, another does."""
        stepper, is_leader = self._stepper, self._team.is_leader
        if not stepper.is_sound or stepper.skipped or stepper.done == self._saved:
            return
        if not is_leader and not isinstance(error, LostContact):
            return
        with (
            suppress(DarknetError, RuntimeError),
            nullcontext() if is_leader else self._checkpoints.locked(),
        ):
            self._learner.discard()
            if not is_leader and stepper.done - self._team.size == self._first:
                self._checkpoints.set_aside_other_runs(self._start_file, self._seen_at_start)
            self._save_last()
            self._listener.on_note(
                f"Saved {self._checkpoints.path('last')}; training resumes from it."
            )

    def _owes_validation(self) -> bool:
        done = self._stepper.done
        return (
            self._schedule.validates(done, self._team.size)
            and done not in self._stepper.history.scores
        )

    def _validate(self) -> None:
        task, number, best_path = self._task, self._stepper.done, self._checkpoints.path("best")
        # As `detector map` would run it, so that the two print the same score.
        runtime = Runtime(self._job.device, "fp32" if self._job.precision == "fp32" else "auto")
        result = self._learner.result()
        value, details = task.score(runtime.build(self._plan, result.as_weights()), self._team)
        self._stepper.history.scores[number] = value
        if not self._team.is_leader:
            return
        self._claim_backup_folder()
        if self._best is None and best_path.exists():
            # Darknet forgets the best score on resuming, and overwrites _best with a worse one.
            self._best = task.score(runtime.load(self._plan, best_path), ALONE)[0]
            self._listener.on_note(
                f"{best_path} scores {self._best:.2%}; no worse one replaces it."
            )
        is_best = self._best is None or value >= self._best
        self._best = max(value, self._best or 0)
        if is_best:
            result.save_weights(best_path)
        evaluation = Evaluation(
            number, task.metric, value, details, task.names, self._best, is_best
        )
        for listener in (*(self._records or ()), self._listener):
            listener.on_evaluation(evaluation)

    def _draw(self) -> None:
        if self._team.is_leader and (history := self._stepper.history).losses:
            chart = save_chart(self._plan, history, self._task.metric, self._job.folder or Path())
            self._listener.on_chart(chart)
