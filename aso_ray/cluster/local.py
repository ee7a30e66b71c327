"""A cluster of several nodes on this machine's loopback, to try jobs and failures on."""

import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import psutil
from ray.cluster_utils import Cluster

from aso_ray.cluster.startup import OBJECT_STORE_BYTES, kept_private, short_temporary_folder


class LocalCluster:
    """Entering it starts the head. Its token is in RAY_AUTH_TOKEN from then on."""

    def __init__(
        self, head_cores: int = 0, jobs_api: bool = True, jobs_port: int = 0, head_gpus: int = 0
    ) -> None:
        self._head_cores, self._head_gpus, self._jobs_api = head_cores, head_gpus, jobs_api
        self._jobs_port = jobs_port or _free_port()
        self.jobs_url = f"http://127.0.0.1:{self._jobs_port}"
        self.nodes: list[Any] = []

    def __enter__(self) -> Self:
        self._scratch = short_temporary_folder()
        self.folder = Path(self._scratch.name)
        self._cluster = Cluster()
        self.add_node(
            self._head_cores,
            num_gpus=self._head_gpus,
            include_dashboard=self._jobs_api,
            dashboard_port=self._jobs_port,
            temp_dir=str(self.folder / "ray"),
            # Loopback drops no packets, so a silent node can be given up quickly.
            _system_config={"health_check_period_ms": 500},
        )
        self.address: str = self._cluster.address
        return self

    def __exit__(self, *_: object) -> None:
        while self.nodes:
            self.remove_node(self.nodes[-1])
        with self._environment():
            self._cluster.shutdown()
        self._scratch.cleanup()

    def add_node(self, cores: int = 1, **options: Any) -> None:
        options |= {"object_store_memory": OBJECT_STORE_BYTES, "dashboard_agent_listen_port": 0}
        if self.nodes:  # or each would delete the others' copy of a job's folder
            options["runtime_env_dir_name"] = f"runtime_resources_{secrets.token_hex(4)}"
        with self._environment():
            self.nodes.append(self._cluster.add_node(num_cpus=cores, **options))

    def remove_node(self, node: Any) -> None:
        """Kill a node's processes without warning, as pre-emption does."""
        doomed = self.workers(node)
        self.nodes.remove(node)
        self._cluster.remove_node(node, allow_graceful=False)
        for process in doomed:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def workers(self, node: Any) -> list[psutil.Process]:
        """The processes that a node has started for its actors, tasks and jobs."""
        [raylet] = node.all_processes["raylet"]
        return psutil.Process(raylet.process.pid).children(recursive=True)

    @contextmanager
    def _environment(self) -> Iterator[None]:
        # A job's `python` must be this one.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with kept_private(self.folder), patch.dict(os.environ, PATH=path):
            yield


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
