"""What this process may use of its machine."""

import ctypes
import os
import platform

import psutil

from aso_ray.errors import InputError


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm is its allocation."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_memory(samples: int, sample_bytes: int, copies: int = 1) -> None:
    needed, there = copies * samples * sample_bytes, psutil.virtual_memory().total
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
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
