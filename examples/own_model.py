"""Your own PyTorch model and loss: forecast a drifting sensor, in one pass.

python examples/own_model.py                                  # from Python
aso-ray run custom code.path=examples/own_model.py            # from a config, or as a job
"""

import torch
from torch import nn

import aso_ray


def task():
    time = torch.arange(6000.0)
    signal = torch.sin(time / 5) * (1 + time // 2000) + 0.05 * torch.randn(len(time))
    samples = [(window[:-1], window[-1:]) for window in signal.unfold(0, 9, 1)]
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    return {
        "model": model,
        "loss": loss,
        "samples": samples[:-500],
        "heldout": samples[-500:],
        "metrics": {"absolute_error": absolute_error},
    }


def loss(model, batch):
    history, target = batch
    return nn.functional.mse_loss(model(history), target)


def absolute_error(model, batch):
    history, target = batch
    return (model(history) - target).abs().mean()


if __name__ == "__main__":
    summary = aso_ray.fit(**task(), out="runs/own-model", overrides={"method.name": "aso_long"})
    print(f"held-out loss before: {summary['untrained_heldout_loss']:.4f}")
    print(f"held-out loss after: {summary['heldout_loss']:.4f}")
    print(f"a forecast misses by {summary['heldout_absolute_error']:.3f} on average")
