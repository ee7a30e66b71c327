import pytest
import torch


def pytest_runtest_setup(item):
    if not torch.cuda.is_available():
        pytest.skip("torch finds no GPU")


@pytest.fixture
def without_tf32(monkeypatch):
    """cuDNN rounds float32 to 10 bits by default, which would hide a small fault."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
