"""Starting a private Ray, or joining a running one.

A default Ray head listens on every interface, and asks cloud metadata addresses which cloud it is
on even with usage statistics off. The embedded one does neither.
"""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.exceptions import AuthenticationError

from aso_ray.cluster.layout import Node, usable_cores
from aso_ray.errors import InputError

# Set by the Ray Jobs API in the environment of a job's driver.
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
# Nothing large goes through the object store; Ray's default would claim 30% of memory.
OBJECT_STORE_BYTES = 2**30
CONNECT_SECONDS = 5


def private_environment(home: Path) -> dict[str, str]:
    """Variables under which Ray's own processes stay on loopback and contact nothing."""
    # Ray asks the metadata addresses only if this file is missing from its HOME.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # where `pip --user` installs, under the real HOME
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }


@contextmanager
def connect(address: str | None) -> Iterator[bool]:
    """Have Ray running within the block. Yields whether the cluster is this process's own."""
    if ray.is_initialized():
        yield False
        return
    if address is None and JOB_VARIABLE in os.environ:
        address = "auto"
    with ExitStack() as stack:
        if address is None:
            scratch = stack.enter_context(_short_temporary_folder())
            stack.callback(ray.shutdown)
            _start_private(Path(scratch))
        else:
            stack.callback(ray.shutdown)
            _join(address)
        yield address is None


def live_nodes() -> list[Node]:
    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node(found.get("CPU", 0), found.get("GPU", 0)) for found in resources]


def _short_temporary_folder() -> tempfile.TemporaryDirectory[str]:
    # Ray puts sockets below this folder, and their paths are limited to 107 bytes.
    parent = None if len(tempfile.gettempdir()) < 24 else "/tmp"
    return tempfile.TemporaryDirectory(prefix="aso-", dir=parent, ignore_cleanup_errors=True)


def _start_private(scratch: Path) -> None:
    user_home = str(Path.home())
    # Loopback is shared with the machine's other users; the token keeps them out. Ray reads it
    # once in a process, so it stays set.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    restricted = usable_cores() < (os.cpu_count() or 1)
    with (
        patch.dict(os.environ, private_environment(scratch)),
        # Ray read this from the environment when it was imported.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        _init(
            "local",
            num_cpus=usable_cores() if restricted else None,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            _temp_dir=str(scratch),
            runtime_env={"env_vars": {"HOME": user_home}},
        )


def _join(address: str) -> None:
    try:
        if address != "auto":
            # Ray itself retries a wrong address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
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


def _init(address: str, **options: Any) -> None:
    # Under `uv run`, Ray would upload the working folder.
    with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        ray.init(address, logging_level=logging.ERROR, **options)
