"""What this process may use of its machine."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from aso_ray.core.errors import InputError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The options of glibc's `mallopt`.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4

_keeping_memory = False


def user_cache() -> Path:
    """It may start with `~`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "aso-ray")


def usable_cores() -> int:
    """The cores that this process may run on, within a Slurm allocation or a container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limits = _cgroup_limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    # Rounded down: a thread that is throttled stalls all the others.
    return min([cores, *(max(quota // period, 1) for quota, period in limits)])


def usable_memory() -> int:
    limits = _cgroup_limits("memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([psutil.virtual_memory().total, *(limit for [limit] in limits)])


def require_memory(samples: int, sample_bytes: int, copies: int = 1) -> None:
    needed, there = copies * samples * sample_bytes, usable_memory()
    if needed > there:
        actors = f" on {copies} actors" if copies > 1 else ""
        raise InputError(
            f"a buffer of {samples:,} samples{actors} needs {needed / 2**30:,.1f} GiB, and this "
            f"machine has {there / 2**30:,.1f}. Lower batch_size, the method's largest κ or "
            "memory, or the size of a sample"
        )


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def keep_freed_memory() -> None:
    """By default glibc hands each large array back to the kernel, and the next one then pays a page
    fault for each 4 KiB."""
    global _keeping_memory
    if platform.libc_ver()[0] == "glibc":
        libc, _keeping_memory = ctypes.CDLL(None), True
        libc.mallopt(MMAP_MAX, 0)
        libc.mallopt(TRIM_THRESHOLD, -1)


@contextmanager
def freed_memory_returned() -> Iterator[None]:
    """Undoes a `keep_freed_memory` at the block's end, for a caller whose process lives on."""
    global _keeping_memory
    try:
        yield
    finally:
        if _keeping_memory:
            libc, _keeping_memory = ctypes.CDLL(None), False
            # glibc no longer adapts its thresholds, so they are put where it would end up.
            libc.mallopt(MMAP_MAX, 2**16)
            libc.mallopt(MMAP_THRESHOLD, 2**25)
            libc.mallopt(TRIM_THRESHOLD, 2**26)
            libc.malloc_trim(0)


def _cgroup_limits(controller: str, v2: list[str], v1: list[str]) -> Iterator[list[int]]:
    """The numbers in those files, for this process's cgroup and each above it that sets a limit.
    A container sees its own as the root, whatever its path is said to be."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, files = (CGROUPS / controller, v1) if controllers else (CGROUPS, v2)
        own = Path(path.lstrip("/"))
        for group in own, *own.parents:
            with suppress(OSError, ValueError):  # no limit is "max" in v2, and -1 in v1
                text = " ".join((root / group / name).read_text() for name in files)
                if min(numbers := [int(word) for word in text.split()]) > 0:
                    yield numbers
