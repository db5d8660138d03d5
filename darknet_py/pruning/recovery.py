"""Trains a model that has been cut, with the recipe for fine-tuning and the usual trainer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.cfg.size_note import SIZE_KEYS
from darknet_py.data.loading.batches import DetectorBatches, MiniBatch, Request
from darknet_py.data.loading.cache import ImageCache
from darknet_py.experiments.trial import TrainFunction, train_or_resume
from darknet_py.files.io import write_file
from darknet_py.files.outputs import Outputs
from darknet_py.nn.device.compute import Compute
from darknet_py.projects.recipes import finetune
from darknet_py.projects.recipes.job import Job
from darknet_py.train.config import TrainConfig
from darknet_py.train.preflight import require_trainable
from darknet_py.train.speed import seconds_per_image
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model, load_model, save_weights

_RATE_FACTOR = 1.5  # on the recipe's rate, which is meant to preserve what a network knows
_SECONDS_TO_MEASURE = 2
# A cut disturbs every layer, so none stays frozen.
_FREEZING_KEYS = ("stopbackward", "onlyforward", "dont_update", "burnin_update", "train_only_bn")


@dataclass(frozen=True)
class Recovery:
    """The training after each cut. A stage's folder holds all that is needed to resume it."""

    config: TrainConfig  # with the original model's plan
    job: Job
    compute: Compute
    train: TrainFunction

    def recipe(self, plan: Plan, epochs: float | None = None, *more: str) -> Plan:
        """`plan` with the recipe's training settings. The user's -set wins, even over `more`."""
        keys = [f"net.{name}={int(getattr(plan.net, name))}" for name in SIZE_KEYS]
        keys += [f"{x.index}.{k}=0" for x in plan.layers for k in _FREEZING_KEYS if getattr(x, k)]
        # Layers' numbers change as blocks go. Such overrides are in the cut cfg's lines already.
        typed = [key for key in self.config.plan.overrides if not key[0].isdecimal()]
        job = replace(self.job, epochs=epochs)
        recipe = finetune.for_dataset(plan, True, job, [*keys, *more, *typed])
        require_trainable(recipe)
        return recipe

    def usual_epochs(self) -> float:
        """The length that the recipe would give this dataset."""
        net = self.recipe(self.config.plan).net
        return net.images_in_run / len(self.job.samples(net))

    def epochs_in(self, seconds: float, plan: Plan) -> float:
        recipe = self.recipe(plan)
        each = seconds_per_image(recipe, self.job.dataset, self.compute, _SECONDS_TO_MEASURE)
        return max(seconds, each) / each / len(self.job.samples(recipe.net))

    def batches(self, recipe: Plan, images: int, size: int) -> Iterator[MiniBatch]:
        """At least so many `images` as training would see them, in batches of `size`."""
        net, dataset = recipe.net, self.job.dataset
        cache = ImageCache.for_net(dataset.images, net)
        make = DetectorBatches(dataset, recipe, self.config.seed or 0, cache)
        for first in range(0, images, size):
            yield make(Request(1, range(first, first + size), (net.width, net.height)))

    def is_prepared(self, folder: Path) -> bool:
        return (folder / "recovery.cfg").exists()

    def prepare(self, folder: Path, model: Model[Weights], epochs: float, settles: bool) -> None:
        """Save the start of a stage. The rate falls to 0 only in a stage that `settles`."""
        rate = _RATE_FACTOR * self.recipe(model.plan, epochs).net.learning_rate
        keys = [f"net.learning_rate={rate:g}", f"net.policy={'sgdr' if settles else 'constant'}"]
        # A longer run would crop harder, but a small network learns too little, not too much.
        usual = self.recipe(model.plan).heads[-1]
        keys += [f"yolo.jitter={usual.jitter}", f"yolo.resize={usual.resize}"]
        recipe = self.recipe(model.plan, epochs, *keys)
        # Each save estimates batch norm's statistics, which a short stage cannot afford ten times.
        interval = max(recipe.net.checkpoint_interval, 1000)
        recipe = recipe.with_keys([f"net.checkpoint_interval={interval}"])
        save_weights(model, folder / "cut.weights", Outputs(overwrite=True))
        write_file(folder / "recovery.cfg", recipe.text())

    def run(self, folder: Path, title: str) -> Model[Weights]:
        """Train a prepared stage, or what is left of it. The result has the user's own lines."""
        cut, recipe = load_model(folder / "cut.weights"), load_plan(folder / "recovery.cfg")
        config = replace(self.config, plan=recipe, weights=cut.weights.path)
        _, trained = train_or_resume(config, folder, title, self.train)
        # With no images seen, training the result starts a schedule of its own.
        return Model(cut.plan, replace(load_model(trained).weights, seen=0), cut.names)
