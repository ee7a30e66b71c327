"""`metrics.jsonl` and its mirror in TensorBoard. Both count time in samples."""

import json
import math
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from aso_ray.core.objects import AnyPath

HISTOGRAM_SECONDS = 2.0


class MetricsWriter:
    """Appends to the first `keep_bytes` of the log, so that a resumed run doubles no step.

    Every line is flushed as it is written, and a failed write is raised here rather than in a
    background thread.
    """

    def __init__(self, log: Path, board: Path, keep_bytes: int = 0) -> None:
        self._log = log.open("ab")
        self._log.truncate(min(keep_bytes, log.stat().st_size))
        kept = read_metrics(log)
        self._kappas = count_kappas(kept)
        self._samples = kept[-1]["samples"] if kept else -1
        self._histogram_at = -math.inf

        board.mkdir(exist_ok=True)
        # TensorBoard reads files in the order of their names.
        self._events = (board / f"events.out.tfevents.{time.time():017.6f}").open("wb")
        self._records = RecordWriter(self._events)
        self._emit(file_version="brain.Event:2")
        self._emit(step=self._samples + 1, session_log=SessionLog(status=SessionLog.START))

    @property
    def size(self) -> int:
        return self._log.seek(0, 2)

    def write(
        self, samples: int, step: int, scalars: dict[str, float], kappas: dict[int, int]
    ) -> None:
        line: dict[str, Any] = {"samples": samples, "step": step, **json_safe(scalars)}
        if kappas:
            line["kappa_counts"] = kappas
        self._log.write(json.dumps(line).encode() + b"\n")
        self._log.flush()

        self._samples = samples
        self._kappas.update(kappas)
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._emit(step=samples, summary=Summary(value=values))
        if kappas and time.monotonic() - self._histogram_at > HISTOGRAM_SECONDS:
            self._emit_histogram()

    def close(self) -> None:
        with self._log, self._events:
            if self._kappas:
                self._emit_histogram()

    def _emit_histogram(self) -> None:
        self._histogram_at = time.monotonic()
        counts = sorted(self._kappas.items())
        histogram = HistogramProto(
            min=counts[0][0] - 0.5,
            max=counts[-1][0] + 0.5,
            num=self._kappas.total(),
            sum=sum(kappa * count for kappa, count in counts),
            sum_squares=sum(kappa**2 * count for kappa, count in counts),
            bucket_limit=[kappa + side for kappa, _ in counts for side in (-0.5, 0.5)],
            bucket=[height for _, count in counts for height in (0, count)],
        )
        value = Summary.Value(tag="kappa/histogram", histo=histogram)
        self._emit(step=self._samples, summary=Summary(value=[value]))

    def _emit(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()


def read_metrics(log: AnyPath) -> list[dict[str, Any]]:
    """The whole lines of a log; a live or killed run may have left half of one."""
    return [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]


def count_kappas(lines: list[dict[str, Any]]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for line in lines:
        counts.update({int(kappa): n for kappa, n in line.get("kappa_counts", {}).items()})
    return counts


def json_safe(entries: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity, so they become null."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in entries.items()
    }
