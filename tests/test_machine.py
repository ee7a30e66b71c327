import os

import psutil
import pytest

from aso_ray import InputError
from aso_ray.core import machine

V2, V1 = "0::/pod/box\n", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n"
CPU_V1 = {"cpu/cpu.cfs_period_us": 100_000}


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(own, files):
        for name, text in ({"own": own} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return enter


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        (V2, {"pod/box/cpu.max": "max 100000\n"}, 64),
        (V2, {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "350000 100000"}, 3),
        (V2, {"cpu.max": "50000 100000"}, 1),
        (V1, CPU_V1 | {"cpu/cpu.cfs_quota_us": -1}, 64),
        (V1, CPU_V1 | {"cpu/cpu.cfs_quota_us": 400_000}, 4),
    ],
)
def test_a_containers_cpu_quota_is_obeyed(container, own, files, cores):
    container(own, files)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("own", "file", "unlimited"),
    [(V2, "pod/memory.max", "max"), (V1, "memory/memory.limit_in_bytes", 2**63 - 4096)],
)
def test_a_containers_memory_quota_is_obeyed(container, own, file, unlimited):
    container(own, {file: unlimited})
    assert machine.usable_memory() == psutil.virtual_memory().total
    container(own, {file: 2**29})
    machine.require_memory(512, 2**20)
    with pytest.raises(InputError, match=r"needs 1.0 GiB, and this machine has 0.5"):
        machine.require_memory(1024, 2**20)
