import io
import signal
import stat
import subprocess
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler

import pytest
from PIL import Image

from aso_ray import InputError, RunError
from aso_ray.runs.folder import RunFolder
from aso_ray.streams.video.clip import FrameFormat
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


def camera(connections):
    """An MJPEG camera that hangs up after 40 frames, and is down after so many connections."""
    remaining = iter(range(connections))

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
    with camera(1) as url, closing(LiveStream(url, FrameFormat(16, 12), 5, 0.2)) as stream:
        stream.ready()
        wait_for(lambda: stream.facts()["reconnections"])
        assert frame_numbers(stream.read(5)) == [35, 36, 37, 38, 39]
        assert stream.facts()["dropped_frames"] == 35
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
