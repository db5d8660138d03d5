"""What a run takes over from an earlier model, and whether it goes on with that one's schedule."""

from dataclasses import replace
from typing import NamedTuple

from darknet_py.cfg.class_names import same_classes, some_names
from darknet_py.cfg.comparison import anchors_of
from darknet_py.cfg.plan import Plan
from darknet_py.files.paths import names_checkpoint
from darknet_py.train.checkpoint.state import RunState
from darknet_py.train.config import TrainConfig
from darknet_py.weights.format import CURRENT_VERSION, Weights, read_seen
from darknet_py.weights.model import Model, known_model, load_model
from darknet_py.weights.record import find_record
from darknet_py.weights.transfer import carried_over, kept_classes

# Their rate ends near zero at max_batches, so a few more iterations after it would teach nothing.
_FADING_POLICIES = ("sgdr", "poly")


class EarlierModel(NamedTuple):
    """A detector whose classes are known, as the start of a run."""

    model: Model[Weights]
    weights: Weights  # for the run's plan
    new_classes: list[int]  # those of the run that the model lacks
    is_changed: bool  # the run has other classes or anchors, so it cannot be the same run
    is_finished: bool  # it was trained to the end of its own schedule
    is_rival: bool  # it has a record, and the classes and anchors that the run has
    notes: tuple[str, ...]


def earlier_model(config: TrainConfig) -> EarlierModel | None:
    """None for weights that are to be read as Darknet reads them."""
    plan, model = config.plan, _known_model(config)
    if model is None:
        return None
    names = config.data.class_names(plan)
    if (weights := carried_over(model, plan, names)) is None:
        return None
    notes, kept = [], set(kept_classes(model.names, names).values())
    if not same_classes(model.names, names):
        old = [name for number, name in enumerate(names) if number in kept]
        which = f": {some_names(old)}" if old else ""
        notes.append(f"{len(old)} of {len(names)} classes keep their outputs, by name{which}.")
    # A run that has fitted its own anchors finds them again when it resumes.
    is_fitted = weights.version.is_stamped and not notes and plan.net.auto_anchor
    anchors, learnt = ([*map(anchors_of, x.heads[: len(plan.heads)])] for x in (plan, model.plan))
    if anchors != learnt and not is_fitted:
        if weights.version.is_stamped and not (notes or plan.net.keep_boxes):
            return None  # most likely the wrong cfg for a resume, which its stamp reports
        notes.append("The anchors are new, so the boxes' sizes are learnt again.")
        weights = replace(weights, version=CURRENT_VERSION)
    net = model.plan.net
    is_finished = net.iterations_done(weights.seen) >= net.max_batches
    is_rival = bool(model.record) and anchors == learnt and len(kept) == len(names)
    new = [number for number in range(len(names)) if number not in kept]
    return EarlierModel(model, weights, new, bool(notes), is_finished, is_rival, tuple(notes))


def needs_new_schedule(
    plan: Plan, weights: Weights, state: RunState | None, earlier: EarlierModel | None
) -> bool:
    """Whether to start at iteration 0, where Darknet would go on from the weights' own."""
    net = plan.net
    if net.policy not in _FADING_POLICIES:
        return False
    done = net.iterations_done(weights.seen)
    if not net.keep_boxes:  # not our recipe
        return bool(earlier and earlier.is_finished) and done < net.max_batches
    if not state or (state.iteration, state.max_batches) != (done, net.max_batches):
        return True
    # A run may have been killed between its last `_last` and its `_final`.
    final = weights.path.with_name(f"{plan.name}_final.weights")
    return done >= net.max_batches and final.exists() and read_seen(final) == weights.seen


def _known_model(config: TrainConfig) -> Model[Weights] | None:
    """Official weights and checkpoints count only with our recipe, to keep Darknet's results."""
    plan, path = config.plan, config.weights
    assert path
    if not plan.heads:
        return None
    if names_checkpoint(path):
        return load_model(path) if plan.net.keep_boxes else None
    near = [plan.path, config.data.path]
    return known_model(path, near=near) if plan.net.keep_boxes or find_record(path, *near) else None
