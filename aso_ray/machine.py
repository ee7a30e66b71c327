"""What this process may use of its machine."""

import os


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm is its allocation."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
