"""How many cores and how much memory this process may use. A container may get only a part."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def visible_cores() -> int:
    """The cores that this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """The visible cores, or fewer under a quota such as `docker run --cpus`."""
    quotas = _limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([visible_cores(), *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> float:
    """In bytes: the machine's memory, or its container's limit. Infinite where neither is known."""
    limits = [limit for (limit,) in _limits("memory", ["memory.max"], ["memory.limit_in_bytes"])]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=math.inf)


def _limits(controller: str, v2_files: list[str], v1_files: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each above it that sets a limit."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_CGROUPS / controller, v1_files) if controllers else (_CGROUPS, v2_files)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                words = " ".join((root / folder / name).read_text() for name in names).split()
                if int(words[0]) > 0:
                    yield [int(word) for word in words]
