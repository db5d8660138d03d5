"""The learning rate at each iteration."""

import math

from darknet_py.cfg.net import Net
from darknet_py.data.randomness import Stream, generator


def learning_rate(net: Net, iteration: int, seed: int = 0) -> float:
    """The first update is iteration 1. Policies count from 0, not from the end of burn-in."""
    rate = net.learning_rate
    if iteration < net.burn_in:
        return rate * math.pow(iteration / net.burn_in, net.power)
    match net.policy:
        case "constant":
            return rate
        case "steps":
            for step, scale in zip(net.steps, net.scales, strict=False):
                if step > iteration:
                    break
                rate *= scale
            return rate
        case "step":
            return rate * net.scale ** (iteration // net.step)
        case "exp":
            return rate * net.gamma**iteration
        case "poly":
            return rate * math.pow(max(0, 1 - iteration / net.max_batches), net.power)
        case "sigmoid":
            # The logistic function through tanh, which cannot overflow.
            return rate * (1 - math.tanh(net.gamma * (iteration - net.step) / 2)) / 2
        case "random":
            return rate * math.pow(generator(seed, Stream.RATE, iteration).random(), net.power)
        case "sgdr":
            cosine = (1 + math.cos(math.pi * _place_in_cycle(net, iteration))) / 2
            return net.learning_rate_min + (rate - net.learning_rate_min) * cosine


def _place_in_cycle(net: Net, iteration: int) -> float:
    cycle = net.sgdr_cycle
    while iteration > cycle:
        iteration = iteration - cycle if net.sgdr_mult > 1 else (iteration - 1) % cycle + 1
        cycle *= net.sgdr_mult
    return iteration / cycle
