"""Decoding, `embed` and `probe`, against bare PyAV and the bare forward pass."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av

import aso_ray
from aso_ray.core.machine import usable_cores
from aso_ray.training.runner import build_workload
from aso_ray.workloads.ssl.augment import Renderer
from benchmarks.bench import Bench, isolated
from benchmarks.interfaces import command_seconds
from benchmarks.video_floors import decode, forward


def decoding(bench: Bench) -> None:
    originals = bench.data / "ucf101-originals"
    small = next(iter(sorted((bench.data / "ucf101-9" / "UCF-101").iterdir())))
    cases = [
        ("128×96 to 56×42", small, (56, 42)),
        ("320×240 to 171×128", originals, (171, 128)),
        ("1280×720 H.264 to 228×128", _enlarged(originals, bench.new_folder()), (228, 128)),
    ]
    for name, folder, size in cases:
        for cores in sorted({1, usable_cores()}):
            bench.compare(
                f"{name}, cores: {cores}",
                "frames/s",
                {"stream": partial(isolated, _on_cores, cores, _stream, folder, size)},
                {"PyAV": partial(isolated, _on_cores, cores, decode, _clips(folder), size)},
            )


def embedding_and_probing(bench: Bench) -> None:
    """A call's time is held against that of its passes, or of decoding its files, alone."""
    originals, ucf101 = bench.data / "ucf101-originals", bench.data / "ucf101-9"
    cases = [
        (
            "ucf101",
            "resnet18, 112 px",
            [("embed", _repeated(originals, 3, bench.new_folder())), ("probe", ucf101)],
        ),
        ("ucf101-small", "small_cnn, 32 px", [("embed", originals), ("probe", ucf101)]),
    ]
    for preset, model, uses in cases:
        settings = [f"data.path={ucf101}", "method.name=sgd", "batch_size=64", "max_samples=64"]
        settings += ["evaluate.times=0", "cluster.actors=0"]
        config, run = aso_ray.load_config(preset, settings), bench.new_folder()
        isolated(aso_ray.run, config, run)
        for verb, footage in uses:
            frames = sum(map(_frame_count, _clips(footage)))
            _time_use(bench, f"`{verb}`, {model}, {frames:,} frames", verb, run, footage)


def _time_use(bench: Bench, work: str, verb: str, run: Path, footage: Path) -> None:
    task: Any = aso_ray.load_config(run / "config.yaml").task
    size = (task.data.width, task.data.height) if verb == "embed" else None
    images = []

    def arguments() -> list[Path]:
        return [run, footage, bench.new_folder() / "out.parquet"] if size else [run]

    def through_api() -> float:
        seconds, rendered = isolated(_timed_call, verb, *arguments())
        images.append(rendered)
        return 60 / seconds

    def through_cli() -> float:
        *places, out = arguments()
        return 60 / command_seconds(verb, *([*places, "--out", out] if size else [out]))

    frames = sum(map(_frame_count, _clips(footage)))
    floors = {
        "forward": lambda: 60 * isolated(forward, task) / images[-1],
        "PyAV": lambda: 60 * isolated(decode, _clips(footage), size) / frames,
    }
    bench.compare(work, "calls/min", {"API": through_api, "CLI": through_cli}, floors)


def _timed_call(verb: str, *arguments: Path) -> tuple[float, int]:
    """The seconds that a call takes, and the images that it passes through the model."""
    import torchvision  # noqa: F401  imports are left out of the API's time, and are in the CLI's

    function, render, images = getattr(aso_ray, verb), Renderer.render, []

    def counted(renderer: Renderer, frames: Any, draws: Any) -> Any:
        images.append(len(draws.top))
        return render(renderer, frames, draws)

    with patch.object(Renderer, "render", counted):
        began = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - began, sum(images)


def _stream(folder: Path, size: tuple[int, int]) -> float:
    settings = {"data.path": folder, "data.width": size[0], "data.height": size[1]}
    workload, frames = build_workload(aso_ray.load_config("ucf101", settings)), 0
    began = time.perf_counter()
    with closing(workload.open_stream()) as stream:
        while count := len(stream.read(64)):
            frames += count
    return frames / (time.perf_counter() - began)


def _on_cores(count: int, function: Callable[..., float], *arguments: Any) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    return function(*arguments)


def _clips(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".avi", ".mp4"))


def _frame_count(path: Path) -> int:
    with av.open(str(path)) as container:
        return container.streams.video[0].frames


def _repeated(source: Path, times: int, folder: Path) -> Path:
    for copy in range(times):
        shutil.copytree(source, folder / str(copy))
    return folder


def _enlarged(source: Path, folder: Path, clips: int = 6) -> Path:
    for path in _clips(source)[:clips]:
        with av.open(str(path)) as old, av.open(str(folder / f"{path.stem}.mp4"), "w") as new:
            stream = new.add_stream("h264", 25, {"preset": "veryfast"}, width=1280, height=720)
            for index, frame in enumerate(old.decode(video=0)):
                large = frame.reformat(1280, 720)
                large.pts, large.time_base = index, 1 / stream.codec_context.framerate
                large.pict_type = av.video.frame.PictureType.NONE
                new.mux(stream.encode(large))
            new.mux(stream.encode())
    return folder


PARTS = {"decode": decoding, "embed": embedding_and_probing}
