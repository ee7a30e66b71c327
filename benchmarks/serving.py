"""`serve` under `wrk`, beside an empty handler of the same server."""

import json
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.interfaces import command, command_seconds
from benchmarks.table_inputs import dense

SECONDS, WIDTH = 4, 10
EMPTY_SERVER = """
import socket, sys
from aiohttp import web
async def empty(request):
    return web.Response()
application, server = web.Application(), socket.create_server(("127.0.0.1", 0))
application.router.add_post("/learn", empty)
print(f"Serving on http://127.0.0.1:{server.getsockname()[1]}", file=sys.stderr, flush=True)
web.run_app(application, sock=server, access_log=None, print=None)
"""


def serve(bench: Bench) -> None:
    """Each request is one labelled row, which is predicted, written to disk and learned."""
    table, run = dense(bench.scratch, 1000, WIDTH), bench.new_folder()
    command_seconds("run", "table", *table.settings("stack"), "--out", run)
    row = {f"x{n}": n / 7 for n in range(WIDTH)} | {"label": 1}
    script = bench.scratch / "post.lua"
    script.write_text(f"wrk.method = 'POST'\nwrk.body = '{json.dumps(row)}'\n")
    for clients in 1, 128:
        load = partial(_requests_a_second, script, clients)
        ours = {"`serve`": partial(load, command("serve", run, "--port", 0))}
        empty = {"empty handler": partial(load, [sys.executable, "-c", EMPTY_SERVER])}
        bench.compare(f"Connections: {clients}", "requests/s", ours, empty)


def _requests_a_second(script: Path, clients: int, server: list[str]) -> float:
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(server, **options) as process:
        url = next(it.split()[-1] for it in process.stderr if it.startswith("Serving on"))
        load = ["wrk", "-t1", f"-c{clients}", f"-d{SECONDS}s", "-s", script, f"{url}/learn"]
        report = subprocess.run(load, capture_output=True, text=True).stdout
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec: *(\S+)", report)[1])


PARTS = {"serve": serve}
