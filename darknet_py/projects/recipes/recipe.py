"""The recipes that `-recipe` names, behind one interface."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import Plan
from darknet_py.projects.recipes import finetune, guide
from darknet_py.projects.recipes.job import Job


class Recipe(NamedTuple):
    """A way to choose training settings. Each list that it returns holds overrides for a cfg."""

    name: str
    starts_from_detector: bool  # from a whole trained one if there is any, not from a backbone
    # The template fitted to a job, given whether it is trained, and the overrides that win.
    for_dataset: Callable[[Plan, bool, Job, Sequence[str]], Plan]
    # In a cfg that the user has edited, what follows a new length, class count, or single side.
    schedule_keys: Callable[[Net], list[str]]
    class_keys: Callable[[Plan, Job], list[str]] = lambda *_: []
    size_keys: Callable[[Plan, Job], list[str]] = lambda *_: []


def _by_guide(template: Plan, _: bool, job: Job, chosen: Sequence[str]) -> Plan:
    samples = job.samples(template.with_keys(chosen).net)
    return guide.for_dataset(template, job.classes, len(samples), chosen, job.epochs)


GUIDE = Recipe("darknet", False, _by_guide, guide.schedule_keys)
FINETUNE = Recipe(
    "finetune",
    True,
    finetune.for_dataset,
    finetune.schedule_keys,
    finetune.class_balance_keys,
    finetune.size_keys,
)
RECIPES = {recipe.name: recipe for recipe in (FINETUNE, GUIDE)}
