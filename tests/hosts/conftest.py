import shutil
from contextlib import closing
from pathlib import Path

import pytest

from aso_ray.cluster.startup import short_temporary_folder
from tests.hosts.network import Network, unavailable


@pytest.fixture(scope="module")
def network():
    if reason := unavailable():
        pytest.skip(reason)
    with short_temporary_folder() as folder, closing(Network(Path(folder))) as network:
        yield network


@pytest.fixture(scope="module")
def with_minio(network):
    if not shutil.which("minio"):
        pytest.skip("minio is not installed")
    return network
