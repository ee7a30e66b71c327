"""Small inputs and shortcuts that many tests share."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

import aso_ray
from aso_ray.store.metrics import read_metrics

COMMAND = [sys.executable, "-m", "aso_ray"]
IN_PROCESS = ["cluster.actors=0", "cluster.threads=1"]
TINY_SSL = [
    "data.generated=1",
    "data.width=20",
    "data.height=16",
    "augment.size=16",
    "batch_size=8",
    "evaluate.times=0",
]
TINY_MARKOV = ["data.length=2000", "data.dimension=6", "data.outputs=9"]
TINY = {"demo": TINY_SSL, "markov": TINY_MARKOV}


def train(preset, out, *overrides, **options):
    config = aso_ray.load_config(preset, [*TINY.get(preset, []), *IN_PROCESS, *overrides])
    return aso_ray.run(config, out, **options)


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )


def untimed(entries):
    return {k: v for k, v in entries.items() if not k.startswith("time/") and "seconds" not in k}


def untimed_metrics(folder):
    return [untimed(line) for line in read_metrics(folder / "metrics.jsonl")]


def wait_for(condition, seconds=400):
    """Long enough for a process to compile its kernels on a busy machine."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def numbered_frames(count, first=0, size=(24, 32)):
    """Flat grey frames whose level, 4 a step, tells which they are."""
    levels = (first + np.arange(count)) * 4 % 256
    return np.broadcast_to(levels[:, None, None, None], (count, *size, 3)).astype(np.uint8)


def frame_numbers(frames):
    """Colour conversion rounds down, by up to two levels."""
    return np.round((frames.mean(axis=(1, 2, 3)) + 1) / 4).astype(int).tolist()


def write_video(
    path, frames, codec="mpeg4", pixels="yuv420p", rate=25, aspect=None, turn=0, start=0, **options
):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.bit_rate = pixels, 4_000_000
        if aspect:
            encoder.sample_aspect_ratio = Fraction(aspect)
        if turn:
            stream.set_display_rotation(turn)
        for number, picture in enumerate(frames, start * rate):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_table(path, rows, seed=0):
    """Three noisy features, some missing, and a label that depends on two of them."""
    rng = np.random.default_rng(seed)
    lines = ["a,b,c,label"]
    for values in rng.normal(size=(rows, 3)):
        cells = ["" if rng.random() < 0.1 else f"{value:.4f}" for value in values]
        lines.append(",".join([*cells, "yes" if values[0] + values[1] > 0 else "no"]))
    path.write_text("\n".join(lines) + "\n")
    return path


@contextmanager
def serve(handler):
    """Yields the URL of an HTTP server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def serve_folder(folder):
    return serve(partial(SimpleHTTPRequestHandler, directory=folder))
