"""The Ray actor that holds one replica."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import ray

from aso_ray.core.learner import Learner, LearnerSetup, Team
from aso_ray.core.plan import Chain, Contest, Round, Samples, best_of
from aso_ray.core.population import Outcome, Replica

if TYPE_CHECKING:
    from aso_ray.cluster.broadcast import Rendezvous

T = TypeVar("T")


class ReplicaActor:
    """Never restarted by Ray, which would leave it with fresh weights and say nothing.

    The broadcast is imported on demand: it needs torch, and a lone actor may not.
    """

    def build(self, factory: Callable[[LearnerSetup], Learner], setup: LearnerSetup) -> None:
        self.replica = Replica(factory(setup))
        self._for_life = ExitStack()
        self._for_life.enter_context(self.replica.learner.in_use())
        self.replica.warm_up()
        self.rank, self.size = 0, 1
        self._team: Team | None = None
        self._may_differ = False

    def machine(self) -> str:
        """Nodes on loopback are one machine, whatever Ray calls them."""
        host = ray.util.get_node_ip_address()
        return host if host in ("127.0.0.1", "::1") else ray.get_runtime_context().get_node_id()

    def open_rendezvous(self, size: int, one_machine: bool) -> "Rendezvous":
        from aso_ray.cluster.broadcast import open_rendezvous

        self._rendezvous, place = open_rendezvous(ray.util.get_node_ip_address(), size, one_machine)
        return place

    def join(self, place: "Rendezvous", rank: int, size: int, own_gpu: bool, wait: float) -> None:
        from aso_ray.cluster.broadcast import broadcast, join_group

        join_group(place, ray.util.get_node_ip_address(), rank, size, own_gpu, wait)
        self.rank, self.size = rank, size
        self._team = self.replica.learner.peers = Team(rank, size, broadcast)

    def follow(self, samples: Samples, plan: Chain | Round) -> Outcome:
        if isinstance(plan, Chain):
            self._may_differ |= len(plan.arrived) > 0
        else:
            self._agree()
        return self.replica.follow(*_writable((samples, plan)), self._team)()

    def attempt(self, samples: Samples, contest: Contest) -> Outcome:
        self._agree()
        share = range(self.rank, len(contest.kappas), self.size)
        outcome = self.replica.attempt(*_writable((samples, contest)), share)
        # This one's best may win, and its gauges then spare the driver a call.
        best = best_of(outcome.scores)
        self.replica.adopt(None if best is None else share[best])
        return outcome._replace(gauges=self.replica.learner.gauges())

    def adopt(self, winner: int | None) -> None:
        """Each actor already holds its own best candidate, or the start if it had none."""
        if winner is not None and self._team is not None:
            self._team.broadcast(self.replica.learner.stepped_state(), winner % self.size)

    def call_learner(self, method: str, *arguments: Any) -> Any:
        return getattr(self.replica.learner, method)(*_writable(arguments))

    def apply(self, work: Callable[..., T], *arguments: Any) -> T:
        return work(self.replica.learner, *_writable(arguments))

    def _agree(self) -> None:
        """The same steps need not give the same bits, on a GPU or on unlike CPUs. The first actor's
        count, since it alone is asked for a chain's losses and for checkpoints."""
        if self._may_differ and self._team is not None:
            self._team.broadcast(self.replica.learner.stepped_state(), 0)
        self._may_differ = False


def _writable(value: T) -> T:
    """Ray hands arrays over read-only, which torch and compiled kernels do not take."""
    return copy.deepcopy(value)
