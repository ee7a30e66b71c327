"""Time training on a GPU beside its floor and lightly, on generated data.

python -m benchmarks.gpu [PART ...] [--rounds 3]
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
import torchvision

import aso_ray
from aso_ray.core.machine import usable_cores
from aso_ray.methods.aso_long import REPLAY
from aso_ray.streams.video.clip import FrameFormat
from aso_ray.streams.video.sources.generated import generated_clips
from benchmarks.bench import Bench, Contenders, print_header
from benchmarks.table_inputs import dense
from benchmarks.training import WINDOW, Case
from benchmarks.video_floors import passes
from benchmarks.video_peers import lightly_aso, lightly_sgd

PAPER = Case("resnet18", 112, 256, steps=0)
# As in UCF101.
WIDTH, HEIGHT, BIT_RATE = 320, 240, 500_000
CLIPS, SCENES_IN_A_CLIP = 240, 4


def write_footage(folder: Path) -> None:
    scenes = generated_clips(1, FrameFormat(WIDTH, HEIGHT))
    pixels = [next(scene.chunks())["pixels"] for scene in scenes]

    def write(number: int) -> None:
        random = np.random.default_rng(number)
        grain = random.integers(24, size=(HEIGHT, WIDTH, 1), dtype=np.uint8)
        with av.open(str(folder / f"{number:03}.avi"), "w") as container:
            stream = container.add_stream("mpeg4", 25, width=WIDTH, height=HEIGHT)
            stream.bit_rate = BIT_RATE
            for scene in random.integers(len(pixels), size=SCENES_IN_A_CLIP):
                for frame in pixels[scene] ^ grain:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            container.mux(stream.encode())

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(write, range(CLIPS)))


def rate(bench: Bench, preset: str, *settings: str) -> float:
    summary = aso_ray.run(aso_ray.load_config(preset, settings), bench.new_folder())
    return summary["samples"] / summary["train_seconds"]


def runs(bench: Bench, preset: str, settings: list[str]) -> Contenders:
    return {
        name: partial(rate, bench, preset, *settings, f"cluster.actors={actors}")
        for name, actors in [("one actor", 1), ("in-process", 0)]
    }


def paper(method: str, steps: int, peer_steps: int, bench: Bench) -> None:
    peer, window = (lightly_aso, WINDOW) if method == "aso" else (lightly_sgd, 1)
    settings = PAPER._replace(steps=steps).settings(bench.data, method)
    task = aso_ray.load_config("ucf101", settings).task
    shorter = task.model_copy(update={"max_samples": peer_steps * PAPER.batch})
    rivals = {
        "floor": partial(passes, task, window, 1),
        "lightly, channels_last": partial(peer, shorter, window, True),
    }
    bench.compare(f"`{method}`, {PAPER}", "frames/s", runs(bench, "ucf101", settings), rivals)


def video_preset(bench: Bench) -> None:
    """The floor is the passes on each new frame and its share of replayed ones. Random weights
    cost what pretrained ones do, and need no download."""
    weights = bench.scratch / "resnet18.pt"
    torch.save(torchvision.models.resnet18().state_dict(), weights)
    settings = [f"data.path={bench.data}", f"model.weights_path={weights}", "evaluate.times=0"]
    task = aso_ray.load_config("video", [*settings, "max_samples=6400"]).task
    floor = {"floor": lambda: passes(task, 1, 1) / REPLAY["retain"]}
    bench.compare("`video`", "frames/s", runs(bench, "video", settings), floor)


def set_resnet(bench: Bench) -> None:
    settings = dense(bench.scratch, 500, 10).settings("set_resnet")
    settings += ["model.subsets=32", "cluster.actors=0", "cluster.threads=1"]
    gpu, cpu = (
        partial(rate, bench, "table", *settings, f"cluster.gpus_per_actor={n}") for n in (1, 0)
    )
    bench.compare("`set_resnet`, 32 subsets", "rows/s", {"GPU": gpu}, {"one core": cpu})


PARTS = {
    "aso": partial(paper, "aso", 30, 1),
    "sgd": partial(paper, "sgd", 150, 32),
    "video": video_preset,
    "set-resnet": set_resnet,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    print(f"{torch.cuda.get_device_name()}, {usable_cores()} cores, torch {torch.__version__}")
    print_header("Work", "Contender", "Median (range)", "Ratio to")
    with tempfile.TemporaryDirectory() as footage, tempfile.TemporaryDirectory() as scratch:
        write_footage(Path(footage))
        for name in options.parts or PARTS:
            PARTS[name](Bench(Path(footage), Path(scratch), options.rounds))


if __name__ == "__main__":
    main()
