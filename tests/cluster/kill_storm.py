"""Kill parts of tiny runs at random moments, and check that every run ends as if undisturbed.

python -m tests.cluster.kill_storm [KILLS] [SEED]
"""

import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from aso_ray.cluster.local import LocalCluster
from tests.cluster.faults import Victim, tiny_run, undisturbed

FAULTS = ("kill_driver", "kill_in_step", "kill_in_broadcast", "remove_node")
WORKLOADS = ("ssl", "odl", "markov")
STEPS, SPARE_STEPS, KILLS_IN_A_RUN = 300, 100, 9


def storm(cluster, workload, faults, rng, folder):
    settings = tiny_run(workload, folder, STEPS)
    victim = Victim(cluster, settings, folder / "victim")
    # Two checkpoints apart, or the run would rightly give up on a machine that kills it so often.
    moments = sorted(rng.sample(range(5, STEPS - SPARE_STEPS, 20), len(faults)))
    for moment, fault in zip(moments, faults, strict=True):
        victim.reach(moment + rng.randrange(10))
        time.sleep(rng.uniform(0, 0.05))
        getattr(victim, fault)()
        if fault == "remove_node":
            cluster.add_node()
    return victim.finish() == undisturbed(settings, folder / "undisturbed")


def main(kills=50, seed=0):
    rng, tally, exact = random.Random(seed), Counter(), []
    order = itertools.cycle(FAULTS)
    with LocalCluster(jobs_api=False) as cluster:
        cluster.add_node()
        cluster.add_node()
        for workload in itertools.cycle(WORKLOADS):
            faults = list(itertools.islice(order, min(KILLS_IN_A_RUN, kills - tally.total())))
            if not faults:
                break
            rng.shuffle(faults)
            with tempfile.TemporaryDirectory() as folder:
                exact.append(storm(cluster, workload, faults, rng, Path(folder)))
            tally.update((workload, fault) for fault in faults)
            print(
                workload, len(faults), "kills:", "exact" if exact[-1] else "DIFFERENT", flush=True
            )
    for workload in WORKLOADS:
        print(workload, {fault: tally[workload, fault] for fault in FAULTS})
    print(f"{tally.total()} kills; {sum(exact)} of {len(exact)} runs exact")
    return 0 if all(exact) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
