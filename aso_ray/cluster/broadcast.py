"""Sending the winner's state from actor to actor, never through the driver."""

import os
import socket
import tempfile
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as dist

from aso_ray.core.population import ReplicaLost

# Where actors first find each other: a file's path, or a host and port.
Rendezvous = str | tuple[str, int]


def open_rendezvous(host: str, size: int, one_machine: bool) -> tuple[object, Rendezvous]:
    """The place, and an object that keeps it open.

    On one machine it is a file, since torch's TCP store asks DNS about each peer. Otherwise it is
    a port on this node's address; left alone, torch would listen on every interface.
    """
    if one_machine:
        folder = tempfile.TemporaryDirectory(prefix="aso-", dir=os.environ.get("RAY_TMPDIR"))
        return folder, f"{folder.name}/store"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, 0), family=family)
    port = server.getsockname()[1]
    store = dist.TCPStore(
        host, port, size, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
    )
    return store, (host, port)


def join_group(
    place: Rendezvous, host: str, rank: int, size: int, own_gpu: bool, timeout: float
) -> None:
    """NCCL where each actor has a GPU to itself, since it refuses two ranks on a card."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    try:
        store = dist.FileStore(place, size) if isinstance(place, str) else dist.TCPStore(*place)
        dist.init_process_group(
            "nccl" if own_gpu else "gloo",
            store=store,
            rank=rank,
            world_size=size,
            timeout=timedelta(seconds=timeout),
            # With its card named, NCCL connects now and not in the first broadcast.
            device_id=torch.device("cuda", torch.cuda.current_device()) if own_gpu else None,
        )
    except RuntimeError as error:
        raise ReplicaLost(f"the actors could not reach each other: {error}") from None


def broadcast(state: list[Any], source: int) -> None:
    try:
        for part in state:
            if 0 not in part.shape:
                tensor = torch.as_tensor(part)
                sent = tensor.cuda() if dist.get_backend() == "nccl" else tensor
                dist.broadcast(sent, source)
                if sent is not tensor:
                    tensor.copy_(sent)
    except RuntimeError as error:
        raise ReplicaLost(f"an actor dropped out of the broadcast: {error}") from error
