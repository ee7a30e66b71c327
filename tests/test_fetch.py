import os
import zipfile
from http.server import BaseHTTPRequestHandler

import pytest

from aso_ray import InputError, RunError, fetch
from aso_ray.api.datasets import UCF_LISTS, UCF_VIDEOS
from tests.support import serve, serve_folder


def test_parts_are_joined_and_fetched_once(tmp_path):
    (tmp_path / "a8a").write_text("-1 1:1\n")
    (tmp_path / "a8a.t").write_text("+1 2:1\n")
    with serve_folder(tmp_path) as url:
        folder = fetch("a8a", tmp_path / "cache", url)
        (tmp_path / "a8a").unlink()
        assert fetch("a8a", tmp_path / "cache", url) == folder
        with pytest.raises(RunError, match=r"magic04.data could not be fetched"):
            fetch("magic04", tmp_path / "cache", url)
    assert (folder / "a8a").read_text() == "-1 1:1\n+1 2:1\n"


def test_a_download_that_breaks_off_leaves_no_file(tmp_path):
    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"only this")

    with serve(Flaky) as url, pytest.raises(RunError, match="broke off after 9 of 1,000"):
        fetch("german", tmp_path, url)
    assert not list((tmp_path / "german").iterdir())


def test_ucf101_is_unpacked_into_its_publishers_layout(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / UCF_LISTS, "w") as lists:
        lists.writestr("ucfTrainTestlist/trainlist01.txt", "")
    (tmp_path / UCF_VIDEOS).write_bytes(b"Rar!")
    monkeypatch.setenv("PATH", str(tmp_path))
    with serve_folder(tmp_path) as url:
        with pytest.raises(RunError, match="Install bsdtar or unrar"):
            fetch("ucf101", tmp_path / "cache", url)
        # No free tool writes RAR, so a script stands in for the one that reads it.
        (tmp_path / "unrar").write_text("#!/bin/sh\n/bin/mkdir UCF-101\n")
        (tmp_path / "unrar").chmod(0o755)
        folder = fetch("ucf101", tmp_path / "cache", url)
    assert {"UCF-101", "ucfTrainTestlist"} <= set(os.listdir(folder))  # noqa: PTH208


def test_a_failure_says_where_to_put_the_file_and_shows_no_secret(tmp_path):
    with serve_folder(tmp_path) as url, pytest.raises(RunError) as raised:
        fetch("higgs", tmp_path, f"{url}/hunter2")
    assert str(tmp_path / "higgs" / "HIGGS.csv.gz") in str(raised.value)
    assert "hunter2" not in str(raised.value)
    with pytest.raises(InputError, match="--mirror") as raised:
        fetch("higgs", tmp_path, "http://admin:hunter2@127.0.0.1")
    assert "hunter2" not in str(raised.value)


def test_a_restricted_set_says_how_to_get_it(tmp_path):
    with pytest.raises(InputError, match="Databrary"):
        fetch("saycam", tmp_path)
