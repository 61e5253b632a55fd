"""A randomly corrupted sample gives a `ReadError`, or a table that accounts for every line."""

import os
import random
import re

import pytest

from kiosko_dq.errors import ReadError
from kiosko_dq.readers import decoding
from tests.readers.helpers import get_rows, read_data
from tests.sales import ROOT

SAMPLES = [path.read_text("utf-8") for path in sorted((ROOT / "data").glob("*/*.csv"))]
FILE_COUNT = int(os.environ.get("KIOSKO_DQ_FUZZ_FILES", 250))
INSERTED_FRAGMENTS = [
    *'"",,;|\t\n\n\r\\ \0\x1a\ufeffé=',
    '""',
    '\\"',
    '6"',
    "\r\n",
    '="',
    '","',
    "---",
    "1,5",
]
INSERTED_LINES = [
    *("", ",,,,,", "Total", "Total,,,7,1.5,", ",,,7,,", "Report", "Store:,S4", "sep=;", "sep="),
    *("(3 rows affected)", "Generated on 2026-08-15", "-----", "|---|---|", '"', "a,b", ",x,,y,,"),
]


def generate_corrupted_text(generator):
    lines = generator.choice(SAMPLES).splitlines()[: generator.choice([2, 4, 12, 40])]
    width, separator = generator.choice([1, 2, 3, 20, 20]), generator.choice(",,;\t|")
    quote = generator.choice(["", "", '"'])
    lines = [
        separator.join(quote + cell + quote for cell in line.split(",")[:width]) for line in lines
    ]
    for _ in range(generator.randint(1, 6)):
        # Most of the reader's logic concerns the header and the footer.
        index = generator.choice([0, 1, len(lines) - 1, generator.randrange(len(lines))]) % len(
            lines
        )
        line, offset = lines[index], generator.randint(0, len(lines[index]))
        lines[index : index + 1] = generator.choice(
            [
                [line[:offset] + generator.choice(INSERTED_FRAGMENTS) + line[offset:]],
                [line.replace(separator, separator + generator.choice(INSERTED_FRAGMENTS), 1)],
                [line[:offset] + line[offset + generator.randint(1, 9) :]],
                [line[:offset]],
                [line, lines[0]],
                [line, generator.choice(INSERTED_LINES).replace(",", separator)],
                [generator.choice(INSERTED_LINES).replace(",", separator), line],
            ]
        )
    end = generator.choice(["\n", "\r\n", "\r"])
    return end.join(lines) + generator.choice([end, ""])


def extract_alphanumerics(text):
    return re.sub(r"[^A-Za-z0-9]", "", "".join(text))


def assert_every_line_is_accounted_for(table, text):
    physical_lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
    assert table.line_count == len(physical_lines)
    first_lines = [line for block in table.iter_blocks() for line in block.get_line_numbers()]
    last_lines, malformed_texts = (
        dict(table.multiline_rows.rows()),
        dict(table.malformed_rows.select("line", "text").rows()),
    )
    accounted_lines = table.skipped_lines["line"].to_list()
    for start, cells in zip(first_lines, get_rows(table), strict=True):
        end = last_lines.get(start, start)
        accounted_lines += range(start, end + 1)
        assert extract_alphanumerics(malformed_texts.get(start, cells)) == extract_alphanumerics(
            physical_lines[start - 1 : end]
        )
    for line, skipped_text in table.skipped_lines.select("line", "text").rows():
        assert extract_alphanumerics(skipped_text) == extract_alphanumerics(
            physical_lines[line - 1]
        )
    assert len(accounted_lines) == len(set(accounted_lines))
    header = sorted(set(range(1, table.line_count + 1)) - set(accounted_lines))
    first = table.read_options.header_line
    assert header == list(range(first, first + len(header)))
    assert extract_alphanumerics(
        physical_lines[line - 1] for line in header
    ) in extract_alphanumerics(table.header) or any(
        reason.startswith("upper row") for reason in table.skipped_lines["reason"]
    )


@pytest.mark.parametrize("chunk_bytes", [40, decoding.CHUNK_BYTES])
def test_corruption_never_crashes_the_reader_or_loses_a_line(chunk_bytes, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(decoding, "MIN_LAST_CHUNK_BYTES", 0)
    rejected_count = 0
    for seed in range(chunk_bytes, chunk_bytes + FILE_COUNT):
        text = generate_corrupted_text(random.Random(seed))
        try:
            assert_every_line_is_accounted_for(
                read_data(text, encoding="utf-8"), text.removeprefix("\ufeff")
            )
        except ReadError:
            rejected_count += 1
        except Exception as error:
            error.add_note(f"Seed {seed}: {text!r}")
            raise
    assert rejected_count < FILE_COUNT / 10
