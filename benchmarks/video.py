"""Time ASO with ResNet18 from file to weights, beside a plain lightly loop and the floor.

python -m benchmarks.video FOLDER_OF_AVI_CLIPS

It takes a GPU where there is one. Each contender has a fresh process and the same cores.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch

import aso_ray
from benchmarks.video_rivals import floor, plain_loop


def product(config: aso_ray.Config) -> float:
    with tempfile.TemporaryDirectory() as out:
        return aso_ray.run(config, out)["train_seconds"]


def isolated(contender: Callable[..., float], *arguments: Any) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(contender, *arguments).result()


def plain(config: Any, window: int, steps: int, channels_last: bool) -> float:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return plain_loop(config, window, steps, layout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("overrides", nargs="*", help="for the product, such as cluster.actors=0")
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 112])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--method", choices=["aso", "sgd"], default="aso")
    parser.add_argument("--channels-last", action="store_true", help="also time the plain loop so")
    options = parser.parse_args()

    window, frames = 5 if options.method == "aso" else 1, options.batch * options.steps
    print("| pixels | contender | frames/s | product's rate over it |\n|---|---|---|---|")
    for size in options.sizes:
        settings = [f"data.path={options.folder}", f"method.name={options.method}"]
        settings += [f"augment.size={size}", f"batch_size={options.batch}", f"max_samples={frames}"]
        config = aso_ray.load_config("ucf101", settings + options.overrides)
        contenders: dict[str, tuple[Any, ...]] = {
            "product": (product, config),
            "floor": (floor, config.task, window, options.steps),
            "plain loop": (plain, config.task, window, options.steps, False),
        }
        if options.channels_last:
            contenders["plain loop, channels_last"] = (*contenders["plain loop"][:-1], True)
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(options.repeats):
            for name, call in contenders.items():
                rates[name].append(frames / isolated(*call))
        for name, each in rates.items():
            ratio = statistics.median(rates["product"]) / statistics.median(each)
            shown = ", ".join(f"{rate:.1f}" for rate in each)
            print(f"| {size} | {name} | {shown} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
