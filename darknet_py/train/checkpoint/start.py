"""The network and the iteration that a run starts from."""

from dataclasses import dataclass, replace

import torch

from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.data.anchors import (
    WELL_COVERED,
    anchors_in_use,
    better_anchors,
    box_sizes,
    coverage,
)
from darknet_py.data.classified import ClassifiedImages
from darknet_py.data.dataset import Dataset
from darknet_py.errors import DarknetError, option, warn
from darknet_py.nn.network import Network
from darknet_py.train.checkpoint.continuing import EarlierModel, earlier_model, needs_new_schedule
from darknet_py.train.checkpoint.imprinting import imprinted
from darknet_py.train.checkpoint.state import RunState, read_state
from darknet_py.train.config import TrainConfig
from darknet_py.train.monitoring.events import Callback
from darknet_py.train.preflight import require_nothing_frozen
from darknet_py.weights.format import CURRENT_VERSION, Version, Weights
from darknet_py.weights.record import ANCHORS_CFG
from darknet_py.weights.transfer import read_colour_or_grey, with_kept_boxes


@dataclass(frozen=True)
class Start:
    """What the given weights, and any state beside them, mean for this run."""

    weights: Weights | None
    state: RunState | None
    seen: int  # images that count as trained on already
    seed: int
    notes: tuple[str, ...] = ()  # what has been decided about the weights
    # The starting weights, if they are a finished model for these very classes. A run that
    # continues it must score better than it before it has a new best.
    to_beat: Weights | None = None
    earlier: EarlierModel | None = None  # the model that they are from, if it has other classes


def read_start(config: TrainConfig) -> Start:
    plan, new_seed = config.plan, config.seed or 0
    if not config.weights:
        require_nothing_frozen(plan, plan.layers)
        return Start(None, None, 0, new_seed)
    earlier = earlier_model(config)
    weights = earlier.weights if earlier else read_colour_or_grey(config.weights, plan)
    require_nothing_frozen(plan, weights.missing)
    notes = earlier.notes if earlier else ()
    to_beat = replace(weights, seen=0) if earlier and earlier.is_rival else None
    is_changed = weights.trained_classes or (earlier and earlier.is_changed)
    if config.clear or is_changed or not weights.seen:
        return Start(weights, None, 0, new_seed, notes, None if config.clear else to_beat, earlier)
    seen, state = weights.seen, read_state(weights.path)
    if needs_new_schedule(plan, weights, state, earlier):
        notes += ("These weights start a whole new schedule.",)
        return Start(weights, None, 0, new_seed, notes, to_beat)
    done = plan.net.iterations_done(seen)
    # A run of ours may have been killed between its last _last and its _final.
    is_at_its_end = state and (state.iteration, state.max_batches) == (done, plan.net.max_batches)
    if done >= plan.net.max_batches and not is_at_its_end:
        raise DarknetError(
            f"is at iteration {done}, and {plan.net.place_of('max_batches')} has max_batches="
            f"{plan.net.max_batches}; add {option('-clear', 'clear=True')} to train it anew, "
            "or raise max_batches",
            config.weights,
        )
    default_seed = state.seed if state else 0
    return Start(weights, state, seen, default_seed if config.seed is None else config.seed)


def _with_fitted_anchors(plan: Plan, dataset: Dataset, start: Start, callback: Callback) -> Plan:
    """`auto_anchor`. A resumed run keeps the anchors that its weights have learnt."""
    if start.seen and not (start.weights and start.weights.version.is_stamped):
        return plan  # these weights have learnt the cfg's own
    if start.seen and start.weights:
        written = start.weights.path.with_name(plan.name + ANCHORS_CFG)
        # The labels may have changed since.
        if written.exists():
            keys = (
                f"{x.index}.anchors={x.section.entries['anchors'].value}"
                for x in load_plan(written).heads
            )
            return plan.with_keys([*keys, "net.auto_anchor=0"])
    sizes = box_sizes(dataset, plan)
    before = coverage(sizes, anchors_in_use(plan), plan) if len(sizes) else 1
    if before >= WELL_COVERED or not (overrides := better_anchors(sizes, plan)):
        callback.on_note(f"The anchors stay: they suit {before:.1%} of the boxes.")
        return plan
    fitted = plan.with_keys([*overrides, "net.auto_anchor=0"])
    after = coverage(sizes, anchors_in_use(fitted), fitted)
    callback.on_note(f"New anchors suit {after:.1%} of the boxes; the cfg's suit {before:.1%}.")
    return fitted


def starting_network(
    cfg: Plan, dataset: Dataset | ClassifiedImages, start: Start, callback: Callback
) -> Network:
    """The network before the first step. With `auto_anchor`, its plan may differ from the `cfg`."""
    plan = cfg
    if cfg.net.auto_anchor and isinstance(dataset, Dataset):
        plan = _with_fitted_anchors(cfg, dataset, start, callback)
    with torch.random.fork_rng(devices=[]):  # the calling program keeps its own seed
        torch.default_generator.manual_seed(start.seed)
        network = Network(plan)

    version = CURRENT_VERSION
    if weights := start.weights:
        earlier, is_branch = start.earlier, plan.frozen_count and plan.net.keep_boxes
        if is_branch and earlier and earlier.new_classes and isinstance(dataset, Dataset):
            weights = imprinted(weights, plan, earlier.model, earlier.new_classes, dataset)
        network.load_weights(with_kept_boxes(weights, plan))
        if _has_the_same_anchors(weights, plan, start) and weights.version.is_stamped:
            version = weights.version
        for note in (_describe_loading(weights, plan, start), *start.notes):
            callback.on_note(note)
        if plan.net.keep_boxes and weights.missing and not weights.trained_classes:
            callback.on_note("keep_boxes has nothing to keep; a whole detector is a better start.")
    else:
        callback.on_note("No weights given: starting from random ones.")
    network.file_version = version if plan is cfg else Version.stamped(plan)
    return network


def _has_the_same_anchors(weights: Weights, plan: Plan, start: Start) -> bool:
    """A resumed run must have them. A new one may be meant to learn other anchors."""
    try:
        weights.require_anchors(plan)
    except DarknetError as error:
        if start.seen:
            raise
        if not weights.trained_classes:
            warn(f"{error.cause}, unless it is to learn the new ones", error.where)
        return False
    return True


def _describe_loading(weights: Weights, plan: Plan, start: Start) -> str:
    if weights.trained_classes:
        new = "the classes' outputs" if plan.net.keep_boxes else "the output convolutions"
        loaded = f"all but {new}, which fit classes={weights.trained_classes},"
    elif weights.missing:
        last_filled = max(weights.layers, default=-1)
        count = next((x.index for x in weights.missing if x.index > last_filled), len(plan.layers))
        loaded = f"the first {count} of {len(plan.layers)} layers"
    else:
        loaded = f"all {len(plan.layers)} layers"
    state, done = " and its state" if start.state else "", plan.net.iterations_done(start.seen)
    return f"Loaded {loaded} from {weights.path}{state}; starting at iteration {done}."
