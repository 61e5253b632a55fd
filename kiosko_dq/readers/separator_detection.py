"""Detects the separator of delimited text from its first lines."""

import re
from itertools import accumulate

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.readers.header_detection import (
    HEADER_SEARCH_LINES,
    SEPARATOR_DECLARATION,
    classify_cell,
    detect_header,
)
from kiosko_dq.readers.quoting import RecordParser
from kiosko_dq.table.reading import SEPARATORS, Separator

_LINE_PATTERN = rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+"
_MAX_LEADING_BYTES = 2 * limits.MB
_MAX_BLANK_LINES = 10_000
# A header whose names contain no other separator is strong evidence of the right one.
_CLEAN_HEADER_WEIGHT = 4
# Commas also occur in numbers and in prose, so the comma needs a clear lead.
_SEPARATOR_WEIGHTS: dict[Separator, int] = {"comma": 2, "semicolon": 3, "tab": 3, "pipe": 3}


class LeadingLines:
    """The first lines of a text file: enough of them to find its separator and its header."""

    def __init__(self, data: bytes, header_line: int | None) -> None:
        """`data` is whole lines. `header_line` is the line that the user specified, if any."""
        lines = []
        blank_count = 0
        for match in re.finditer(_LINE_PATTERN, data):
            lines.append(match[0])
            if not match[0].strip(b" \t\r\n,;|"):
                blank_count += 1
            if len(lines) == blank_count > _MAX_BLANK_LINES:
                raise ReadError(
                    f"The file has no header: its first {_MAX_BLANK_LINES:,} lines are blank."
                )
            has_enough_lines = len(lines) - blank_count >= HEADER_SEARCH_LINES + (header_line or 0)
            is_over_limit = blank_count > _MAX_BLANK_LINES or match.end() > _MAX_LEADING_BYTES
            if has_enough_lines or is_over_limit:
                break
        self.lines = [line.rstrip(b"\r\n").decode() for line in lines] or [""]
        self._data = data
        self._header_line = header_line
        self._line_offsets = list(accumulate(map(len, lines), initial=0))

    def get_byte_offset(self, line_number: int) -> int:
        """Return the offset at which a line starts, or the end of the last line if it is later."""
        return self._line_offsets[min(line_number, len(self._line_offsets)) - 1]

    def split_rows(self, separator: Separator) -> tuple[list[list[str]], dict[int, int]]:
        """Return the cells of each line, and the line count of each multiline record by its index.

        A multiline record has its cells on its first line, and its other lines have none.
        """
        parser = RecordParser(SEPARATORS[separator])
        rows: list[list[str]] = []
        line_counts = {}
        while (line_index := len(rows)) < len(self.lines):
            text = self.lines[line_index]
            cells = parser.split_cells(text)
            if cells is None:
                record = parser.parse_record(self._data, self._line_offsets[line_index], line_index)
                if record:
                    cells = record.cells
                    line_counts[line_index] = record.line_count
            # One cell past the limit is enough to reject the file.
            rows.append((cells or text.split(parser.separator))[: limits.MAX_COLUMNS + 1])
            if line_index in line_counts:
                rows.extend([] for _ in range(line_counts[line_index] - 1))
        return rows, line_counts

    def detect_separator(self) -> Separator:
        """Return the separator that the first line declares, or the one that scores highest."""
        declaration = SEPARATOR_DECLARATION.match(self.lines[0])
        for name, character in SEPARATORS.items():
            if declaration and declaration[1] == character:
                return name
        text = "".join(self.lines)
        candidates = [name for name, character in SEPARATORS.items() if character in text]
        if candidates == ["comma"] and self._is_single_numeric_column():
            # The commas are inside the numbers, so any other separator reads them correctly.
            return "semicolon"
        if len(candidates) > 1:
            return max(candidates, key=self._score_separator)
        return candidates[0] if candidates else "comma"

    def _is_single_numeric_column(self) -> bool:
        lines = (line.strip('"') for line in self.lines if line.strip())
        first_line = next(lines, "")
        return "," not in first_line and all(classify_cell(line) == "number" for line in lines)

    def _score_separator(self, separator: Separator) -> float:
        """Score the table that `separator` gives, by its consistent rows and its column count."""
        rows, _ = self.split_rows(separator)
        try:
            header = detect_header(rows, self._header_line)
        except ReadError:
            return 0
        consistent_row_count = sum(len(row) == header.field_count for row in rows[header.line :])
        weight = _SEPARATOR_WEIGHTS[separator]
        if header.line and not re.search(r"[;|]|,\S", " ".join(header.names)):
            weight *= _CLEAN_HEADER_WEIGHT
        return float(weight * (consistent_row_count + 1) * (len(header.names) - 1) ** 0.5)
