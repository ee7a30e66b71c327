"""Fetching the papers' data sets from their publishers.

No checksums are pinned: a download is held only against the length that the server announces.
"""

import shutil
import subprocess
import tempfile
import zipfile
from http.client import HTTPException, InvalidURL
from pathlib import Path
from typing import BinaryIO
from urllib.error import URLError
from urllib.request import urlopen

from rich import progress
from rich.console import Console

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.files import atomic_writer
from aso_ray.core.machine import user_cache
from aso_ray.core.settings import local_path, without_secrets

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary"
CRCV = "https://www.crcv.ucf.edu/data/UCF101"
UCF_LISTS, UCF_VIDEOS = "UCF101TrainTestSplits-RecognitionTask.zip", "UCF101.rar"

# For each set, its files; each is its URLs' contents, joined, under the first one's name.
PUBLISHED = {
    "german": [[f"{UCI}/statlog/german/german.data-numeric"]],
    "svmguide3": [[f"{LIBSVM}/svmguide3"]],
    "magic04": [[f"{UCI}/magic/magic04.data"]],
    "a8a": [[f"{LIBSVM}/a8a", f"{LIBSVM}/a8a.t"]],  # the slides use all 32,561 rows
    "higgs": [[f"{UCI}/00280/HIGGS.csv.gz"]],
    "susy": [[f"{UCI}/00279/SUSY.csv.gz"]],
    "ucf101": [[f"{CRCV}/{UCF_LISTS}"], [f"{CRCV}/{UCF_VIDEOS}"]],
}
RESTRICTED = {
    "saycam": "SAYCam shows children, so Databrary (databrary.org) releases it only to researchers "
    "whose institution has signed its access agreement. Apply there, download child S's videos and "
    "Labeled S, and pass them as data.path and data.probe_path",
}
TIMEOUT_SECONDS = 60


def fetch(name: str, cache: str | Path | None = None, mirror: str | None = None) -> Path:
    """Download a set unless it is there, and return the folder to give its preset as `data.path`.

    A `mirror` is a URL below which the publishers' files lie side by side.
    """
    if name not in PUBLISHED:
        known = ", ".join([*PUBLISHED, *RESTRICTED])
        raise InputError(RESTRICTED.get(name, f"{name}: no such data set. There are {known}"))
    home = user_cache()
    folder = local_path(cache or home, "--cache").absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for urls in PUBLISHED[name]:
            if not (path := folder / _file_name(urls[0])).exists():
                _download_joined(urls, mirror, path)
        if name == "ucf101":
            _unpack_ucf101(folder)
    except OSError as error:
        raise RunError(f"{folder}: {error.strerror or error}") from None
    return folder


def _download_joined(urls: list[str], mirror: str | None, path: Path) -> None:
    try:
        with atomic_writer(path) as file:
            for url in urls:
                _download(f"{mirror.rstrip('/')}/{_file_name(url)}" if mirror else url, file)
    except RunError as error:
        sources = " followed by ".join(urls)
        raise RunError(
            f"{error}. You can save {sources} as {path} yourself, and fetch again"
        ) from None


def _download(url: str, file: BinaryIO) -> None:
    start, shown = file.tell(), f"{without_secrets(url)}: {_file_name(url)}"
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as answer:
            if answer.headers.get_content_type() == "text/html":
                raise RunError(f"{shown} gave a web page instead of the data")
            size = int(answer.headers.get("Content-Length", 0))
            with progress.Progress(
                *progress.Progress.get_default_columns(),
                progress.DownloadColumn(),
                console=Console(stderr=True),
            ) as bar:
                task = bar.add_task(_file_name(url), total=size or None)
                while block := answer.read(2**18):
                    bar.advance(task, file.write(block))
    except (InvalidURL, ValueError):  # their text repeats the URL, or the password in it
        raise InputError("--mirror: must be a URL, without a user or password") from None
    except (URLError, HTTPException, TimeoutError, ConnectionError) as error:
        raise RunError(f"{shown} could not be fetched: {getattr(error, 'reason', error)}") from None
    if file.tell() - start < size:
        raise RunError(f"{shown} broke off after {file.tell() - start:,} of {size:,} bytes")


def _unpack_ucf101(folder: Path) -> None:
    if (folder / "UCF-101").exists():
        return
    try:
        with zipfile.ZipFile(folder / UCF_LISTS) as lists:
            lists.extractall(folder)
    except zipfile.BadZipFile:
        raise RunError(f"{folder / UCF_LISTS} is damaged: delete it and fetch again") from None
    tools = {"bsdtar": "-xf", "unrar": "x"}
    tool = next(filter(shutil.which, tools), None)
    if tool is None:
        raise RunError(f"{UCF_VIDEOS} is downloaded. Install bsdtar or unrar and fetch again")
    # Unpacked aside, so that a folder of that name is always whole.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [tool, tools[tool], str(folder / UCF_VIDEOS)]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            raise RunError(
                f"{tool} could not unpack {folder / UCF_VIDEOS}: {result.stderr.strip()}"
            )
        Path(scratch, "UCF-101").rename(folder / "UCF-101")


def _file_name(url: str) -> str:
    return url.rpartition("/")[2]
