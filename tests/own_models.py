"""Models and losses that do what users' own do. Each function returns a fresh (model, loss).

All is defined within the functions, so that it travels to actors whole.
"""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss


def pairs(count=320, dtype=torch.float32):
    inputs = torch.randn(count, 3, generator=torch.Generator().manual_seed(1), dtype=dtype)
    return [(x, (x[0] - 2 * x[1])[None]) for x in inputs]


def squared(model, batch):
    return mse_loss(model(batch[0]), batch[1])


def small(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Linear(4, 1))


def frozen_norm():
    model = small(nn.BatchNorm1d(4), nn.BatchNorm1d(4))
    model[1].eval().requires_grad_(False)
    return model, lambda model, batch: mse_loss(model(batch[0]), batch[1])


def teacher(where):
    """A moving average of the student, held by the model, by a loss module, or by a closure."""
    model = nn.ModuleDict({"student": small()})
    outside = copy.deepcopy(model["student"]).requires_grad_(where == "unfrozen")

    def distil(teacher, model, batch):
        for slow, fast in zip(teacher.parameters(), model["student"].parameters(), strict=True):
            if where == "model":
                slow.lerp_(fast.detach(), 0.3)
            else:
                slow.data = 0.7 * slow.data + 0.3 * fast.data
        outputs = model["student"](batch[0])
        return mse_loss(outputs, batch[1]) + mse_loss(outputs, teacher(batch[0]).detach())

    class Distillation(nn.Module):
        def forward(self, model, batch):
            return distil(self.teacher, model, batch)

    if where in ("model", "unfrozen"):
        model["teacher"] = outside
        return model, lambda model, batch: distil(model["teacher"], model, batch)
    if where == "closure":
        return model, lambda model, batch: distil(outside, model, batch)
    loss = Distillation()
    loss.teacher = outside
    return model, loss


def assigned_state():
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(4))
            self.register_buffer("unsaved", torch.zeros(4), persistent=False)
            self.plain, self.carried = torch.zeros(4), (torch.zeros(4),)

        def forward(self, hidden):
            mean = hidden.detach().mean(dim=0)
            self.unsaved, self.centre = self.centre, 0.9 * self.centre + 0.1 * mean
            self.plain = self.plain + 0.01 * mean
            self.carried = (0.5 * self.carried[0] + 0.1 * mean,)
            return hidden - self.centre - self.unsaved - self.plain - self.carried[0]

    return small(Centred()), lambda model, batch: mse_loss(model(batch[0]), batch[1])


def tied_and_unused():
    torch.manual_seed(1)
    model = small(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model[3].weight = model[1].weight
    model.unused, model.rare = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(1))

    def loss(model, batch):
        model.zero_grad()
        shift = model.rare if batch[1].sum() > 0 else 0
        return mse_loss(model(batch[0]) + shift, batch[1])

    return model, loss


def recurrent():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = nn.LSTM(1, 8, batch_first=True), nn.Linear(8, 1)

        def loss(self, _, batch):
            self.rnn.flatten_parameters()
            return mse_loss(self.head(self.rnn(batch[0][..., None])[0].sum(dim=1)), batch[1])

    torch.manual_seed(0)
    model = Recurrent()
    return model, model.loss


def gradient_penalty():
    scale = torch.tensor([1.0, 2.0, 3.0])

    def loss(model, batch):
        inputs = batch[0].mul_(scale).requires_grad_()
        outputs = model(inputs)
        [slope] = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
        return mse_loss(outputs, batch[1]) + slope.square().mean()

    return small(nn.Tanh()), loss


def noisy():
    def loss(model, batch):
        return mse_loss(model(batch[0] * np.random.uniform(0.5, 1)), batch[1])

    return small(nn.Dropout(0.2)), loss


# Those without randomness, which a plain torch loop can be held against.
EXACT = {
    "frozen_norm": frozen_norm,
    "teacher_in_model": lambda: teacher("model"),
    "teacher_not_frozen": lambda: teacher("unfrozen"),
    "teacher_in_loss": lambda: teacher("loss"),
    "teacher_in_closure": lambda: teacher("closure"),
    "assigned_state": assigned_state,
    "tied_and_unused": tied_and_unused,
    "recurrent": recurrent,
    "gradient_penalty": gradient_penalty,
}


def together(*tasks):
    losses = [loss for _, loss in tasks]

    def loss(models, batch):
        parts = zip(losses, models, strict=True)
        return sum(each(model, [part.clone() for part in batch]) for each, model in parts)

    return nn.ModuleList(model for model, _ in tasks), loss


def plain_loop(model, loss, samples, rate=0.01, decay=0.0):
    optimiser = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)
    for batch in torch.utils.data.DataLoader(samples, 32):
        optimiser.zero_grad()
        loss(model, batch).backward()
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.data *= 1 - rate * decay
        optimiser.step()


def outcome(model, loss):
    """The weights, and a loss that depends on every other tensor too."""
    weights = copy.deepcopy(model.state_dict())
    return weights, loss(model, torch.utils.data.default_collate(pairs(32))).detach()
