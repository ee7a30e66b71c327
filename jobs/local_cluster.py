"""Start a Ray cluster of two nodes on this machine's loopback, until Ctrl-C.

python jobs/local_cluster.py [--nodes 2] [--cores 1] [--port 8265]
"""

import argparse
import os
import signal
import threading
from contextlib import suppress

from aso_ray.cluster.local import LocalCluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, help="nodes, the head among them")
    parser.add_argument("--cores", type=int, default=1, help="cores on each node")
    parser.add_argument("--port", type=int, default=8265, help="the Jobs API's port")
    arguments = parser.parse_args()

    cluster = LocalCluster(arguments.cores, jobs_port=arguments.port)
    with suppress(KeyboardInterrupt), cluster:
        for _ in range(arguments.nodes - 1):
            cluster.add_node(arguments.cores)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(
            f"The cluster is up; its head is {cluster.address}. In another terminal:\n"
            f"  export RAY_AUTH_TOKEN={os.environ['RAY_AUTH_TOKEN']}\n"
            f"  aso-ray submit jobs/ssl.yaml --address {cluster.jobs_url} --out runs/first-job",
            flush=True,
        )
        threading.Event().wait()


if __name__ == "__main__":
    main()
