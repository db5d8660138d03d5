"""Darknet's training rule: hand-written deltas (negative gradients) instead of a loss."""
