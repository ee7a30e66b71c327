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
    return model, loss, samples


def loss(model, batch):
    history, target = batch
    return nn.functional.mse_loss(model(history), target)


if __name__ == "__main__":
    model, _, samples = task()
    everything = torch.utils.data.default_collate(samples)
    print(f"loss before: {loss(model, everything):.4f}")
    aso_ray.fit(model, loss, samples, "runs/own-model", {"method.name": "aso_long"})
    print(f"loss after: {loss(model, everything):.4f}")
