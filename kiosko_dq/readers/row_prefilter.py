"""A vectorized search for the few rows that may be blank lines or repetitions of the header."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from kiosko_dq.readers.quoting import Indices
from kiosko_dq.table.dictionary_column import get_dictionary_values

BLANK_CHARACTERS = " \t\0\x1a\xa0\ufeff"
"""Spaces, NUL padding, the DOS end-of-file mark and the byte order mark."""

_IGNORED_CHARACTERS_PATTERN = r"[\s_.\-=+:\x00\x1a\ufeff\u200b]+"


def find_blank_and_header_rows(
    columns: Sequence[pa.Array], names: tuple[str, ...]
) -> tuple[Indices, Indices]:
    """Return the indices of the blank rows, and of the other rows that hold nothing but `names`.

    Case, spacing and punctuation are ignored, so the second array also has drawn lines.
    """
    name_keys = _build_name_keys(names)
    candidates = np.arange(len(columns[0]))
    # One column eliminates most rows, so the cheapest goes first.
    columns = sorted(
        columns, key=lambda column: get_dictionary_values(column).get_total_buffer_size()
    )
    # First bytes eliminate an ordinary file's rows ten times as fast as whole cells do.
    for column in columns:
        if len(candidates) < len(column):
            column = column.take(candidates)
        first_bytes = _get_first_bytes(get_dictionary_values(column))
        may_match = _build_first_byte_mask(name_keys).take(first_bytes)
        if not may_match.any():
            return candidates[:0], candidates[:0]
        candidates = candidates[_expand_to_rows(column, may_match)]
    is_blank = np.ones(len(candidates), bool)
    for column in columns:
        column = column.take(candidates)
        values = pl.Series(get_dictionary_values(column))
        keys = values.str.to_lowercase().str.replace_all(_IGNORED_CHARACTERS_PATTERN, "")
        is_name = _expand_to_rows(column, keys.is_in(list(name_keys)).to_numpy())
        is_blank_value = values.str.strip_chars(BLANK_CHARACTERS) == ""
        is_blank &= _expand_to_rows(column, is_blank_value.to_numpy())
        candidates = candidates[is_name]
        is_blank = is_blank[is_name]
        if not len(candidates):
            break
    return candidates[is_blank], candidates[~is_blank]


@lru_cache(maxsize=16)
def _build_name_keys(names: tuple[str, ...]) -> frozenset[str]:
    """Return "" and each of `names` in lower case, without punctuation, in both Unicode forms."""
    spellings = {unicodedata.normalize(form, name) for name in names for form in ("NFC", "NFD")}
    keys = (re.sub(_IGNORED_CHARACTERS_PATTERN, "", spelling.lower()) for spelling in spellings)
    return frozenset({*keys, ""})


@lru_cache(maxsize=16)
def _build_first_byte_mask(name_keys: frozenset[str]) -> np.ndarray:
    """Return, for each of the 256 bytes, whether a spelling of a name can start with it."""
    initials = {key[:1].encode() for key in name_keys}
    all_bytes = (bytes([code]) for code in range(256))
    return np.array([byte.lower() in initials or not byte.isalnum() for byte in all_bytes])


def _get_first_bytes(texts: pa.Array) -> np.ndarray:
    """Return the first byte of each of `texts`, or 0 for an empty one."""
    _, offset_buffer, text_buffer = texts.buffers()
    offset_type = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets = np.frombuffer(offset_buffer or b"", offset_type)[texts.offset :][: len(texts) + 1]
    first_bytes = np.frombuffer(text_buffer or b"\0", np.uint8).take(offsets[:-1], mode="clip")
    first_bytes[offsets[1:] == offsets[:-1]] = 0
    return np.asarray(first_bytes)


def _expand_to_rows(column: pa.Array, per_value: np.ndarray) -> np.ndarray:
    return per_value.take(column.indices) if pa.types.is_dictionary(column.type) else per_value
