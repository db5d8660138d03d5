"""`ablate`: variants of a cfg, each trained with several seeds."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.experiments.hashes import inputs_hash, short_hash
from darknet_py.experiments.trial import (
    Scores,
    TrainFunction,
    metric_names,
    refuse_torchrun,
    run_trial,
)
from darknet_py.files.io import LATER_VERSION, read_lines, write_file
from darknet_py.train.checkpoint.start import read_start
from darknet_py.train.config import TrainConfig
from darknet_py.train.preflight import require_trainable

_VERSION = 1  # of scores.json


class Result(NamedTuple):
    """The scores of one variant with one seed."""

    variant: str
    seed: int
    scores: Scores


def ablate(
    config: TrainConfig,
    variants: Mapping[str, Plan],
    seeds: Sequence[int],
    folder: Path,
    train: TrainFunction,
) -> Iterator[Result]:
    """Train each variant with each seed, unless `folder` already holds that run's scores.

    All variants get the first seed before any gets the second, so that they can be compared even
    if the ablation is stopped early.
    """
    configs = {name: replace(config, plan=plan, clear=True) for name, plan in variants.items()}
    for variant in configs.values():  # all are checked first, as the last may be hours away
        require_trainable(variant.plan)
        variant.data.class_names(variant.plan)
        read_start(variant)
    refuse_torchrun()
    inputs = inputs_hash(config)
    for seed in seeds:
        for name, variant in configs.items():
            slug = re.sub(r"[^A-Za-z0-9]+", "_", name)[:40]
            run = folder / f"{slug}-{short_hash(inputs, variant.plan.text())}" / f"seed_{seed}"
            path = run / "scores.json"
            if not path.exists():
                scores = run_trial(replace(variant, seed=seed), run, f"{name}, seed {seed}", train)
                write_file(path, json.dumps({"version": _VERSION, "scores": scores}))
                for checkpoint in (*run.glob("*_last.*"), *run.glob("*[0-9].weights")):
                    checkpoint.unlink()
            yield Result(name, seed, read_scores(path, metric_names(variant.plan)))


def read_scores(path: Path, metrics: Sequence[str]) -> Scores:
    """Read a scores.json, which holds either all of `metrics` or none."""
    try:
        content = json.loads("\n".join(read_lines(path)))
        if content["version"] > _VERSION:
            raise DarknetError(LATER_VERSION, path)
        stored = content["scores"]
        scores = {name: stored[name] for name in metrics} if stored != {} else {}
        # COCO gives -1 where there is nothing to score.
        if all(-1 <= value <= 1 for value in scores.values()):
            return scores
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise DarknetError("it is damaged; delete it to score that run again", path)


def table(results: Sequence[Result]) -> str:
    """A Markdown table of the mean and the standard deviation over the seeds, in percent."""
    metrics = list(dict.fromkeys(metric for result in results for metric in result.scores))
    rows = [["Variant", *metrics, "Seeds"]]
    for name in dict.fromkeys(result.variant for result in results):
        runs = [result.scores for result in results if result.variant == name]
        finished = [scores for scores in runs if scores]
        lost = f" of {len(runs)}; the rest diverged" if finished != runs else ""
        cells = [_spread([100 * scores[metric] for scores in finished]) for metric in metrics]
        rows.append([name.replace("|", "\\|"), *cells, f"{len(finished)}{lost}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else ""
    return f"{mean(values):.1f} ± {stdev(values):.1f}"
