"""Decoding, against bare PyAV and the `ffmpeg` command."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import av

import aso_ray
from aso_ray.core.machine import usable_cores
from aso_ray.streams.video.dataset import find_dataset, open_footage
from aso_ray.training.runner import build_workload
from benchmarks.bench import Bench, isolated
from benchmarks.video_floors import decode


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


def long_recording(bench: Bench) -> None:
    """x264's `veryfast` has B-frames, as its default has. Many cameras write none."""
    clips, seconds = _clips(bench.data / "ucf101-originals"), 120
    for name, b_frames in ("with B-frames", 3), ("without", 0):
        scene = f"-i {shlex.quote(str(clips[0]))} -vf scale=1920:1080,noise=alls=4:allf=t -r 25"
        path = _looped(bench, f"{scene} -preset veryfast -bf {b_frames}", seconds)
        thinned = f"-i {path} -vf fps=5,scale=228:128:flags=area -pix_fmt rgb24 -f null -"
        settings = {"data.path": path, "data.width": 228, "data.min_change": 0}
        bench.compare(
            f"1080p H.264 at 5 frames a second, {name}",
            "times real time",
            {"stream": lambda it=settings: seconds / isolated(_reading_seconds, it)},
            {"ffmpeg": lambda it=thinned: seconds / _ffmpeg(it)},
        )


def idle_hour(bench: Bench) -> None:
    """Three seconds of each minute move."""
    clip = shlex.quote(str(_clips(bench.data / "ucf101-originals")[0]))
    filters = "fps=10,trim=end=3,tpad=stop_mode=clone:stop=570,scale=640:360,noise=alls=4:allf=t"
    path = _looped(bench, f"-i {clip} -vf {filters} -preset veryfast", 3600)

    def pace(settings: dict[str, Any]) -> float:
        return 3600 / isolated(_reading_seconds, settings | {"data.path": path})

    alone = {"data.min_change": 0, "data.neighbours": 0}
    ours, floor = {"`video`'s stream": partial(pace, {})}, {"decoding": partial(pace, alone)}
    bench.compare("An hour of 640×360, 95% idle", "times real time", ours, floor)


def _looped(bench: Bench, encoding: str, seconds: int) -> Path:
    piece, whole = (bench.new_folder() / "footage.mp4" for _ in range(2))
    _ffmpeg(f"{encoding} -an -c:v libx264 {piece}")
    _ffmpeg(f"-stream_loop -1 -i {piece} -t {seconds} -c copy {whole}")
    return whole


def _ffmpeg(arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *shlex.split(arguments)], check=True)
    return time.perf_counter() - began


def _reading_seconds(settings: dict[str, Any]) -> float:
    data = aso_ray.load_config("video", settings).task.data
    began = time.perf_counter()
    with closing(open_footage(data, find_dataset(data), 0)) as stream:
        while len(stream.read(64)):
            pass
    return time.perf_counter() - began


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


PARTS = {"decode": decoding, "recording": long_recording, "idle": idle_hour}
