"""Sending a run or a sweep through the Ray Jobs API.

Only this package and the resolved config travel. The config goes as a file, so no value of the
user's passes through the shell that starts the job.
"""

import json
import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

import aso_ray
from aso_ray.cluster.startup import check_reachable
from aso_ray.core.errors import InputError, RunError
from aso_ray.core.settings import without_any_secrets, without_secrets

ORDER_FILE = "order.json"
# Ray's default gives a stopped job 3 s before it is killed, too little to save in.
STOP_SECONDS = 120
POLL_SECONDS = 1.0


class Job(NamedTuple):
    client: JobSubmissionClient
    address: str
    id: str

    def instructions(self) -> str:
        commands = (
            shlex.join(["ray", "job", verb, "--address", self.address, self.id])
            for verb in ("status", "logs", "stop")
        )
        return "\n  ".join([f"Submitted {self.id}", *commands])

    def follow(self) -> int:
        """Print the log until the job ends, and return its exit code."""
        shown = 0
        try:
            while True:
                info = self.client.get_job_info(self.id)
                log = self.client.get_job_logs(self.id)
                print(log[shown:], end="", flush=True)
                shown = max(shown, len(log))
                if info.status.is_terminal():
                    break
                time.sleep(POLL_SECONDS)
        except (KeyboardInterrupt, OSError, RuntimeError) as error:
            raise RunError(f"no longer following {self.id}, which was not stopped") from error
        if info.status == JobStatus.SUCCEEDED:
            return 0
        reason = "" if info.driver_exit_code else f": {info.message}"
        print(f"{self.id} {info.status.lower()}{reason}", file=sys.stderr)
        return 2 if info.driver_exit_code == 2 else 1


def submit_job(address: str, module: str, order: dict[str, Any]) -> Job:
    """Run one of this package's modules on the head, in a folder where ORDER_FILE has `order`."""
    address = address if "://" in address else f"http://{address}"
    with _staged(order) as runtime_env, _explained(address):
        check_reachable(address)
        client = JobSubmissionClient(address)
        command = f"python -u -m {module}"
        return Job(client, address, client.submit_job(entrypoint=command, runtime_env=runtime_env))


@contextmanager
def _staged(order: dict[str, Any]) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        package, working = Path(scratch, "aso_ray"), Path(scratch, "job")
        source = Path(aso_ray.__file__).parent
        for module in source.rglob("*.py"):
            copy = package / module.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module, copy)
        working.mkdir()
        # It may hold a camera's password, and Ray keeps a file's mode when it unpacks it.
        (working / ORDER_FILE).touch(0o600)
        (working / ORDER_FILE).write_text(json.dumps(order))
        # Apart from the order, so that nodes reuse the package.
        yield {
            "py_modules": [str(package)],
            "working_dir": str(working),
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)},
        }


@contextmanager
def _explained(address: str) -> Iterator[None]:
    for chatty in ("dashboard.modules.dashboard_sdk", "_private.runtime_env.packaging"):
        logging.getLogger(f"ray.{chatty}").setLevel(logging.ERROR)
    address = without_secrets(address)
    try:
        with patch.dict(os.environ):
            for overriding in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
                os.environ.pop(overriding, None)
            yield
    except AuthenticationError:
        raise InputError(
            f"--address: {address} needs its token in RAY_AUTH_TOKEN; none or a wrong one was given"
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = without_any_secrets(str(error).partition("\n")[0])
        raise InputError(
            f"--address: no Ray Jobs API answers at {address} ({cause}). "
            "It is the dashboard's address, such as http://head:8265"
        ) from None
