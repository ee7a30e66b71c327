"""`embed`, `classify` and `probe`, beside their floor and a plain timm loop."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import timm
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import aso_ray
from aso_ray.api.video.preprocessing import Preprocessing
from aso_ray.core.machine import usable_cores
from aso_ray.workloads.ssl.learner import SslLearner
from benchmarks.bench import Bench, isolated
from benchmarks.interfaces import command_seconds
from benchmarks.video_floors import forward

MODEL, SIZE, STRIDE = "timm/resnet18.a1_in1k", 112, 2
SETTINGS = [f"augment.size={SIZE}", "data.fps=null", f"data.stride={STRIDE}"]


def uses(bench: Bench) -> None:
    """In images through the model. The API's time includes loading it, the CLI's its imports."""
    footage, labelled = bench.data / "ucf101-originals", bench.new_folder()
    for folder in sorted((bench.data / "ucf101-9" / "UCF-101").iterdir()):
        (labelled / folder.name).mkdir()
        for clip in sorted(folder.iterdir())[:24]:
            (labelled / folder.name / clip.name).symlink_to(clip)
    images: list[int] = []

    def through_api(verb: str, *paths: Path, settings: list[str]) -> float:
        out = [bench.new_folder() / ("a.parquet" if verb == "embed" else "a.csv")] if paths else []
        seconds, count = isolated(_timed_call, verb, MODEL, *paths, *out, SETTINGS + settings)
        images.append(count)
        return count / seconds

    def through_cli() -> float:
        out = "--out", bench.new_folder() / "a.parquet"
        return images[0] / command_seconds("embed", MODEL, footage, *SETTINGS, *out)

    ours = {
        "`embed`": partial(through_api, "embed", footage, settings=[]),
        "`embed`, CLI": through_cli,
        "`classify`": partial(
            through_api, "classify", labelled, footage, settings=["data.stride=16"]
        ),
        "`probe`": partial(through_api, "probe", settings=[f"data.probe_path={labelled}"]),
    }
    task = aso_ray.load_config("video", [f"data.path={footage}", *SETTINGS]).task
    others = {
        "floor": partial(isolated, forward, task),
        "timm loop": partial(isolated, timm_loop, footage),
    }
    bench.compare(f"ResNet18, {SIZE} px", "images/s", ours, others)


def _timed_call(verb: str, *arguments: Any) -> tuple[float, int]:
    function, counts = getattr(aso_ray, verb), []

    def counting(owner: type, name: str) -> Any:
        real = getattr(owner, name)

        def counted(*arguments: Any) -> Any:
            counts.append(len(arguments[-1]))
            return real(*arguments)

        return patch.object(owner, name, counted)

    with counting(Preprocessing, "features"), counting(SslLearner, "features"):
        began = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - began, sum(counts)


def timm_loop(footage: Path) -> float:
    began, images = time.perf_counter(), 0
    model = timm.create_model(MODEL.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    settings = timm.data.resolve_model_data_config(model) | {"input_size": (3, SIZE, SIZE)}
    frames = _Frames(sorted(footage.rglob("*.avi")), timm.data.create_transform(**settings))
    loader = DataLoader(frames, 64, num_workers=usable_cores(), multiprocessing_context="fork")
    with torch.inference_mode():
        for batch in loader:
            images += len(model(batch))
    return images / (time.perf_counter() - began)


class _Frames(IterableDataset):
    def __init__(self, paths: list[Path], transform: Any) -> None:
        self._paths, self._transform = paths, transform

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        for path in self._paths[worker.id :: worker.num_workers]:
            with av.open(str(path)) as container:
                for number, frame in enumerate(container.decode(video=0)):
                    if number % STRIDE == 0:
                        yield self._transform(frame.to_image())


PARTS = {"embed": uses}
