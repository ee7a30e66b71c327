import pytest

from aso_ray.cluster.local import LocalCluster


@pytest.fixture(scope="package")
def started_cluster():
    with LocalCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(started_cluster):
    """A head without cores, and two worker nodes with one each."""
    while len(started_cluster.nodes) < 3:
        started_cluster.add_node()
    return started_cluster
