"""Real failures, dealt to a run on a local cluster whose worker nodes have one core each."""

import subprocess
from contextlib import suppress

import psutil

from aso_ray.store.folder import RunFolder
from tests.support import COMMAND, TINY, train, untimed, untimed_metrics, wait_for, write_table

CHECKPOINTS = "checkpoint.every_steps=10"


def tiny_run(workload, folder, steps):
    """The preset and overrides of an ASO run of about so many steps."""
    if workload == "ssl":
        sizes = [
            f"data.generated={-(-steps // 36)}",
            f"max_samples={8 * steps}",
            "evaluate.times=2",
        ]
        return ["demo", *TINY["demo"], *sizes, CHECKPOINTS]
    if workload == "odl":
        rows = write_table(folder / "rows.csv", 4 * steps)
        return ["table", f"data.path={rows}", "method.name=aso", "batch_size=4", CHECKPOINTS]
    return ["markov", *TINY["markov"], f"data.length={4 * steps}", CHECKPOINTS]


def outcome(folder):
    return untimed(RunFolder(folder).read_summary()), untimed_metrics(folder)


def undisturbed(settings, folder):
    train(settings[0], folder, *settings[1:])
    return outcome(folder)


class Victim:
    """A run on two actors, started through the command line."""

    def __init__(self, cluster, settings, folder, *overrides):
        self.cluster, self.folder = cluster, folder
        self.log = folder.with_suffix(".log")
        placement = [f"cluster.address={cluster.address}", "cluster.actors=2", "cluster.threads=1"]
        self._launch("run", *settings, *placement, *overrides, "--out", folder)

    def step(self):
        lines = untimed_metrics(self.folder) if (self.folder / "metrics.jsonl").exists() else []
        return lines[-1]["step"] if lines else 0

    def reach(self, step):
        """Wait until the present actors have trained up to a step."""
        sessions = self._sessions
        wait_for(
            lambda: self._ended() or (self._count_sessions() > sessions and self.step() >= step)
        )
        assert not self._ended(), self.log.read_text()

    def kill_driver(self, *overrides):
        self.driver.kill()
        self.driver.wait()
        self._launch("resume", self.folder, *overrides)

    def kill_in_step(self):
        self._freeze_in("attempt").kill()

    def kill_in_broadcast(self):
        self._freeze_in("adopt").kill()

    def hang_actor(self):
        self._freeze_in("attempt")

    def remove_node(self):
        self._sessions = self._count_sessions()
        self.cluster.remove_node(self.cluster.nodes[-1])

    def finish(self):
        assert self.driver.wait(300) == 0, self.log.read_text()
        return outcome(self.folder)

    def _launch(self, *arguments):
        self._sessions = self._count_sessions()
        self.driver = self._start(*arguments)

    def _start(self, *arguments):
        with self.log.open("a") as log:
            return subprocess.Popen([*COMMAND, *arguments], stdout=log, stderr=log)

    def _actors(self):
        family = [each for node in self.cluster.nodes for each in self.cluster.workers(node)]
        return [process for process in family if "ReplicaActor" in _title(process)]

    def _ended(self):
        return self.driver.poll() is not None

    def _count_sessions(self):
        return len(list(self.folder.glob("tensorboard/*")))

    def _freeze_in(self, method):
        """Stop an actor inside a method. Ray puts the running method in a process's title."""
        self._sessions = self._count_sessions()
        actors = self._actors()
        while not self._ended():
            for actor in actors:
                if _title(actor).startswith(f"ray::ReplicaActor.{method}"):
                    actor.suspend()
                    wait_for(lambda actor=actor: actor.status() == psutil.STATUS_STOPPED)
                    if _title(actor).startswith(f"ray::ReplicaActor.{method}"):
                        return actor
                    actor.resume()
        raise AssertionError(f"the run ended first:\n{self.log.read_text()}")


def _title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""
