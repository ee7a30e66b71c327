"""The HTTP side of `serve`, on a thread of its own."""

import asyncio
import hmac
import ipaddress
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import prometheus_client as prometheus
from aiohttp import web

from aso_ray.api.tables.run_calls import MOST_ROWS, RunCalls, Waiting
from aso_ray.core.errors import InputError
from aso_ray.streams.tables.requests import UnknownId

log = logging.getLogger(__name__)

TOKEN = "ASO_RAY_TOKEN"
MOST_BYTES, MOST_COLUMNS = 2**20, 1000
Gauges = Callable[[], dict[str, float]]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    if not (_is_loopback(host) or os.environ.get(TOKEN)):
        raise InputError(f"--host: others can reach {host!r}, so set {TOKEN} to a long secret")
    try:
        server = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    with server:
        yield server


@contextmanager
def served(
    server: socket.socket, waiting: Waiting, gauges: Gauges, started: Future[None]
) -> Iterator[None]:
    """Requests that are still waiting at the end get a 503."""
    routes, loop = Routes(waiting, gauges, started), asyncio.new_event_loop()
    runner = web.AppRunner(routes.application(), access_log=None, shutdown_timeout=2)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, server).start())
    host, port = server.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    started.add_done_callback(lambda _: log.info("Serving on %s", url))
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield
    finally:
        routes.calls.stopped = True
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Routes:
    def __init__(self, waiting: Waiting, gauges: Gauges, started: Future[None]) -> None:
        self.calls, self._gauges, self._started = RunCalls(waiting), gauges, started
        self._token, self._registry = os.environ.get(TOKEN), prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "aso_ray", "registry": self._registry}
        self._requests = prometheus.Counter("requests", "Requests", ["route", "status"], **own)
        self._rows = prometheus.Counter("rows", "Rows taken in", ["route"], **own)
        self._seconds = prometheus.Histogram("request_seconds", "Time to answer", ["route"], **own)
        self._model = prometheus.Gauge("model", "The run's curves", ["name"], **own)

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MOST_BYTES, middlewares=[self._guarded])
        application.router.add_post("/predict", partial(self._take, labelled=False))
        application.router.add_post("/learn", partial(self._take, labelled=True))
        application.router.add_get("/health", self._health)
        application.router.add_get("/metrics", self._metrics)
        return application

    @web.middleware
    async def _guarded(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        began, route = (
            time.monotonic(),
            "other" if request.match_info.http_exception else request.path,
        )
        try:
            self._admit(request)
            response = await handler(request)
        except (Refusal, web.HTTPException) as error:
            message = error.text if isinstance(error, web.HTTPException) else str(error)
            response = web.json_response({"error": message}, status=error.status)
        self._requests.labels(route, response.status).inc()
        self._seconds.labels(route).observe(time.monotonic() - began)
        return response

    def _admit(self, request: web.Request) -> None:
        if self._token:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            right = hmac.compare_digest(given, f"Bearer {self._token}".encode(errors="replace"))
            if not (right or request.path == "/health"):
                raise Refusal(401, "send the header Authorization: Bearer TOKEN")
        # Or a web page could reach this machine's loopback, under a name of its own.
        elif "Origin" in request.headers or not _is_loopback(_name_in(request.host)):
            raise Refusal(403, f"without {TOKEN}, only programs on this machine may call")

    async def _take(self, request: web.Request, labelled: bool) -> web.Response:
        try:
            body = json.loads(await request.read())
        except (ValueError, RecursionError, web.RequestPayloadError) as error:
            raise Refusal(400, f"the body is not JSON: {error}") from None
        records = body if isinstance(body, list) else [body]
        if len(records) > MOST_ROWS:
            raise Refusal(413, f"a request may have {MOST_ROWS:,} rows")
        if not records or not all(map(_is_row, records)):
            raise Refusal(
                400, "send an object of columns and their plain values, or a list of such"
            )
        if len(set().union(*records)) > MOST_COLUMNS:
            raise Refusal(413, f"a request may have {MOST_COLUMNS:,} columns")
        answers = await self._answered(self.calls.learned(records, labelled))
        self._rows.labels(request.path).inc(len(records))
        return web.json_response(answers if isinstance(body, list) else answers[0])

    async def _health(self, request: web.Request) -> web.Response:
        if not self._started.done() or self.calls.stopped:
            raise Refusal(503, "the model is not loaded")
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        for name, value in (await self._answered(self.calls.result(self._gauges))).items():
            self._model.labels(name).set(value)
        text = prometheus.generate_latest(self._registry)
        return web.Response(body=text, headers={"Content-Type": prometheus.CONTENT_TYPE_LATEST})

    async def _answered(self, call: Awaitable[Any]) -> Any:
        try:
            return await call
        except asyncio.QueueFull:
            raise Refusal(429, "too many requests are waiting") from None
        except ConnectionAbortedError:
            raise Refusal(503, "the server is stopping") from None
        except InputError as error:
            raise Refusal(404 if isinstance(error, UnknownId) else 400, str(error)) from None
        except OSError as error:
            raise Refusal(503, f"the request could not be saved: {error}") from None


def _is_row(record: Any) -> bool:
    return isinstance(record, dict) and not any(
        isinstance(it, list | dict) for it in record.values()
    )


def _name_in(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority[:1] == "[" else authority.partition(":")[0]


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
