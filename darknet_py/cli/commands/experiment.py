"""`evolve` and `ablate`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from darknet_py.cfg.plan import load_plan
from darknet_py.cli.commands.train import config_of, stopping_on_signals
from darknet_py.cli.output.terminal import complain, say
from darknet_py.cli.output.training import Display, ProgressBar
from darknet_py.errors import DarknetError, Place, excerpt
from darknet_py.experiments import ablation
from darknet_py.experiments.presets import PRESETS, Variants
from darknet_py.files.io import write_file
from darknet_py.files.outputs import TEXT, Outputs
from darknet_py.files.paths import locate
from darknet_py.processes.allocator import keep_freed_memory
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.launch import train
from darknet_py.train.trainer import TrainResult


def evolve(arguments: Namespace) -> int:
    if not find_spec("optuna"):
        raise DarknetError("evolve needs Optuna; run: pip install optuna")
    import optuna

    from darknet_py.experiments.evolution.search import Search, Trial
    from darknet_py.experiments.evolution.space import overrides_of, search_space

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    config = config_of(arguments, load_plan(arguments.cfg, arguments.set))
    space = search_space(config.plan, arguments.vary)
    search = Search(config, space, config.data.folder("backup"), arguments.storage)
    say(f"{len(search.trials)} of {arguments.trials} trials are done in {search.folder}.")

    def describe(trial: Trial) -> str:
        values = " ".join(overrides_of(trial.values))
        return f"trial {trial.number}: {search.metric} {trial.score:.2%} with {values}"

    with resumable():
        for trial in search.run(arguments.trials, arguments.population, train_with_display):
            say(f"Finished {describe(trial)}")
    if len(search.trials) < arguments.trials:
        say(f"No untried values are left after {len(search.trials)} trials; -vary adds more.")
    if search.trials:  # another worker may still be training the only one
        search.save()
        say(f"The best is {describe(search.best)}\nSaved {search.cfg} and {search.plot}")
    return 0


def ablate(arguments: Namespace) -> int:
    config = config_of(arguments, load_plan(arguments.cfg, arguments.set))
    first_seed = arguments.seed or 0
    seeds = range(first_seed, first_seed + arguments.seeds)
    variants, results = _variants(config, arguments), []
    folder = config.data.folder("backup") / f"{config.plan.name}_ablation"
    table = Outputs([config.plan.path, *config.data.files]).claim(folder / "table.md", TEXT)
    with resumable():
        for result in ablation.ablate(config, variants, seeds, folder, train_with_display):
            results.append(result)
            scores = ", ".join(f"{name} {value:.2%}" for name, value in result.scores.items())
            say(f"Finished {result.variant}, seed {result.seed}: {scores or 'it diverged'}")
    write_file(table, f"{ablation.table(results)}\n")
    say(f"\n{ablation.table(results)}\n")
    say(f"± is the standard deviation over seeds. Saved {table}")
    return 0


def _variants(config: TrainConfig, arguments: Namespace) -> Variants:
    """The rows that -preset, -only and -variant ask for."""
    if not (arguments.preset or arguments.variant):
        raise DarknetError('give a -preset, or a -variant such as "no mosaic: net.mosaic=0"')
    variants = PRESETS[arguments.preset](config) if arguments.preset else {"baseline": config.plan}
    if arguments.only:
        wanted = ["baseline", *arguments.only.split(",")]
        if unknown := [name for name in wanted[1:] if name not in variants]:
            raise DarknetError(f"-only has no {excerpt(unknown[0])}; use {', '.join(variants)}")
        variants = {name: plan for name, plan in variants.items() if name in wanted}
    base = variants.get("baseline", config.plan)
    for text in arguments.variant:
        name, _, rest = (part.strip() for part in text.partition(":"))
        if not (name and rest) or name in variants:
            raise DarknetError(
                'write "NEW NAME: SECTION.KEY=VALUE ..." or "NEW NAME: FILE.cfg"',
                Place(f"-variant {text}"),
            )
        is_file = rest.lower().endswith(".cfg")
        variants[name] = (
            load_plan(locate(rest), arguments.set) if is_file else base.with_keys(rest.split())
        )
    return variants


def train_with_display(config: TrainConfig, title: str) -> TrainResult:
    keep_freed_memory()
    with ProgressBar(transient=True) if sys.stdout.isatty() else Display() as display:
        display.on_note(f"Training {title}")
        display.shows_notes = False
        return train(config, display, partial(stopping_on_signals, display))


@contextmanager
def resumable() -> Iterator[None]:
    """Tell a user who stops the experiment how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        complain("To resume", "run the same command again")
        raise
