"""Whatever befalls its actors, a run ends with the weights and metrics of one without Ray."""

from tests.cluster.faults import Victim, tiny_run, undisturbed
from tests.support import command


def test_ssl_gives_one_result_on_two_actors_on_one_and_on_none(cluster, tmp_path):
    settings = tiny_run("ssl", tmp_path, 72)
    victim = Victim(cluster, settings, tmp_path / "victim")
    victim.reach(15)
    victim.kill_in_broadcast()
    victim.reach(35)
    victim.kill_driver("cluster.actors=1")
    assert victim.finish() == undisturbed(settings, tmp_path / "undisturbed")
    assert "Going back to the last checkpoint" in victim.log.read_text()
    assert "Using 1 actor" in victim.log.read_text()


def test_actors_that_share_a_steps_batches_give_the_same_bits(cluster, tmp_path):
    shared = "method.name=aso_long", "method.batches=3", "method.rest=4", "method.memory=100"
    settings = [*tiny_run("ssl", tmp_path, 36), *shared]
    victim = Victim(cluster, settings, tmp_path / "victim")
    assert victim.finish() == undisturbed(settings, tmp_path / "undisturbed")


def test_a_table_run_outlives_a_dead_actor_and_a_lost_node(cluster, tmp_path):
    settings = tiny_run("odl", tmp_path, 150)
    expected = undisturbed(settings, tmp_path / "undisturbed")  # first, to compile for the actors
    victim = Victim(cluster, settings, tmp_path / "victim", "cluster.wait_seconds=8")
    victim.reach(15)
    victim.kill_in_step()
    victim.reach(45)
    victim.remove_node()
    assert victim.finish() == expected
    assert "Going on with 1 actor" in victim.log.read_text()


def test_a_hung_actor_is_replaced(cluster, tmp_path):
    settings = tiny_run("markov", tmp_path, 150)
    victim = Victim(cluster, settings, tmp_path / "victim", "cluster.hang_seconds=5")
    victim.reach(15)
    victim.hang_actor()
    assert victim.finish() == undisturbed(settings, tmp_path / "undisturbed")
    assert "gave no answer in 5 s" in victim.log.read_text()


def test_a_request_that_cannot_be_met_ends_after_the_stated_wait(cluster, tmp_path):
    wishes = f"cluster.address={cluster.address}", "cluster.actors=3", "cluster.wait_seconds=1"
    result = command("run", "markov", *wishes, "--out", tmp_path)
    assert result.returncode == 2
    assert "ask for 3 actors with 1 core each, and there are 2 cores" in result.stderr
