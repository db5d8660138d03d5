"""Everything that a run writes or reports. Only the first process of a run does either."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from copy import deepcopy
from functools import partial
from pathlib import Path

from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import write_file
from darknet_py.train.checkpoint.background import BackgroundQueue
from darknet_py.train.checkpoint.folder import BackupFolder
from darknet_py.train.checkpoint.saver import CheckpointSaver, Snapshot
from darknet_py.train.checkpoint.start import Start
from darknet_py.train.config import TrainConfig
from darknet_py.train.loader import IterationBatch
from darknet_py.train.monitoring import chart
from darknet_py.train.monitoring.events import Callback, Evaluation, Iteration
from darknet_py.train.monitoring.history import History
from darknet_py.train.monitoring.logs import CsvLog, TensorBoardLog
from darknet_py.train.monitoring.previews import Previews
from darknet_py.train.tasks import Scored, Task
from darknet_py.weights.format import Weights
from darknet_py.weights.record import ANCHORS_CFG

TakeSnapshot = Callable[[], Snapshot]
ScoreFile = Callable[[Path], Scored]


class Writer:
    """What the loop tells the outside. This one, for a process that does not lead, does nothing."""

    def opened(self) -> AbstractContextManager[None]:
        """The run takes place inside this block, in which the leader holds the folder's lock."""
        return nullcontext()

    def log_iteration(self, iteration: Iteration, batch: IterationBatch) -> None:
        """Tell the logs and the callback."""

    def log_score(self, iteration: int, weights: Weights, scored: Scored, score: ScoreFile) -> None:
        """Save `weights` as `_best` if they are, and then tell the logs and the callback."""

    def save(self, tags: Sequence[str | int], snapshot: TakeSnapshot) -> None:
        """Take a snapshot now, and write it under each tag while training goes on."""

    def draw_chart(self, history: History) -> None:
        """Write chart.png while training goes on."""

    def wait(self) -> None:
        """Return once every file is on the disk."""

    def save_after_error(self, iteration: int, snapshot: TakeSnapshot) -> None:
        """Keep the work done since the last checkpoint, if that can still be done."""


class RunWriter(Writer):
    """Writes the logs at once, and the checkpoints and the chart in a thread behind the loop."""

    def __init__(
        self,
        folder: BackupFolder,
        config: TrainConfig,
        plan: Plan,
        start: Start,
        task: Task,
        callback: Callback,
    ) -> None:
        self._folder, self._config, self._plan, self._start = folder, config, plan, start
        self._task, self._callback = task, callback
        self._saver, self._queue = CheckpointSaver(folder, plan), BackgroundQueue()
        self._previews = Previews(task) if config.show_images else None
        self._listeners = [callback]  # the logs join once the folder is claimed
        self._is_claimed = False
        self._best: Scored | None = None
        self._cleanup = ExitStack()

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._folder.locked(), closing(self._queue), self._cleanup:
            yield

    def log_iteration(self, iteration: Iteration, batch: IterationBatch) -> None:
        self._claim_folder()
        if self._previews:
            self._previews.write(iteration.number, batch)
        for listener in self._listeners:
            listener.on_iteration(iteration)
        self._queue.raise_any_failure()

    def log_score(self, iteration: int, weights: Weights, scored: Scored, score: ScoreFile) -> None:
        self._claim_folder()
        self.wait()
        best = self._best or self._score_earlier_best(score) or scored
        if is_best := scored.merit >= best.merit:
            best = scored
            self._callback.on_save(self._folder.path("best"))
            # Not in the background: a callback that hears of a new best may read the file.
            self._saver.save_weights("best", weights)
        self._best, task = best, self._task
        evaluation = Evaluation(
            iteration,
            task.metric,
            scored.value,
            scored.details,
            task.names,
            best.value,
            is_best,
            scored.strict_ap,
        )
        for listener in self._listeners:
            listener.on_evaluation(evaluation)

    def save(self, tags: Sequence[str | int], snapshot: TakeSnapshot) -> None:
        self._claim_folder()
        self.wait()  # so that a slow disk holds one snapshot in memory, not many
        taken = snapshot()
        for tag in tags:
            self._callback.on_save(self._folder.path(tag))
            self._queue.submit(partial(self._saver.save, tag, taken))

    def draw_chart(self, history: History) -> None:
        if history.losses:
            self._queue.submit(partial(self._draw, deepcopy(history)))

    def wait(self) -> None:
        self._queue.wait()

    def save_after_error(self, iteration: int, snapshot: TakeSnapshot) -> None:
        with suppress(Exception):  # the error that ends the run is the one to show
            self.wait()
        if self._saver.last_saved != iteration:
            with suppress(DarknetError, RuntimeError):
                self._claim_folder()
                self._saver.save("last", snapshot())
                self._callback.on_note(
                    f"Saved {self._folder.path('last')}; training resumes from it."
                )

    def _claim_folder(self) -> None:
        """Make the backup folder this run's. This is done late, as a run may fail at once."""
        if self._is_claimed:
            return
        folder, note = self._folder, self._callback.on_note
        if aside := _set_aside_other_runs(folder, self._plan, self._start):
            note(f"Earlier checkpoints that this run would overwrite are now in {aside}.")
        self._is_claimed = True
        if self._plan.heads:
            images, start = self._task.batches.dataset.images, self._start.weights
            self._queue.submit(
                lambda: folder.record_images(images, start.trained_on if start else set())
            )
        if self._plan is not self._config.plan:
            write_file(folder.beside(ANCHORS_CFG), self._plan.text())
            note(f"Use {folder.beside(ANCHORS_CFG)} with these weights.")
        # The logs come first, so that they are complete even if the user's callback raises.
        done = self._plan.net.iterations_done(self._start.seen)
        self._listeners.insert(0, CsvLog(folder.beside("_log.csv"), done, bool(self._plan.heads)))
        if self._config.tensorboard:
            log = TensorBoardLog(folder.beside("_tensorboard"), done)
            self._listeners.insert(0, self._cleanup.enter_context(closing(log)))

    def _score_earlier_best(self, score: ScoreFile) -> Scored | None:
        """Darknet forgets the best score on resuming, and overwrites _best with worse weights.

        A run that goes on from a trained model must beat that model too.
        """
        path = self._folder.path("best")
        if not path.exists():
            if not self._start.to_beat:
                return None
            self._saver.save_weights("best", self._start.to_beat)
        try:
            best = score(path)
        except DarknetError as error:
            aside = path.replace(path.with_suffix(".unreadable"))
            warn(f"{error.cause}; it is now called {aside.name}", error.where)
            return None
        self._callback.on_note(f"{path} scores {best.merit:.2%}; no worse one replaces it.")
        return best

    def _draw(self, history: History) -> None:
        folder = self._config.folder or Path()
        self._callback.on_chart(chart.save_chart(self._plan, history, self._task.metric, folder))


def save_for_dead_leader(
    folder: BackupFolder, plan: Plan, start: Start, snapshot: TakeSnapshot, is_first_step: bool
) -> None:
    """Write `_last` from another process. A leader that is alive holds the lock, and does it."""
    with suppress(DarknetError, RuntimeError), folder.locked():
        if is_first_step:  # the leader may have died before it had claimed the folder
            _set_aside_other_runs(folder, plan, start)
        CheckpointSaver(folder, plan).save("last", snapshot())


def _set_aside_other_runs(folder: BackupFolder, plan: Plan, start: Start) -> Path | None:
    weights, state = start.weights, start.state
    is_exact = state is not None and state.iteration == plan.net.iterations_done(start.seen)
    return folder.set_aside_other_runs(weights.path if weights else None, start.seen, is_exact)
