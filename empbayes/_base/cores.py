"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def allowed_cores() -> frozenset[int]:
    """The calling thread's affinity as it is now."""
    return frozenset(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def usable_cores() -> int:
    return math.ceil(min(len(allowed_cores()), quota()))


@cache
def quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux control groups allow: the least of our own and those above it."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return math.inf
    least = math.inf
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            mount, names = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no limit reads "max", and a container hides some groups
                text = " ".join((root / mount / group / name).read_text() for name in names)
                time, period = map(int, text.split())
                least = min(least, time / period) if time > 0 else least
    return least
