"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(allowed or 1, quota())))


@cache
def quota(root: Path = Path("/")) -> float:
    """A container's, in cores. Threads beyond it would spin while the others are held back."""
    least = math.inf
    for folder in _control_groups(root):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                share, period = map(int, " ".join((folder / x).read_text() for x in files).split())
                least = min(least, share / period) if share > 0 else least
    return least


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's own, and those above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / x for x in (own, *own.parents))
