"""What `check` finds."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from darknet_py.errors import DarknetError, DarknetWarning, Place, collecting, recoverable

Severity = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    """One error, warning or note."""

    severity: Severity
    topic: str  # findings of one topic are cut short together on the screen
    file: str | None
    line: int | None
    message: str  # the cause and the remedy
    code: str = ""  # the `code` of its error, which few have


class SplitCounts(NamedTuple):
    """The counts of the train or the valid list."""

    images: int
    per_class: list[int]  # boxes, or a classifier's images


@dataclass
class CheckResult:
    """The findings and counts of one `check`, and the pictures that it has saved."""

    findings: list[Finding] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    splits: dict[str, SplitCounts] = field(default_factory=dict)
    pictures: list[str] = field(default_factory=list)

    def count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def add(self, severity: Severity, topic: str, *problems: DarknetError) -> None:
        for problem in problems:
            where = problem.where
            file, line = where if isinstance(where, Place) else (where, None)
            name = str(file) if file else None
            self.findings.append(Finding(severity, topic, name, line, problem.cause, problem.code))

    @contextmanager
    def step(self, topic: str) -> Iterator[None]:
        """Every error and warning inside becomes a finding. An error ends only this step."""
        with collecting() as errors, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DarknetWarning)
            with recoverable():
                yield
        self.add("error", topic, *errors)
        ours = (one.message for one in caught if isinstance(one.message, DarknetWarning))
        self.add("warning", topic, *(warning.args[0] for warning in ours))
