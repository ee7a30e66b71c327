"""Failures that are reported as one message, without a traceback."""


class InputError(Exception):
    """The user's config or data is wrong. The message names the file, line or key."""


class RunError(Exception):
    """A run cannot go on. The message gives the cause and what to change."""


class RunStopped(RunError):
    """A signal ended the run, after a checkpoint."""
