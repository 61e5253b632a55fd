"""Random tables, written in random dialects, are read back with every line accounted for."""

import codecs
import gzip
from dataclasses import dataclass, field
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers import decoding, spool
from kiosko_dq.readers.reader import read_table

COLUMN_NAMES = ["Order ID", "item", "note", "unit_price", "Año", "remark"]
PLAIN_CELLS = ["Cola", "Jalapeño", "NA", "#2", "Total", "007", " pad ", "€", ""]
CELLS_WITH_SYNTAX = [
    '6" sub',
    '"Big"',
    "a,b",
    "a;b",
    "a|b",
    "a\tb",
    "up\ndown",
    "a\r\n\r\nb",
    "x\ry",
    '"',
]
ENCODINGS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "utf-16-le"),
    (b"", "windows-1252"),
]
IRREGULAR_LINE_KINDS = ["blank", "separators", "header", "short", "long", "unclosed"]


@dataclass
class GeneratedFile:
    """The records of a file, and the rows and lines that a reader is expected to find in it."""

    separator: str
    quote_all: bool
    trailing: str
    records: list = field(default_factory=list)
    line: int = 1
    rows: dict = field(default_factory=dict)
    malformed: dict = field(default_factory=dict)
    skipped: dict = field(default_factory=dict)
    multiline: list = field(default_factory=list)

    def join_cells(self, cells):
        def quote_cell(cell):
            needs_quotes = cell.startswith('"') or any(
                separator in cell for separator in self.separator + "\r\n"
            )
            return '"' + cell.replace('"', '""') + '"' if self.quote_all or needs_quotes else cell

        return self.separator.join(map(quote_cell, cells)) + self.trailing

    def add_record(self, text):
        line_count = len((text + ".").encode().splitlines())
        if line_count > 1:
            self.multiline.append((self.line, self.line + line_count - 1))
        self.records.append(text)
        self.line += line_count

    def add_row(self, cells):
        self.rows[self.line] = tuple(cells)
        self.add_record(self.join_cells(cells))

    def add_skipped_line(self, text):
        self.skipped[self.line] = text
        self.add_record(text)

    def add_malformed_line(self, text, width):
        self.malformed[self.line] = text
        self.rows[self.line] = ("",) * width
        self.add_record(text)


@st.composite
def generate_files(draw):
    separator = draw(st.sampled_from(",;\t|"))
    file = GeneratedFile(separator, draw(st.booleans()), draw(st.sampled_from(["", "", separator])))
    names = COLUMN_NAMES[: draw(st.integers(4, 6))]
    width = len(names)
    for title in draw(
        st.lists(st.sampled_from(["Daily sales", "", f"Store{separator}S04"]), max_size=3)
    ):
        file.add_skipped_line(title)
    file.add_record(file.join_cells(names))
    for number in range(draw(st.integers(3, 14))):
        cell_strategy = st.sampled_from(PLAIN_CELLS + CELLS_WITH_SYNTAX)
        cells = [
            f"A{number}",
            draw(cell_strategy),
            draw(cell_strategy),
            f"{number}.5",
            draw(cell_strategy),
            draw(cell_strategy),
        ]
        file.add_row(cells[:width])
        plain_cells = [f"B{number}", "Tea", "hot", "1.5", "x", "y"][:width]
        match draw(st.sampled_from([None] * 8 + IRREGULAR_LINE_KINDS)) if number > 1 else None:
            case "blank":
                file.add_skipped_line(draw(st.sampled_from(["", "  "])))
            case "separators":
                file.add_skipped_line(separator * draw(st.integers(1, 8)))
            case "header":
                file.add_skipped_line(file.join_cells(name.upper() for name in names))
            case "short":
                file.add_malformed_line(
                    separator.join(plain_cells[: draw(st.integers(1, width - 1))]), width
                )
            case "long":
                file.add_malformed_line(file.join_cells([*plain_cells, "more"]), width)
            case "unclosed":
                file.add_malformed_line(
                    separator.join([plain_cells[0], '"Tea', *plain_cells[2:]]) + file.trailing,
                    width,
                )
    line_endings = draw(st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\r\n", "\n"]]))
    text = "".join(
        record + line_endings[index % len(line_endings)]
        for index, record in enumerate(file.records)
    )
    if file.records[-1] and draw(st.booleans()):
        text = text.removesuffix("\n").removesuffix("\r")
    bom, encoding = draw(st.sampled_from(ENCODINGS))
    data = bom + text.encode(encoding)
    return file, names, gzip.compress(data, mtime=0) if draw(st.booleans()) else data


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(generate_files(), st.sampled_from([1, 7, 30, 100, 1 << 20]), st.sampled_from([0, 1 << 20]))
def test_any_dialect_is_read_back(generated, chunk_bytes, in_memory_bytes):
    file, names, data = generated
    with (
        patch.multiple(decoding, CHUNK_BYTES=chunk_bytes, MIN_LAST_CHUNK_BYTES=0),
        patch.object(spool, "MAX_IN_MEMORY_BYTES", in_memory_bytes),
    ):
        table = read_table(InputFile("random", data))

    assert list(table.column_names) == names
    rows = [
        pair
        for block in table.iter_blocks()
        for pair in zip(block.get_line_numbers(), block.to_frame(names).rows(), strict=True)
    ]
    assert rows == list(file.rows.items())
    assert table.malformed_rows.select("line", "text").rows() == list(file.malformed.items())
    assert [rows[row][0] for row in table.malformed_rows["row"]] == list(file.malformed)
    assert table.skipped_lines.select("line", "text").rows() == list(file.skipped.items())
    assert table.multiline_rows.rows() == file.multiline
    assert table.line_count == file.line - 1
