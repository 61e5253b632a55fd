"""Helpers that read bytes as a table and summarize the result."""

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.readers.reader import read_table
from kiosko_dq.table.reading import Reading


def read_data(data, **read_options):
    data = data.encode() if isinstance(data, str) else data
    return read_table(InputFile("any name", data), Reading(**read_options))


def get_rows(table):
    return [
        row for block in table.iter_blocks() for row in block.to_frame(table.column_names).rows()
    ]


def get_skip_reasons(table):
    return dict(table.skipped_lines.select("line", "reason").rows())


def get_malformed_reasons(table):
    return dict(table.malformed_rows.select("line", "reason").rows())
