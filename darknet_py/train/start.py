"""The network and the iteration that a run starts from."""

from collections.abc import Iterable

import torch

from darknet_py.cfg.layer import Layer
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.nn.network import Network
from darknet_py.train.events import Listener
from darknet_py.train.job import Job
from darknet_py.train.optimizer import frozen_count
from darknet_py.weights import read_weights


def starting_network(job: Job, listener: Listener) -> Network:
    """Its `seen` says how many images count as trained on already."""
    plan = job.plan
    torch.manual_seed(job.seed)
    network = Network(plan)
    if job.weights is None:
        _require_nothing_frozen(plan, plan.layers)
        listener.on_note("No weights given: starting from random ones.")
        return network

    weights = read_weights(job.weights, plan)
    _require_nothing_frozen(plan, weights.missing)
    network.load_weights(weights)
    if job.clear or weights.trained_classes:
        network.seen = 0
    done = plan.net.iterations_done(network.seen)
    if done >= plan.net.max_batches:
        raise DarknetError(
            f"is at iteration {done}, and {plan.net.place_of('max_batches')} has max_batches="
            f"{plan.net.max_batches}; add -clear to train it anew, or raise max_batches",
            job.weights,
        )

    if weights.trained_classes:
        loaded = f"all but the output convolutions, which fit classes={weights.trained_classes},"
    elif weights.missing:
        last_filled = max(weights.layers, default=-1)
        count = next((x.index for x in weights.missing if x.index > last_filled), len(plan.layers))
        loaded = f"the first {count} of {len(plan.layers)} layers"
    else:
        loaded = f"all {len(plan.layers)} layers"
    listener.on_note(f"Loaded {loaded} from {job.weights}; starting at iteration {done}.")
    return network


def _require_nothing_frozen(plan: Plan, unloaded: Iterable[Layer]) -> None:
    """Frozen batch norm would divide by its initial variance of 0 for ever."""
    count = frozen_count(plan)
    for layer in unloaded:
        if layer.index < count and "variance" in layer.arrays:
            raise DarknetError(
                f"stopbackward=1 freezes layer {layer.index}, which has no weights; start from "
                f"weights for the first {count} layers, or remove the line",
                plan.layers[count].place_of("stopbackward"),
            )
