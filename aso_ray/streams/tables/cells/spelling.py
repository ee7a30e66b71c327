"""When two spellings name the same category or class."""

import unicodedata
from contextlib import suppress
from hashlib import blake2b

LONGEST_NAME = 64


def fold(name: object) -> str:
    """What spellings of one name share: ` Yes` and `yes`; `+1`, `1` and `1.0`; Unicode's variants.

    A long name ends in its hash, so that it takes no more room than a short one.
    """
    text = unicodedata.normalize("NFKC", str(name)).strip().casefold()
    with suppress(ValueError):
        number = float(text)
        if abs(number) < 2**53 and "_" not in text:
            return str(int(number)) if number.is_integer() else repr(number)
    if len(text) > LONGEST_NAME:
        return f"{text[: LONGEST_NAME - 17]}~{stable_hash(text):016x}"
    return text


def stable_hash(text: str) -> int:
    """64 bits, the same in every process."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())
