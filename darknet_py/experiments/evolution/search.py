"""Runs the trials of a search, and saves its best cfg. Optuna stores the trials."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import optuna
from filelock import FileLock, Timeout
from optuna.trial import TrialState

from darknet_py.errors import DarknetError, warn
from darknet_py.experiments.evolution.journal import DAMAGED, Journal
from darknet_py.experiments.evolution.plot import search_figure
from darknet_py.experiments.evolution.sampler import UniqueSampler, is_repeat
from darknet_py.experiments.evolution.space import Hyperparameter, Values, overrides_of
from darknet_py.experiments.hashes import inputs_hash, short_hash
from darknet_py.experiments.trial import TrainFunction, metric_names, refuse_torchrun, run_trial
from darknet_py.files.io import LATER_VERSION, file_errors, make_folder, write_file
from darknet_py.files.outputs import PICTURE, TEXT, Outputs
from darknet_py.media.figures import write_png
from darknet_py.train.config import TrainConfig
from darknet_py.train.preflight import require_trainable

_VERSION = 1  # stored among the study's attributes
_MOST_DRAWS = 3  # workers that share only a database can draw the same values at the same moment


class Trial(NamedTuple):
    """A finished trial."""

    number: int
    score: float
    values: Values


class Search:
    """A genetic search for the values that score best. Many processes may run one at once.

    A worker holds a lock in its trial's folder while it trains. The system frees the lock however
    the worker ends, so an unfinished trial whose lock is free can be taken over and resumed.
    """

    def __init__(
        self,
        config: TrainConfig,
        space: Sequence[Hyperparameter],
        parent: Path,
        database: str | None = None,
    ) -> None:
        """Open the search in a folder under `parent`, or begin it. `database` is Optuna's URL."""
        plan = config.plan
        require_trainable(plan)
        refuse_torchrun()
        self._config, self._database = config, database
        self._distributions = {x.key: x.distribution for x in space}
        self._cfg_values = {x.key: x.value_in(plan) for x in space}
        self.metric = metric_names(plan)[0]

        identity = short_hash(inputs_hash(config), plan.text(), [*space], config.seed or 0)
        self.folder = make_folder(parent / f"{plan.name}_evolve-{identity}")
        outputs = Outputs([plan.path, *config.data.files])
        self.cfg = outputs.claim(self.folder / f"{plan.name}-evolved.cfg", TEXT)
        self.plot = outputs.claim(self.folder / f"{plan.name}-evolved.png", PICTURE)
        self._journal = self.folder / "trials.log"
        with self._storage_errors():
            self._study = optuna.create_study(
                storage=database or optuna.storages.JournalStorage(Journal(self._journal)),
                study_name=self.folder.name,
                direction="maximize",
                load_if_exists=True,
            )
            if self._study.user_attrs.get("version", _VERSION) > _VERSION:
                raise DarknetError(LATER_VERSION, self.folder)
            self._study.set_user_attr("version", _VERSION)

    @property
    def trials(self) -> list[Trial]:
        """The finished trials of all workers."""
        with self._storage_errors():
            finished = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            return [Trial(x.number, float(x.values[0]), self._ordered(x.params)) for x in finished]

    @property
    def best(self) -> Trial:
        return max(self.trials, key=lambda trial: trial.score)

    def run(self, total: int, population: int, train: TrainFunction) -> Iterator[Trial]:
        """Yield this worker's trials until `total` have finished, or no new values are left."""
        self._study.sampler = UniqueSampler(self._distributions, population, self._config.seed or 0)
        # One worker chooses at a time, so that none sees another's new trial before it is locked.
        choosing = self.folder / "choosing.lock"
        while len(self.trials) < total:
            with ExitStack() as locks:
                with file_errors("lock it", choosing), FileLock(choosing), self._storage_errors():
                    chosen = self._abandoned_trial(locks) or self._new_trial(locks)
                if chosen is None:
                    return
                number, values = chosen
                score = self._score(number, values, train)
                with self._storage_errors():
                    self._study.tell(number, score)
            shutil.rmtree(self._folder_of(number), ignore_errors=True)
            self.save()
            yield Trial(number, score, values)

    def save(self) -> None:
        """Write the best trial's cfg, and the plot of all trials."""
        best, (numbers, scores, values) = self.best, zip(*self.trials, strict=True)
        try:
            text = self._config.plan.with_keys(overrides_of(best.values)).text()
        except DarknetError:  # every trial has scored 0, and the first cannot even be built
            text = self._config.plan.text()
        write_file(self.cfg, text)
        columns = {key: [one[key] for one in values] for key in self._distributions}
        write_png(self.plot, search_figure(self.metric, scores, {"trial": numbers, **columns}))

    def _abandoned_trial(self, locks: ExitStack) -> tuple[int, Values] | None:
        """Take over a trial whose worker has stopped."""
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            folder = self._folder_of(trial.number)
            if self._database and not folder.exists():
                continue  # it belongs to a machine with another backup folder
            if not self._lock_trial(trial.number, locks):
                continue
            # Its worker may have finished it just before letting go of the lock.
            if self._study.get_trials(deepcopy=False)[trial.number].state == TrialState.RUNNING:
                if trial.params.keys() == self._distributions.keys():
                    return trial.number, self._ordered(trial.params)
                self._study.tell(trial.number, state=TrialState.FAIL)  # stopped while drawing
            locks.close()
            shutil.rmtree(folder, ignore_errors=True)
        return None

    def _new_trial(self, locks: ExitStack) -> tuple[int, Values] | None:
        """Begin a trial with values that no other has. The first gets those of the cfg."""
        states = TrialState.COMPLETE, TrialState.RUNNING, TrialState.WAITING
        if not self._study.get_trials(deepcopy=False, states=states):
            self._study.enqueue_trial(self._cfg_values)
        for _ in range(_MOST_DRAWS):
            trial = self._study.ask(self._distributions)
            values = self._ordered(trial.params)
            if not is_repeat(self._study, trial.number, values):
                # A journal that was moved away may have left another trial's checkpoint here.
                shutil.rmtree(self._folder_of(trial.number), ignore_errors=True)
                self._lock_trial(trial.number, locks)
                return trial.number, values
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _score(self, number: int, values: Values, train: TrainFunction) -> float:
        title = f"trial {number}"
        try:
            plan = self._config.plan.with_keys(overrides_of(values))
            require_trainable(plan)
        except DarknetError as error:
            warn(f"{title} scores 0: {error}")
            return 0
        scores = run_trial(replace(self._config, plan=plan), self._folder_of(number), title, train)
        return scores.get(self.metric, 0)

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"trial_{number}"

    def _ordered(self, values: Values) -> Values:
        """In the order of the search space, which a database does not keep."""
        return {key: values[key] for key in self._distributions}

    def _lock_trial(self, number: int, locks: ExitStack) -> bool:
        """Hold the trial's lock until `locks` closes. False if another worker has it."""
        path = make_folder(self._folder_of(number)) / "trial.lock"
        with file_errors("lock it", path):
            try:
                locks.enter_context(FileLock(path, timeout=0))
            except Timeout:
                return False
        return True

    @contextmanager
    def _storage_errors(self) -> Iterator[None]:
        """Optuna trusts what it has stored, so bad records raise errors of any kind in it."""
        try:
            yield
        except DarknetError:
            raise
        except Exception as error:
            detail = f"{type(error).__name__}: {error}".partition("\n")[0]
            if self._database:  # not named, as its URL may hold a password
                raise DarknetError(f"cannot use this database ({detail})", "-storage") from error
            raise DarknetError(f"{DAMAGED} ({detail})", self._journal) from error
