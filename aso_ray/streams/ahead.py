"""Working ahead of a reader, on another thread."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")


class ReadAhead(Iterator[Item]):
    """The same items. An error is raised in its turn, and closing waits for the item in hand."""

    def __init__(self, items: Generator[Item, None, None], depth: int) -> None:
        self._items, self._thread = items, ThreadPoolExecutor(1, "read-ahead")
        self._ask = partial(self._thread.submit, next, items, None)
        self._coming = deque(self._ask() for _ in range(depth))

    def __next__(self) -> Item:
        if (item := self._coming.popleft().result()) is None:
            raise StopIteration
        self._coming.append(self._ask())
        return item

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._items.close()


def one_ahead(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """It starts when the first is asked for."""
    with closing(ReadAhead(items, 1)) as ahead:
        yield from ahead
