"""A head and two workers, which share only a network."""

import re

import pytest

from aso_ray.store.folder import RunFolder
from aso_ray.store.metrics import read_metrics
from tests.cluster.faults import tiny_run, undisturbed
from tests.hosts.faults import METHODS, HostVictim
from tests.hosts.network import HostCluster, Store
from tests.support import COMMAND, TINY_SSL, numbered_frames, train, wait_for, write_video

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def cluster(network, data):
    return HostCluster(network, data)


def test_check_goes_through_the_jobs_api_with_its_token(network, cluster, data):
    laptop = network.add_host()
    (rows := data / "rows.csv").touch()
    for worker in cluster.nodes:
        network.limit(worker, 80)
    checking = "check", rows, "/no/such/run", "--address", cluster.jobs_url
    refused = laptop.aso_ray(*checking, env={"RAY_AUTH_TOKEN": "wrong"})
    assert (refused.returncode, "RAY_AUTH_TOKEN" in refused.stderr) == (2, True)
    result = laptop.aso_ray(*checking)
    for worker in cluster.nodes:
        network.limit(worker, 10_000)
    assert result.returncode == 1, result.stdout + result.stderr
    assert re.findall(r"FAULT +(\S+)", result.stdout) == ["/no/such/run"]
    assert "rows.csv can be read; 1 of 3 nodes see it" in result.stdout
    assert 1 <= int(re.search(r"among 2 actors .*: (\d+) MB/s", result.stdout)[1]) <= 10


def test_embed_refuses_actors_that_cannot_see_the_footage(cluster, data):
    train("demo", run := data / "run", "max_samples=80")
    for name in "ab":
        write_video(data / "clips" / f"{name}.mp4", numbered_frames(5))
    spread = f"cluster.address={cluster.address}", "--out", data / "features.csv"
    result = cluster.head.aso_ray("embed", run, data / "clips", *spread)
    assert (result.returncode, "not every actor sees a.mp4" in result.stderr) == (2, True)
    assert not (data / "features.csv").exists()


def test_a_run_outlives_a_cut_link_and_a_lost_host_and_takes_a_new_one(cluster, data):
    settings = [*tiny_run("ssl", data, 200), *METHODS["aso_long"]]
    expected = undisturbed(settings, data / "undisturbed")
    victim = HostVictim(cluster, settings, data / "victim", "cluster.wait_seconds=10")
    victim.reach(1)
    victim.cut_briefly()
    assert "Going back" not in victim.log.read_text()
    victim.lose_host()
    victim.add_host()
    assert victim.finish() == expected
    steps = [it for it in read_metrics(data / "victim" / "metrics.jsonl") if "train/loss" in it]
    assert "time/busy_actor_2" in steps[-1]
    assert all(0 < line["time/busy_actor_1"] <= 1 for line in steps)


def test_a_job_in_s3_goes_on_after_its_head_and_disk_are_lost(with_minio, cluster, data, tmp_path):
    network, laptop = with_minio, with_minio.add_host()
    for host in cluster.head, *cluster.nodes:
        host.destroy()
    store = Store(network, laptop, laptop.address)
    for number in range(12):
        write_video(tmp_path / "footage" / f"day {number}.mp4", numbered_frames(200, number))
    store.copy(tmp_path / "footage", "s3://bucket/footage")
    settings = [*TINY_SSL, "data.generated=null", "checkpoint.every_steps=20"]
    job = "submit", "demo", *settings, "data.path=s3://bucket/footage", "cluster.actors=1"
    job += "--out", "s3://bucket/run", "--resume", "--address"

    first = HostCluster(network, data, workers=1)
    laptop.start(*COMMAND, *job, first.jobs_url)
    wait_for(lambda: any(name.startswith("state-") for name in store.names("run/checkpoints")))
    for host in first.head, *first.nodes:
        host.destroy()
    assert "summary.json" not in store.names("run")

    result = laptop.aso_ray(*job, HostCluster(network, data, workers=1).jobs_url)
    assert result.returncode == 0, result.stdout + result.stderr
    (tmp_path / "run").mkdir()
    store.copy("s3://bucket/run", tmp_path / "run")
    whole = train("demo", tmp_path / "whole", *settings, f"data.path={tmp_path / 'footage'}")
    assert RunFolder(tmp_path / "run").read_summary()["weights_sha256"] == whole["weights_sha256"]
    assert len(list((tmp_path / "run" / "tensorboard").iterdir())) == 2
