"""A GPU's step, traced on torch's `meta` device. Its tensors have no values, so a step fails if it
reads one, which would wait for a GPU, or if it leaves a tensor on the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import aso_ray
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Updates
from aso_ray.core.rules import Rule
from aso_ray.workloads.ssl.learner import SslLearner
from tests.support import TINY_SSL


class OneDevice(TorchDispatchMode):
    """CUDA's rule: but for a copy, an operation takes from the CPU only single numbers."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        devices = {each.device.type for each in tensors if each.ndim or each.is_meta}
        assert len(devices) < 2 or operation is torch.ops.aten.copy_.default, operation
        if "meta" in devices:
            self.seen.add(operation.overloadpacket.__name__)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("loss", "rule"),
    [
        ("simclr", Rule(0.1, 0.9, weight_decay=0.1, radius=9, adagrad=True)),
        ("barlow_twins", Rule(0.1, 0.9, adam=True, orthogonal=True)),
    ],
)
def test_a_video_step_stays_on_its_device_and_waits_for_it_once(monkeypatch, loss, rule):
    task = aso_ray.load_config("demo", [*TINY_SSL, f"loss.name={loss}", "augment.blur=1"]).task
    with torch.device("meta"):
        learner = SslLearner(task, LearnerSetup(rule, 8, "meta"))
    reads = []
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: reads.append(tensor) or [0.0, 0.0])
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    with OneDevice() as trace:
        learner.ingest(np.zeros((8, 16, 20, 3), np.uint8), np.arange(8))
        learner.attempt(Updates.plain(np.arange(8)[None], np.array([1])), 0, None)
    assert len(reads) == 1
    assert trace.seen >= {"index_copy_", "bmm", "convolution_backward", "sub_"}
