"""Failures that are reported as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The user's config or data is wrong. The message names the file, line or key."""


class RunError(Exception):
    """A run cannot go on. The message gives the cause and what to change."""


class RunStopped(RunError):
    """A signal ended the run, after a checkpoint."""


def suggestion(word: str, known: Iterable[str], closeness: float = 0.7, prefix: str = "") -> str:
    """The end of a message about an unknown name: empty, unless a known one is close."""
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=closeness)
    return f". Did you mean {prefix}{nearest[0]}?" if nearest else ""
