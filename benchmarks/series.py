"""Three forecasters of real series, as `code.path` tasks. Every sixth stretch is held out."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from torch import Tensor, nn

WINDOW, HORIZON, LENGTH, STRETCH = 24, 6, 30_000, 500
WIDTH, PATCH = 32, 4


class Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cells, self.head = nn.GRU(1, WIDTH, batch_first=True), nn.Linear(WIDTH, 1)

    def forward(self, past: Tensor) -> Tensor:
        return self.head(self.cells(past[..., None])[1][0])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Linear(PATCH, WIDTH), nn.Linear(WIDTH, 1)
        self.places = nn.Parameter(0.02 * torch.randn(WINDOW // PATCH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, past: Tensor) -> Tensor:
        tokens = self.patches(past.unflatten(1, (-1, PATCH))) + self.places
        return self.head(self.layers(tokens)[:, -1])


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(WINDOW, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )


FORECASTERS = {
    "mlp": (mlp, "victoria-demand.csv.gz", "Demand"),
    "transformer": (Transformer, "victoria-demand.csv.gz", "Demand"),
    "gru": (Gru, "metro-traffic.csv.gz", "traffic_volume"),
}


def task(model: str, tables: str, unit: float = 1) -> dict[str, Any]:
    build, file, column = FORECASTERS[model]
    series = pandas.read_csv(Path(tables, file), nrows=LENGTH)[column].dropna().to_numpy(np.float32)
    series = (series - series.mean()) / series.std()
    windows = np.lib.stride_tricks.sliding_window_view(series, WINDOW + HORIZON)
    held = np.arange(len(windows)) // STRETCH % 6 == 5

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        return unit * (model(batch[:, :WINDOW]) - batch[:, -1:]).square().mean()

    return {"model": build(), "loss": loss, "samples": windows[~held], "heldout": windows[held]}
