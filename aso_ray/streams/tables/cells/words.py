"""Free text as hashed words (Weinberger et al., 2009)."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WORD_SLOTS = 4096
MOST_WORDS = 100


def hashed_words(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The cell and the slot of each distinct word, among the first of its cell."""
    words = pc.split_pattern_regex(pc.utf8_lower(text.fill_null("")), r"[^\pL\pM\pN]+")
    words = pc.list_slice(words, 0, MOST_WORDS)
    encoded, cells = words.flatten().dictionary_encode(), pc.list_parent_indices(words).to_numpy()
    distinct = encoded.dictionary.to_pylist()
    hashes = np.array([zlib.crc32(it.encode()) % WORD_SLOTS if it else -1 for it in distinct], int)
    slots = hashes[encoded.indices.to_numpy()]
    return np.divmod(np.unique((cells * WORD_SLOTS + slots)[slots >= 0]), WORD_SLOTS)
