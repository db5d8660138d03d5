"""Environment variables that native libraries read as they load."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def default_variables(defaults: Mapping[str, str]) -> Iterator[None]:
    """Sets, for a while, those that the user has not."""
    unset = defaults.keys() - os.environ.keys()
    os.environ.update({name: defaults[name] for name in unset})
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


@contextmanager
def short_spins() -> Iterator[None]:
    """If torch is first imported inside, its threads give way on a busy machine.

    They spin while they wait for each other, which wastes their turns when other programs compete
    for the cores. A short spin costs nothing on an idle machine.
    """
    with default_variables({} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": "2000"}):
        yield
