"""Calls from the HTTP server's thread to the run's.

Requests that arrive while the run is busy go to it as one, so that they share its costs: reading a
block of rows, and the wait for the disk.
"""

import asyncio
import queue
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.requests import Request

MOST_QUEUED, MOST_ROWS = 256, 1000
Waiting = queue.Queue[Request | Callable[[], None]]
Objects = list[dict[str, Any]]


class _Call(NamedTuple):
    records: Objects
    labelled: bool
    answers: asyncio.Future[Objects]


class RunCalls:
    def __init__(self, waiting: Waiting) -> None:
        self._waiting, self.stopped = waiting, False
        self._calls: deque[_Call] = deque()
        self._sending: asyncio.Task[None] | None = None

    async def learned(self, records: Objects, labelled: bool) -> Objects:
        """An answer for each record."""
        if len(self._calls) >= MOST_QUEUED:
            raise asyncio.QueueFull
        self._calls.append(call := _Call(records, labelled, asyncio.Future()))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return await asyncio.shield(call.answers)

    async def result(self, work: Callable[[], Any]) -> Any:
        """Of a function that is called between two requests."""
        answer: Future[Any] = Future()

        def call() -> None:
            if answer.set_running_or_notify_cancel():
                answer.set_result(work())

        return await self._done(call, answer)

    async def _send_all(self) -> None:
        while self._calls:
            by_route: dict[bool, list[_Call]] = {}
            rows = 0
            while self._calls and (rows := rows + len(self._calls[0].records)) <= MOST_ROWS:
                by_route.setdefault(self._calls[0].labelled, []).append(self._calls.popleft())
            for labelled in sorted(by_route):  # a row before the label that may be for it
                await self._send(by_route[labelled])

    async def _send(self, calls: list[_Call]) -> None:
        records = [record for call in calls for record in call.records]
        request = Request(records, calls[0].labelled, Future())
        try:
            answers = iter(await self._done(request, request.answer))
        except (InputError, OSError) as error:
            if isinstance(error, InputError) and len(calls) > 1:
                # Nothing has changed, and only those at fault are to be refused.
                await self._send(calls[: len(calls) // 2])
                await self._send(calls[len(calls) // 2 :])
            else:
                for call in calls:
                    call.answers.set_exception(error)
            return
        for call in calls:
            call.answers.set_result(list(islice(answers, len(call.records))))

    async def _done(self, job: Request | Callable[[], None], answer: Future[Any]) -> Any:
        self._waiting.put(job)
        result = asyncio.wrap_future(answer)
        while not result.done():
            if self.stopped and not answer.done():
                raise ConnectionAbortedError
            await asyncio.wait([result], timeout=0.2)
        return result.result()
