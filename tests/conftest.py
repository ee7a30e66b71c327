import os
import secrets
import tempfile

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Ray reads its token once in a process, so every cluster of the tests shares this one.
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
os.environ.pop("RAY_ADDRESS", None)
# Tests run side by side, where a thread that spins would starve the one that it waits for.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

# Nothing is downloaded or reported: tests/pretrained.py fills this cache.
_hub = tempfile.TemporaryDirectory(prefix="hub-")
os.environ |= {"HF_HUB_CACHE": _hub.name, "HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
