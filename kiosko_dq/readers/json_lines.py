"""Reads JSON Lines: one object on each line, whose keys are the columns."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa

from kiosko_dq.files import limits
from kiosko_dq.readers.decoding import iter_line_chunks
from kiosko_dq.readers.header_detection import Header
from kiosko_dq.readers.line_classification import ClassifiedChunk, LineChunk, classify_lines
from kiosko_dq.readers.quoting import Record
from kiosko_dq.readers.spool import Spool
from kiosko_dq.readers.table_builder import build_table
from kiosko_dq.table.dictionary_column import to_batch_column
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import Table

_BATCH_LINES = 20_000
_COMMENT_PREFIXES = ("#", "//", "```")
_OBJECT_LINE = re.compile(rb'(?:\A|[\r\n])\{ *".*\}[ \t]*(?:[\r\n]|\Z)')
_LIST_OF_OBJECTS = re.compile(rb":\s*\[\s*\{")
_INVALID_LINE = "the line is not one JSON object"


def is_json_lines(leading_text: bytes) -> bool:
    """Return whether the start of a text looks like JSON Lines."""
    text = leading_text.strip()
    has_json_start = text.startswith((b"{", *map(str.encode, _COMMENT_PREFIXES)))
    if not has_json_start or not _OBJECT_LINE.search(text):
        return False
    # A single line that holds a list of objects is one JSON document that wraps its rows.
    return b"\n" in text or b"\r" in text or not _LIST_OF_OBJECTS.search(text)


def read_json_lines(text: Iterable[bytes]) -> Table:
    """Read `text`, which is UTF-8. The columns are the keys, in order of first appearance."""
    lines = (line.decode() for chunk, _ in iter_line_chunks(text) for line in chunk.splitlines())
    keys: dict[str, None] = {}
    # A key may first appear on the last line, so the batches are spooled until all are known.
    batches = Spool()
    records_by_batch: list[list[Record]] = []
    invalid_line_count = 0
    record_count = 0
    while batch_lines := list(islice(lines, _BATCH_LINES)):
        objects, records = _parse_lines(batch_lines)
        invalid_line_count += sum(bool(record.text.strip()) for record in records)
        record_count += len(records)
        limits.enforce_irregular_line_count(record_count)
        limits.enforce_malformed_line_count(invalid_line_count)
        keys |= dict.fromkeys(key for json_object in objects for key in json_object)
        batches.append(_to_record_batch(objects, list(keys)))
        records_by_batch.append(records)
    header = Header(line=0, names=tuple(keys) or ("",), field_count=len(keys))
    chunks = (
        _classify_batch(batch, records, header)
        for batch, records in zip(batches, records_by_batch, strict=True)
    )
    return replace(build_table(header, chunks, first_line=1), read_options=Reading(decimal="point"))


def _parse_lines(lines: list[str]) -> tuple[list[dict[str, str]], list[Record]]:
    """Return the flattened objects in `lines`, and a record for each line that is not one."""
    objects = []
    records = []
    for line_index, line in enumerate(lines):
        try:
            value = _DECODER.decode(line)
            if "\\u" in line:
                # This raises for half of a surrogate pair, which JSON allows and UTF-8 does not.
                json.dumps(value, ensure_ascii=False).encode()
        except ValueError, RecursionError:
            value = None
        if isinstance(value, dict):
            objects.append(value)
        else:
            records.append(Record(line_index, line, cells=None, error=_INVALID_LINE))
    return objects, records


def _to_record_batch(objects: list[dict[str, str]], keys: list[str]) -> pa.RecordBatch:
    limits.enforce_column_count(len(keys))
    limits.enforce_limit(
        "The number of keys that lines leave out",
        len(objects) * len(keys),
        limits.compute_max_cells(sum(map(len, objects))),
    )
    columns = []
    for key in keys:
        cells = [json_object.get(key, "") for json_object in objects]
        columns.append(to_batch_column(pl.Series(cells, dtype=pl.String)))
    # The extra column gives the batch its row count even if no object has a key.
    return pa.record_batch([*columns, pa.nulls(len(objects))], names=[*keys, ""])


def _classify_batch(
    batch: pa.RecordBatch, records: list[Record], header: Header
) -> ClassifiedChunk:
    columns = batch.columns[:-1]
    empty_column = to_batch_column(pl.repeat("", batch.num_rows, eager=True))
    columns += [empty_column] * (len(header.names) - len(columns))
    comments = {
        record.line_index: "comment"
        for record in records
        if record.text.startswith(_COMMENT_PREFIXES)
    }
    chunk = LineChunk.from_columns(columns, records=records, is_last=False)
    return classify_lines(replace(chunk, skip_reasons=comments), header)


def _flatten_object(pairs: list[tuple[str, Any]]) -> dict[str, str]:
    """Return an object's values as text. A nested object gives keys such as `item.name`."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    cells = {}
    for key, value in pairs:
        if isinstance(value, str):
            cells[key] = value
        elif isinstance(value, dict):
            cells |= {f"{key}.{nested_key}": cell for nested_key, cell in value.items()}
        else:
            cells[key] = "" if value is None else json.dumps(value, ensure_ascii=False)
    return cells


# Numbers are kept as text, so that no digit is lost.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_flatten_object,
    parse_float=str,
    parse_int=str,
    parse_constant=str,
    strict=False,
)
