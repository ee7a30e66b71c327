"""Measure what the preset `video` makes of a pretrained ResNet18, of a teacher and of idle footage.

python -m benchmarks.footage DATA [PART ...] [KEY=VALUE ...] [--seeds 3] [--validation]

DATA holds ucf101-9/ and model-car/. No label takes part in training, or in the choice of a model.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas
from PIL import Image, ImageDraw
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aso_ray
from benchmarks.bench import print_header, print_row

Figures = dict[str, float]
COMMON = ["data.width=128", "data.height=96", "data.fps=null", "augment.size=64"]
COMMON += ["evaluate.times=1", "evaluate.clip_frames=2", "evaluate.keep_best=false"]
COMMON += ["cluster.actors=0", "cluster.threads=1"]
CAR_STRIDE, TRAINING_SHARE, LABELLED_EVERY, RIDGE = 2, 0.8, 10, 300
# Of each twenty seconds of the idle recording, one moves.
MOVING_FRAMES, IDLE_FOR_EACH, NOISE = 100, 19, 3
ON_UCF101 = {
    "ucf101": [],
    "simclr": ["model.name=resnet18"],
    "distil": ["model.name=resnet18", "loss.name=distil"],
}


class Trial:
    def __init__(self, data: Path, scratch: Path, settings: list[str], validation: bool) -> None:
        self.data, self.scratch, self.validation = data, scratch, validation
        self.settings = COMMON + settings
        self.days = [data / "model-car" / f"day-{day}.mp4" for day in (1, 2)]

    def train(self, seed: int, *settings: str) -> tuple[dict[str, Any], Path]:
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        config = aso_ray.load_config("video", [*settings, *self.settings, f"seed={seed}"])
        return aso_ray.run(config, out), out

    def ucf101(self, seed: int, *settings: str) -> Figures:
        data = f"data.path={self.data / 'ucf101-9'}", f"data.validation={self.validation}"
        summary, _ = self.train(seed, *data, "data.stride=16", *settings)
        names = [
            f"{when}{name}_accuracy" for when in ("untrained_", "") for name in ("probe", "knn")
        ]
        return {name: summary[name] for name in (*names, "steps", "rate", "train_seconds")}

    def car(self, seed: int, idle: bool = False) -> Figures:
        path = self.scratch / f"car-{idle}.mp4"
        if not path.exists():
            write(path, self.days[0], idle)
        summary, run = self.train(seed, f"data.path={path}")
        cost = {name: summary[name] for name in ("idle_frames", "steps", "rate", "train_seconds")}
        return self.steering(run) | cost

    def steering(self, model: Path | str) -> Figures:
        """R² of a ridge regression on the angle. Validation is on the end of the training part."""
        features, angles = self._embedded(model, self.days[0])
        split = int(TRAINING_SHARE * len(angles))
        tests = {"day 1": (features[split:], angles[split:])}
        if self.validation:
            end, split = split, int(TRAINING_SHARE * split)
            tests = {"validation": (features[split:end], angles[split:end])}
        else:
            tests["day 2"] = self._embedded(model, self.days[1])
        ridge = make_pipeline(StandardScaler(), Ridge(RIDGE))
        ridge.fit(features[:split:LABELLED_EVERY], angles[:split:LABELLED_EVERY])
        return {f"R², {name}": ridge.score(*test) for name, test in tests.items()}

    def _embedded(self, model: Path | str, video: Path) -> tuple[np.ndarray, np.ndarray]:
        out = Path(tempfile.mkdtemp(dir=self.scratch), "features.parquet")
        aso_ray.embed(model, video, out, [*COMMON, f"data.stride={CAR_STRIDE}"])
        angles = pandas.read_csv(video.with_suffix(".csv"))["angle"].to_numpy()
        return np.stack(pandas.read_parquet(out)["features"]), angles[::CAR_STRIDE]


def write(path: Path, source: Path, idle: bool) -> None:
    """The training part as a recording of its own."""
    with av.open(str(source)) as whole, av.open(str(path), "w") as part:
        stream = part.add_stream("libx264", 10, {"crf": "12", "preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = 160, 120
        kept = range(0, int(TRAINING_SHARE * whole.streams.video[0].frames), CAR_STRIDE)
        frames = (it.to_ndarray(format="rgb24") for n, it in enumerate(whole.decode()) if n in kept)
        for frame in with_stops(frames) if idle else frames:
            part.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        part.mux(stream.encode())


def with_stops(frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """While the picture stands still, it has a sensor's noise and a running clock."""
    random, clock = np.random.default_rng(0), 0
    noises = random.normal(0, NOISE, (31, 120, 160, 3)).round().astype(np.int16)
    for number, frame in enumerate(frames, start=1):
        yield frame
        for _ in range(0 if number % MOVING_FRAMES else MOVING_FRAMES * IDLE_FOR_EACH):
            clock += 1
            noisy = (frame + noises[random.integers(len(noises))]).clip(0, 255).astype(np.uint8)
            picture = Image.fromarray(noisy)
            ImageDraw.Draw(picture).text((4, 2), f"{clock // 600:02}:{clock % 600 / 10:04.1f}")
            yield np.asarray(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("words", nargs="*", help=f"of {', '.join(ON_UCF101)}, frozen, car, idle")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    settings = [word for word in options.words if "=" in word]
    parts = [word for word in options.words if "=" not in word]
    print_header("Part", "Seed", "Figures")
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(options.data, Path(scratch), settings, options.validation)
        for part in parts or [*ON_UCF101, "frozen", "car", "idle"]:
            for seed in range(1 if part == "frozen" else options.seeds):
                if part == "frozen":
                    figures = trial.steering("timm/resnet18.a1_in1k")
                elif part in ON_UCF101:
                    figures = trial.ucf101(seed, *ON_UCF101[part])
                else:
                    figures = trial.car(seed, idle={"car": False, "idle": True}[part])
                print_row(part, seed, "; ".join(f"{n} {value:.4g}" for n, value in figures.items()))


if __name__ == "__main__":
    main()
