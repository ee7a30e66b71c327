"""`check`: whether a machine or a cluster is fit to run on."""

import os
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from aso_ray.cluster.jobs import submit_job
from aso_ray.cluster.layout import Node, describe_nodes
from aso_ray.cluster.probing import NodeReport, report_node, time_broadcast
from aso_ray.cluster.startup import connect, live_nodes
from aso_ray.cluster.visibility import nodes_that_see, on_every_node
from aso_ray.core.errors import InputError
from aso_ray.core.files import before_pattern
from aso_ray.core.objects import AnyPath, Outage
from aso_ray.core.population import ReplicaLost
from aso_ray.core.settings import any_path

# Whether all is well, and a line that says what was found.
Finding = tuple[bool, str]
RESNET18_STATE_BYTES = 94e6


def check(paths: list[str], address: str | None) -> int:
    """Print a line for each finding, and return the exit status. An address with a scheme is a Jobs
    API's, and the check then runs where a job's driver would."""
    places = [any_path(path, "PATH").absolute() for path in paths]
    if address and "://" in address:
        order = {"check": list(map(str, places))}
        return submit_job(address, "aso_ray.api.job_driver", order).follow()
    faults = 0
    with connect(address):
        for fine, line in _findings(places):
            print(f"{'ok' if fine else 'FAULT':5}  {line}", flush=True)
            faults += not fine
    print("Not fit to run on" if faults else "Fit to run on")
    return int(faults > 0)


def _findings(places: list[AnyPath]) -> Iterator[Finding]:
    nodes = live_nodes()
    yield sum(node.cpus for node in nodes) >= 1, f"Ray has {describe_nodes(nodes)}"
    reports = list(on_every_node(report_node, any(node.gpus for node in nodes)).values())
    yield from _software(reports)
    for report in reports:
        yield from ((True, f"{report.address}: {gpu}") for gpu in report.gpus)
        yield from ((False, f"{report.address}: {fault}") for fault in report.faults)
    yield from map(partial(_path, nodes=len(nodes)), places)
    if not any(report.faults for report in reports):
        yield _broadcast(nodes, any(report.gpus for report in reports))


def _software(reports: list[NodeReport]) -> Iterator[Finding]:
    """Nodes may differ in a build's suffix, as in torch 2.14.1+cpu on the head."""
    first = reports[0]
    yield True, ", ".join(f"{name} {it}" for name, it in first.versions.items() if it)
    for report in reports[1:]:
        for name, found in report.versions.items():
            usual = first.versions[name]
            if found and usual and _release(found) != _release(usual):
                yield False, f"{report.address} has {name} {found}, and {first.address} {usual}"


def _release(version: str) -> list[str]:
    return version.split(".")[:2]


def _path(path: AnyPath, nodes: int) -> Finding:
    """One that is not there may be meant for `--out`."""
    try:
        found = path.exists() or (path := before_pattern(path)).exists()
        folder = path if found or not isinstance(path, Path) else path.parent
        writable = (not found or path.is_dir()) and _can_write(folder)
    except (InputError, Outage, OSError) as error:
        return False, str(error)
    if not found:
        return writable, f"{path} is not there, and {'can' if writable else 'cannot'} be made"
    if isinstance(path, Path) and not os.access(path, os.R_OK):
        return False, f"{path} cannot be read"
    use = "read and written" if writable else "read"
    return True, f"{path} can be {use}; {len(nodes_that_see([path]))} of {nodes} nodes see it"


def _can_write(folder: AnyPath) -> bool:
    try:
        (marker := folder / f".check-{uuid.uuid4().hex}").touch()
        marker.unlink()
    except (InputError, OSError):
        return False
    return True


def _broadcast(nodes: list[Node], on_gpus: bool) -> Finding:
    if sum(node.cpus for node in nodes) < 2:
        return True, "There is room for one actor, which needs no broadcast"
    try:
        layout, speed = time_broadcast(nodes, on_gpus)
    except (InputError, ReplicaLost) as error:
        return False, f"A broadcast failed: {error}"
    cost = f"{1000 * RESNET18_STATE_BYTES / speed:,.0f} ms for ResNet18's state"
    return True, f"A broadcast among {layout}: {speed / 1e6:,.0f} MB/s, or {cost}"
