"""Tells whether two cfgs compute the same from the same weights."""

from typing import Any

from darknet_py.cfg.keys import keys_of
from darknet_py.cfg.layer import Layer
from darknet_py.cfg.layers import Head
from darknet_py.cfg.plan import Plan

_ANCHOR_KEYS = ("anchors", "mask", "num")


def meaning(layer: Layer) -> dict[str, Any]:
    """The layer's kind, and the keys that decide what it computes. Anchors are left out."""
    kind = type(layer)
    names = (x for x in keys_of(kind) if kind.affects_weights(x) and x not in _ANCHOR_KEYS)
    return {"kind": kind, **{name: getattr(layer, name) for name in names}}


def anchors_of(head: Head) -> list[tuple[float, float] | None]:
    """The sizes that the head's slots start from, however the cfg numbers them."""
    sizes = dict(enumerate(head.anchor_sizes))
    return [sizes.get(anchor) for anchor in head.own_anchors]


def difference(plan: Plan, other: Plan) -> str | None:
    """What differs between two networks, as a plural noun, or None if nothing does."""
    if plan.classes != other.classes:
        return "classes"
    layers, others = ([x.net.channels, *map(meaning, x.layers)] for x in (plan, other))
    if layers != others:
        return "layers"
    return None if [*map(anchors_of, plan.heads)] == [*map(anchors_of, other.heads)] else "anchors"
