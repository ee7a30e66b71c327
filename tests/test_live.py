import io
import signal
import stat
import subprocess
import time
import traceback
from contextlib import closing, suppress
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler

import numpy as np
import pytest
from PIL import Image

import aso_ray
from aso_ray import InputError, RunError
from aso_ray.store.folder import RunFolder
from aso_ray.streams.video.dataset import VideoConfig
from aso_ray.streams.video.live import LiveStream
from tests.support import (
    COMMAND,
    frame_numbers,
    numbered_frames,
    serve,
    serve_folder,
    train,
    wait_for,
    write_video,
)
from tests.video.footage import B_FRAMES, NOISE, damage, read_all


def watch(url, backlog, patience):
    data = VideoConfig(path=url, width=16, height=12, retry_seconds=patience)
    return LiveStream(data.find_source(), data, backlog)


def camera(connections, down_at_first=0):
    """An MJPEG camera that hangs up after 40 frames, and is down after so many connections."""
    remaining = iter([None] * down_at_first + [*range(connections)])

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            if next(remaining, None) is None:
                self.send_error(503)
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for frame in numbered_frames(40):
                    Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG")
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}"
                    self.wfile.write(head.encode() + b"\r\n\r\n" + jpeg.getvalue() + b"\r\n")
                    time.sleep(0.002)

    return serve(Camera)


def test_a_run_reconnects_and_keeps_the_password_to_itself(tmp_path, caplog):
    with camera(99) as url:
        address = url.replace("://", "://admin:hunter2@") + "/video"
        summary = train("demo", tmp_path, f"data.path={address}", "max_samples=96")
    assert (summary["samples"], summary["steps"]) == (96, 12)
    assert summary["reconnections"] >= 2
    assert "reconnecting" in caplog.text and "hunter2" not in caplog.text
    assert stat.S_IMODE((tmp_path / "config.yaml").stat().st_mode) == 0o600


def test_a_slow_reader_gets_the_newest_frames_and_a_dead_camera_ends_the_run():
    with camera(1) as url, closing(watch(url, 5, 0.2)) as stream:
        stream.ready()
        wait_for(lambda: stream.facts()["reconnections"])
        assert frame_numbers(stream.read(5)) == [35, 36, 37, 38, 39]
        assert stream.facts()["dropped_frames"] == 35 and not stream.repeatable
        with pytest.raises(RunError, match="has been down"):
            stream.read(1)


def test_a_url_that_never_gives_video_is_bad_input(tmp_path):
    with camera(0) as url, pytest.raises(InputError, match="no video comes from"):
        train("demo", tmp_path, f"data.path={url}")


def test_a_recording_behind_a_url_loses_nothing_and_ends(tmp_path):
    write_video(tmp_path / "a.mkv", numbered_frames(60))
    with serve_folder(tmp_path) as url:
        summary = train("demo", tmp_path / "run", f"data.path={url}/a.mkv")
    assert (summary["samples"], summary["dropped_frames"]) == (60, 0)


