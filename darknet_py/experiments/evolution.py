"""`evolve`: a genetic search over cfg keys. Optuna breeds the trials and stores them."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from darknet_py.errors import DarknetError
from darknet_py.experiments.genes import Gene
from darknet_py.experiments.trial import Watch, fingerprint, run_trial, unwatched
from darknet_py.files import make_folder, replacing
from darknet_py.plots.png import write_png
from darknet_py.plots.search import search_figure
from darknet_py.train.job import Job
from darknet_py.train.preflight import require_trainable

_VERSION = 1


class Trial(NamedTuple):
    number: int
    fitness: float
    values: dict[str, Any]


class Search:
    """Any number of processes may run the same search at once."""

    def __init__(
        self, job: Job, genes: Sequence[Gene], parent: Path, storage: str | None = None
    ) -> None:
        require_trainable(job.plan)
        self._job, self._genes = job, genes
        self.metric = "AP" if job.plan.heads else "top-1"
        name = f"{job.plan.name}_evolve-{fingerprint(job, genes, job.seed or 0)}"
        self.folder = make_folder(parent / name)
        self.cfg, self.plot = (self.folder / f"{job.plan.name}-evolved.{x}" for x in ("cfg", "png"))

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = str(self.folder / "trials.log")
        # The usual lock is a symbolic link, which Windows and many shared drives lack.
        shared = storage or optuna.storages.JournalStorage(
            JournalFileBackend(journal, JournalFileOpenLock(journal))
        )
        self._study = optuna.create_study(
            storage=shared, study_name=name, direction="maximize", load_if_exists=True
        )
        if self._study.user_attrs.get("version", _VERSION) > _VERSION:
            raise DarknetError("a later darknet-py began this search; upgrade", self.folder)
        self._study.set_user_attr("version", _VERSION)

    @property
    def trials(self) -> list[Trial]:
        """The finished ones."""
        finished = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return [Trial(x.number, x.value or 0, x.params) for x in finished]

    @property
    def best(self) -> Trial:
        return max(self.trials, key=lambda trial: trial.fitness)

    def run(self, total: int, population: int, watch: Watch = unwatched) -> Iterator[Trial]:
        """Until `total` trials have finished, here or elsewhere. The first is the cfg's own."""
        study, job = self._study, self._job
        study.enqueue_trial({x.key: x.value_in(job.plan) for x in self._genes}, skip_if_exists=True)
        while len(self.trials) < total:
            trial = study.ask()
            # A seed for each trial, so that neither a restart nor another worker repeats one.
            seed = ((job.seed or 0) * 100_003 + trial.number) % 2**32
            study.sampler = optuna.samplers.NSGAIISampler(population_size=population, seed=seed)
            values = {gene.key: gene.draw(trial) for gene in self._genes}
            folder = self.folder / f"trial_{trial.number}"
            try:
                own = replace(job, plan=job.plan.with_keys(_overrides(values)))
                fitness = run_trial(own, folder, f"trial {trial.number}", watch).get(self.metric, 0)
            except BaseException:
                study.tell(trial, state=TrialState.FAIL)
                study.enqueue_trial(values)
                raise
            finally:
                shutil.rmtree(folder, ignore_errors=True)
            study.tell(trial, fitness)
            self.save()
            yield Trial(trial.number, fitness, values)

    def save(self) -> None:
        with replacing(self.cfg) as file:
            file.write(self._job.plan.with_keys(_overrides(self.best.values)).text().encode())
        numbers, fitnesses, values = zip(*self.trials, strict=True)
        columns = {gene.key: [own[gene.key] for own in values] for gene in self._genes}
        write_png(self.plot, search_figure(self.metric, fitnesses, {"trial": numbers, **columns}))


def _overrides(values: dict[str, Any]) -> list[str]:
    return [f"{key}={x:.4g}" if isinstance(x, float) else f"{key}={x}" for key, x in values.items()]
