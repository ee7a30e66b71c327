"""Faults of the network, dealt to a run on three hosts.

python -m tests.hosts.faults    every fault to each method, and the time that each costs
"""

import os
import secrets
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aso_ray.cluster.startup import short_temporary_folder
from tests.cluster.faults import Victim, tiny_run, undisturbed
from tests.hosts.network import HostCluster, Network
from tests.support import COMMAND, wait_for

METHODS = {
    "aso": ["method.name=aso"],
    "aso_long": ["method.name=aso_long", "optim.rate=auto", "method.replicas=2"],
}


class HostVictim(Victim):
    """Its driver is on the head. Each fault returns once the run has trained on after it."""

    def cut_briefly(self):
        """TCP sends again what was lost, so the run notices nothing."""
        host = self._cut_in_broadcast()
        time.sleep(3)
        self.cluster.network.heal(host)
        step = self.step()
        wait_for(lambda: self.step() > step + 8)

    def cut_for_long(self):
        """Ray gives the host up, and its node ends when it hears of that. A new one joins."""
        host = self._cut_in_broadcast()
        self._trains_on_after("Going on with 1 actor")
        self.cluster.network.heal(host)
        self.cluster.nodes.remove(host)

    def lose_host(self):
        self._sessions = self._count_sessions()
        self.cluster.remove_node(self.cluster.nodes[-1])
        self._trains_on_after("Going on with 1 actor")

    def add_host(self):
        [actor] = self._actors()
        actor.suspend()  # starting a node can take longer than all of a tiny run
        self.cluster.add_node()
        self._sessions = self._count_sessions()
        actor.resume()
        self._trains_on_after("There is room again")

    def _cut_in_broadcast(self):
        actor = self._freeze_in("adopt")
        [host] = (host for host in self.cluster.nodes if actor in host.processes())
        self.cluster.network.cut(host)
        actor.resume()
        return host

    def _trains_on_after(self, message):
        self.reach(0)
        self.reach(self.step() + 1)
        assert message in self.log.read_text()

    def _start(self, *arguments):
        return self.cluster.head.start(*COMMAND, *arguments, log=self.log)


def main():
    os.environ |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "OMP_WAIT_POLICY": "PASSIVE"}
    faults = "cut_briefly", "cut_for_long", "add_host", "lose_host", "add_host"
    with (
        tempfile.TemporaryDirectory() as scratch,
        short_temporary_folder() as folder,
        closing(Network(Path(folder))) as network,
    ):
        cluster = HostCluster(network, data := Path(scratch))
        for name, method in METHODS.items():
            settings = [*tiny_run("ssl", data, 900), *method]
            victim = HostVictim(cluster, settings, data / name)
            victim.reach(10)
            for fault in faults:
                began = time.monotonic()
                getattr(victim, fault)()
                print(f"{name}: {fault}, {time.monotonic() - began:.0f} s", flush=True)
            same = victim.finish() == undisturbed(settings, data / f"{name}-undisturbed")
            print(victim.log.read_text(), f"{name} ends as without Ray: {same}", flush=True)


if __name__ == "__main__":
    main()
