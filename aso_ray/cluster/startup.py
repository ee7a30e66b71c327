"""Starting a private Ray, or joining a running one.

A default Ray head listens on every interface, and asks cloud metadata addresses which cloud it is
on even with usage statistics off. The embedded one does neither.
"""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray.exceptions import AuthenticationError

from aso_ray.cluster.layout import Node
from aso_ray.core.errors import InputError
from aso_ray.core.machine import in_ray_job, usable_cores, user_cache

# Nothing large goes through the object store; Ray's default would claim 30% of memory.
OBJECT_STORE_BYTES = 2**30
CONNECT_SECONDS = 5
# Nobody reads an embedded Ray's metrics, and each time a daemon wakes it stalls an actor's threads.
QUIET_DAEMONS = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "memory_monitor_refresh_ms": 1000,
    "raylet_report_resources_period_milliseconds": 1000,
    # A small block of frames goes with its call, and not through the object store's daemon.
    "max_direct_call_object_size": 2**20,
}


@contextmanager
def kept_private(scratch: Path) -> Iterator[None]:
    """Ray's processes that start within this block stay on loopback and contact nothing."""
    # Loopback is shared with the machine's other users; the token keeps them out. Ray reads it
    # once in a process, so it stays set.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Ray asks the metadata addresses only if this file is missing from its HOME.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),  # where `pip --user` installs, under the real HOME
        "XDG_CACHE_HOME": str(user_cache().expanduser().parent),  # kernels and models, likewise
        "RAY_TMPDIR": str(scratch),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_worker_niceness": "0",  # by default, any other program would starve the actors
    }
    with patch.dict(os.environ, variables), _on_loopback():
        yield


@contextmanager
def connect(address: str | None) -> Iterator[bool]:
    """Have Ray running within the block. Yields whether the cluster is this process's own."""
    if ray.is_initialized():
        yield False
        return
    if address is None and in_ray_job():
        address = "auto"
    with ExitStack() as stack:
        if address is None:
            scratch = stack.enter_context(short_temporary_folder())
            stack.callback(ray.shutdown)
            _start_private(Path(scratch))
        else:
            stack.callback(ray.shutdown)
            _join(address)
        yield address is None


def live_nodes(ids: list[str] | None = None) -> list[Node]:
    alive = (node for node in ray.nodes() if node["Alive"])
    resources = (node["Resources"] for node in alive if ids is None or node["NodeID"] in ids)
    return [Node(found.get("CPU", 0), found.get("GPU", 0)) for found in resources]


def check_reachable(url: str) -> None:
    """Raise if nothing listens there. Ray itself retries a wrong address for many minutes."""
    parts = urlsplit(url)
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    if not parts.hostname or not port:
        raise ValueError("it names no host and port")
    socket.create_connection((parts.hostname, port), CONNECT_SECONDS).close()


def short_temporary_folder() -> tempfile.TemporaryDirectory[str]:
    # Ray puts sockets below this folder, and their paths are limited to 107 bytes.
    parent = None if len(tempfile.gettempdir()) < 24 else "/tmp"
    return tempfile.TemporaryDirectory(prefix="aso-", dir=parent, ignore_cleanup_errors=True)


def _start_private(scratch: Path) -> None:
    user_home = str(Path.home())
    restricted = usable_cores() < (os.cpu_count() or 1)
    with kept_private(scratch):
        _init(
            "local",
            num_cpus=usable_cores() if restricted else None,
            num_gpus=0 if sys.platform == "darwin" else None,  # Ray counts Apple silicon as one
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            _system_config=QUIET_DAEMONS,
            _temp_dir=str(scratch),
            runtime_env={"env_vars": {"HOME": user_home}},
        )


def _join(address: str) -> None:
    try:
        if address != "auto":
            check_reachable(f"//{address}")
        head = os.environ.get("RAY_ADDRESS", "") if address == "auto" else address
        with _on_loopback() if head.startswith(("127.0.0.1:", "localhost:")) else nullcontext():
            _init(address)
    except AuthenticationError:
        raise InputError(
            f"cluster.address: {address} needs its token in RAY_AUTH_TOKEN; none or a wrong one "
            "was given"
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"cluster.address: no Ray cluster answers at {address} ({error}). "
            "Give the head's host:port, or `auto`"
        ) from None


def _on_loopback() -> AbstractContextManager[Any]:
    """Ray read this switch from the environment when it was imported."""
    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def _init(address: str, **options: Any) -> None:
    # Under `uv run`, Ray would upload the working folder.
    with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        ray.init(address, logging_level=logging.ERROR, **options)
