"""Progress of long work on many items. Workflows are silent unless they are given a reporter."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Advance = Callable[[], None]  # to call after each item
# Opens a display for some work, given its title and its number of items.
ProgressReporter = Callable[[str, int], AbstractContextManager[Advance]]


def no_progress(title: str, total: int) -> AbstractContextManager[Advance]:
    """The reporter that shows nothing."""
    return nullcontext(lambda: None)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Advance]:
    """A bar on stderr that vanishes when the work is done. Only a terminal shows it."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total or None)
        yield lambda: bar.advance(task)
