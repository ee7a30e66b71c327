"""Matches a row that is learned with the time at which it was predicted, though it has no id."""

from bisect import bisect_right
from collections import OrderedDict

from aso_ray.streams.tables.rows import NO_ID, hash_id
from aso_ray.streams.tables.vocabulary import Row


def fingerprint(row: Row) -> int:
    """The same in any process, unlike `hash`. A float's decimal digits are slow to work out."""
    cells = [f"{key}={it.hex() if isinstance(it, float) else it}" for key, it in row.items()]
    return hash_id("\0".join(sorted(cells)))


class Unanswered:
    """Gives ids to predicted rows, and finds them again by their `fingerprint`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._fingerprints: OrderedDict[int, int] = OrderedDict()
        self._ids: dict[int, list[int]] = {}
        self._added = self._answered = 0

    def __len__(self) -> int:
        return len(self._fingerprints)

    def add(self, key: int) -> int:
        if len(self) == self._most:
            self._remove(next(iter(self._fingerprints)))
        self._added += 1
        self._fingerprints[self._added] = key
        self._ids.setdefault(key, []).append(self._added)
        return self._added

    def answer(self, key: int) -> int:
        """The id of such a row, or NO_ID. Labels mostly come in order and some never do, so among
        equal rows it is the first after the last one answered, or else the latest."""
        if not (ids := self._ids.get(key)):
            return NO_ID
        self._answered = ids[min(bisect_right(ids, self._answered), len(ids) - 1)]
        self._remove(self._answered)
        return self._answered

    def _remove(self, name: int) -> None:
        key = self._fingerprints.pop(name)
        self._ids[key].remove(name)
        if not self._ids[key]:
            del self._ids[key]