def test_a_run_whose_camera_stays_down_saves_and_goes_on_later(tmp_path):
    options = "data.retry_seconds=0.1", "batch_size=20"
    with camera(1) as url, pytest.raises(RunError, match="has been down"):
        train("demo", tmp_path, f"data.path={url}/hunter2", *options, "max_samples=80")
    with camera(1, down_at_first=2) as url:
        overrides = [f"data.path={url}/hunter2", "data.retry_seconds=60"]
        assert aso_ray.resume(tmp_path, overrides)["samples"] == 80
    holders = [p.name for p in tmp_path.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert holders == ["config.yaml"]


def test_a_resume_waits_for_a_camera_that_is_down():
    position = {"dropped_frames": 3, "reconnections": 0}
    with camera(1, 2) as url, closing(watch(url, 99, 60)) as stream:
        stream.seek(position)
        assert not stream.wait(0)
        assert frame_numbers(stream.read(1)) == [0]
        assert stream.facts()["dropped_frames"] == 3
    with camera(0) as url, closing(watch(f"{url}/hunter2", 99, 0.1)) as stream:
        stream.seek(position)
        with pytest.raises(RunError, match=r"has been down .*5XX") as raised:
            stream.read(1)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def recording(data, *cuts, sized=True):
    """Serves `data`, breaking off the first connections after so many bytes."""
    remaining = iter(cuts)

    class Recording(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if sized:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(data[: next(remaining, None)])

    return serve(Recording)


def drain(stream):
    blocks = [stream.read(16)]
    while len(blocks[-1]):
        blocks.append(stream.read(16))
        assert len(blocks) < 999, "it does not end"
    return np.concatenate(blocks)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.h264"])
def test_a_recording_that_is_cut_or_resumed_gives_each_frame_once(tmp_path, name):
    video = write_video(tmp_path / name, NOISE, "libx264", **B_FRAMES)
    data, whole = video.read_bytes(), read_all(video)
    with recording(data, len(data) // 2) as url:
        with closing(watch(url, 8, 60)) as stream:
            np.testing.assert_array_equal(drain(stream), whole)
            assert stream.facts() == {"dropped_frames": 0, "reconnections": 1}
            assert stream.repeatable
        with closing(watch(url, 8, 60)) as stream:
            first = stream.read(5)
            position = stream.position()
        with closing(watch(url, 8, 60)) as stream:
            stream.seek(position)
            np.testing.assert_array_equal(np.concatenate([first, drain(stream)]), whole)
    other = write_video(tmp_path / name, NOISE[::-1], "libx264")
    with recording(other.read_bytes()) as url, closing(watch(url, 8, 60)) as stream:
        stream.seek(position)
        assert len(drain(stream)) == len(NOISE)


def test_a_damaged_or_truncated_recording_ends(tmp_path):
    video = damage(write_video(tmp_path / "a.mkv", NOISE, "libx264"), 20)
    data = video.read_bytes()
    with recording(data) as url, closing(watch(url, 8, 60)) as stream:
        assert (len(drain(stream)), stream.facts()["damaged_frames"]) == (len(NOISE) - 1, 1)
    video.write_bytes(data[: len(data) // 2])
    with recording(video.read_bytes()) as url, closing(watch(url, 8, 60)) as stream:
        np.testing.assert_array_equal(drain(stream), read_all(video))


def test_a_damaged_packet_costs_a_camera_one_frame(tmp_path):
    video = write_video(tmp_path / "a.mkv", NOISE, "libx264", live="1")
    data = damage(video, 20).read_bytes()
    with recording(data, sized=False) as url, closing(watch(url, 999, 60)) as stream:
        frames = [stream.read(1)[0] for _ in range(len(NOISE) - 1)]
        np.testing.assert_array_equal(frames, read_all(video))
        assert stream.facts()["damaged_frames"] == 1


def test_rtsp_asks_for_tcp_first():
    transports = []
    description = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 26\r\na=control:track\r\n"

    class Rtsp(StreamRequestHandler):
        def handle(self):
            while method := self.rfile.readline().partition(b" ")[0]:
                headers = parse_headers(self.rfile)
                if method == b"SETUP":
                    transports.append(headers["Transport"])
                    return
                body = description if method == b"DESCRIBE" else ""
                head = f"RTSP/1.0 200 OK\r\nCSeq: {headers['CSeq']}\r\nContent-Length: {len(body)}"
                self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    with serve(Rtsp) as url, pytest.raises(InputError, match="no video comes"):
        watch(url.replace("http", "rtsp"), 8, 60).ready()
    assert transports[0].startswith("RTP/AVP/TCP")


def test_a_silent_pipe_can_be_stopped_and_goes_on_with_what_comes_next(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    start = ["run", "table", "data.path=-", "method.name=aso", "batch_size=2", "--out", tmp_path]
    with subprocess.Popen([*COMMAND, *start], **pipes) as run:
        print("x,label\n1,a\n2,b\n3,a", file=run.stdin, flush=True)
        assert [run.stdout.readline()[0] for _ in range(4)] == ["r", "1", "2", "3"]
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 1
    with subprocess.Popen([*COMMAND, "resume", tmp_path], **pipes) as run:
        output, _ = run.communicate("x,label\n4,b\n5,a,stray,cells\n6,b\n")
    assert [line[0] for line in output.splitlines()] == ["4", "5"]
    summary = RunFolder(tmp_path).read_summary()
    assert (summary["samples"], summary["steps"], summary["malformed_rows"]) == (5, 2, 1)
