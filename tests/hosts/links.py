"""The time of a step on two hosts, at each speed of their links.

python -m tests.hosts.links
"""

import os
import secrets
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from aso_ray.cluster.startup import short_temporary_folder
from aso_ray.store.folder import RunFolder
from aso_ray.store.metrics import read_metrics
from tests.hosts.network import HostCluster, Network

MEGABITS = 1000, 200
RESNET = "model.name=resnet18 model.head_output=512 augment.size=64 batch_size=64 evaluate.times=0"
METHODS = {
    "aso": "method.window=2 optim.momentum=0.9 max_samples=320",
    "aso_long": "optim.rate=0.03 optim.momentum=0.9 max_samples=800",
}


def main():
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    with (
        tempfile.TemporaryDirectory() as scratch,
        short_temporary_folder() as folder,
        closing(Network(Path(folder))) as network,
    ):
        cluster = HostCluster(network, Path(scratch))
        placement = f"cluster.address={cluster.address}", "cluster.actors=2"
        for megabits in MEGABITS:
            for worker in cluster.nodes:
                network.limit(worker, megabits)
            for name, settings in METHODS.items():
                out = RunFolder(Path(scratch, f"{name}-{megabits}"))
                words = f"method.name={name} {RESNET} {settings}".split()
                done = cluster.head.aso_ray("run", "demo", *words, *placement, "--out", out.path)
                assert done.returncode == 0, done.stderr
                report(f"{name}, {megabits} Mbit/s", read_metrics(out.metrics))


def report(title, lines):
    """A line's time has the broadcast before it, but for the first two."""
    steps = np.diff([line["step"] for line in lines[1:]])
    compute, exchange = (
        np.average([line[f"time/{part}_ms"] for line in lines[2:]], weights=steps)
        for part in ("compute", "exchange")
    )
    each = f"{compute + exchange:,.0f} ms a step, of which {compute:,.0f} computing"
    print(f"{title}: {each}; {steps.sum()} steps in {len(steps)} lines", flush=True)


if __name__ == "__main__":
    main()
