"""Self-supervised training from file to weights: against lightly, the floor, and no Ray."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import aso_ray
from aso_ray.core.machine import usable_cores
from benchmarks.bench import Bench, isolated
from benchmarks.interfaces import INTERFACES, api, runs
from benchmarks.video_floors import DEVICE, passes
from benchmarks.video_peers import lightly_aso, lightly_sgd

WINDOW = 5
ORIGINALS = "ucf101-originals"


class Case(NamedTuple):
    model: str
    pixels: int
    batch: int
    steps: int

    def __str__(self) -> str:
        return f"{self.model}, {self.pixels} px, batch {self.batch}, {DEVICE}"

    def settings(self, footage: Path, method: str) -> list[str]:
        return [
            f"data.path={footage}",
            f"method.name={method}",
            f"model.name={self.model}",
            "model.head_hidden=512",
            "model.head_output=512",
            f"augment.size={self.pixels}",
            f"batch_size={self.batch}",
            f"max_samples={self.batch * self.steps}",
        ]


SMALL, LARGE = Case("resnet18", 64, 64, 6), Case("resnet18", 112, 64, 3)
CASES = [SMALL, LARGE, Case("resnet34", 96, 40, 3)]


def against_lightly(method: str, bench: Bench) -> None:
    peer, window = (lightly_aso, WINDOW) if method == "aso" else (lightly_sgd, 1)
    for case in CASES:
        if window == 1:
            case = case._replace(steps=3 * case.steps)
        settings = case.settings(bench.data / ORIGINALS, method)
        task = aso_ray.load_config("ucf101", settings).task
        rivals = {
            "floor": partial(isolated, passes, task, window, usable_cores()),
            "lightly": partial(isolated, peer, task, window, False),
            "lightly, channels_last": partial(isolated, peer, task, window, True),
        }
        # The interfaces differ in what surrounds a step, which the shortest step shows best.
        through = INTERFACES if case[:3] == CASES[0][:3] else {"API": api}
        bench.compare(
            f"`{method}`, {case}", "frames/s", runs(bench, "ucf101", settings, through), rivals
        )


def other_backbones(bench: Bench) -> None:
    """Shapes that nothing was tuned to. lightly has channels_last, and bf16 is autocast."""
    vit = "timm/vit_small_patch14_dinov2.lvd142m"
    for case in Case("resnet18", 88, 32, 2), Case("resnet50", 64, 24, 2), Case(vit, 56, 24, 2):
        settings = case.settings(bench.data / ORIGINALS, "aso")
        ours, peers = {}, {}
        for precision in "float32", "bf16":
            own = [*settings, f"precision={precision}"]
            task = aso_ray.load_config("ucf101", own).task
            ours[precision] = runs(bench, "ucf101", own)["API"]
            peers[f"lightly, {precision}"] = partial(isolated, lightly_aso, task, WINDOW, True)
        bench.compare(f"`aso`, {case}", "frames/s", ours, peers)


def one_actor(bench: Bench) -> None:
    small = [f"data.path={bench.data / 'ucf101-9'}", "evaluate.times=0"]
    cases = [(f"`aso`, {SMALL}", "ucf101", SMALL.settings(bench.data / ORIGINALS, "aso"))]
    for method, frames in ("aso", 3200), ("aso_long", 9600), ("sgd", 12800):
        settings = [*small, f"method.name={method}", f"max_samples={frames}"]
        cases.append((f"`{method}`, `ucf101-small`", "ucf101-small", settings))
    for work, preset, settings in cases:
        ray, alone = (runs(bench, preset, [*settings, f"cluster.actors={n}"]) for n in (1, 0))
        bench.compare(work, "frames/s", {"one actor": ray["API"]}, {"in-process": alone["API"]})


def two_actors(bench: Bench) -> None:
    case = SMALL._replace(steps=4)
    settings = case.settings(bench.data / ORIGINALS, "aso")
    settings += ["method.window=4", "cluster.threads=1"]
    two, one = (runs(bench, "ucf101", [*settings, f"cluster.actors={n}"]) for n in (2, 1))
    task = aso_ray.load_config("ucf101", settings).task

    def two_floors() -> float:
        with ThreadPoolExecutor() as pool:
            return min(pool.map(lambda _: isolated(passes, task, 2, 1), range(2)))

    rivals = {"one actor": one["API"], "two floors that never talk": two_floors}
    bench.compare(f"`aso`, window 4, {case}", "frames/s", {"two actors": two["API"]}, rivals)


PARTS = {
    "aso": partial(against_lightly, "aso"),
    "sgd": partial(against_lightly, "sgd"),
    "backbones": other_backbones,
    "ray": one_actor,
    "actors": two_actors,
}
