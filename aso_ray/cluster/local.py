"""A cluster of several nodes on this machine's loopback, to try jobs and failures on."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from aso_ray.cluster.startup import OBJECT_STORE_BYTES, private_environment, short_temporary_folder
from aso_ray.errors import RunError

START_SECONDS = 120
READY_LINE = "Ray runtime started"


class LocalCluster:
    """Entering it starts the head, which has no cores of its own unless given some."""

    def __init__(self, head_cores: int = 0, jobs_api: bool = True, jobs_port: int = 0) -> None:
        self.token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
        self._port, self._jobs_port = _free_port(), jobs_port or _free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.jobs_url = f"http://127.0.0.1:{self._jobs_port}"
        self.nodes: list[psutil.Popen] = []
        self._head_cores, self._jobs_api = head_cores, jobs_api

    def __enter__(self) -> Self:
        self._scratch = short_temporary_folder()
        head = ["--head", f"--port={self._port}", f"--temp-dir={self._scratch.name}"]
        head += [f"--include-dashboard={self._jobs_api}", f"--dashboard-port={self._jobs_port}"]
        try:
            self._start([*head, f"--ray-client-server-port={_free_port()}"], self._head_cores)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self.nodes:
            self.remove_node(self.nodes[-1])
        self._scratch.cleanup()

    def add_node(self, cores: int = 1) -> psutil.Popen:
        return self._start([f"--address={self.address}"], cores)

    def remove_node(self, node: psutil.Popen) -> None:
        """Kill a node's processes without warning, as pre-emption does."""
        self.nodes.remove(node)
        with suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()

    def _start(self, options: list[str], cores: int) -> psutil.Popen:
        scratch = Path(self._scratch.name)
        environment = os.environ | private_environment(scratch)
        environment |= {
            "RAY_AUTH_TOKEN": self.token,
            "RAY_TMPDIR": str(scratch),
            "PYTHONUNBUFFERED": "1",
            # A job's `python` must be this one.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            # Loopback drops no packets, so a silent node can be given up quickly.
            "RAY_health_check_period_ms": "500",
        }
        environment.pop("RAY_ADDRESS", None)
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *options]
        command += [f"--num-cpus={cores}", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        log = scratch / f"node-{secrets.token_hex(4)}.log"
        with log.open("wb") as file:
            node = psutil.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        self.nodes.append(node)
        deadline = time.monotonic() + START_SECONDS
        while READY_LINE not in (output := log.read_text(errors="replace")):
            if node.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"a Ray node did not start:\n{output}")
            time.sleep(0.1)
        return node


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
