"""Enforces the sheet size limits on `.xls` and `.xlsb` workbooks before they are loaded.

calamine allocates every cell up to the farthest value, so one stray value can exhaust memory. A
sheet's declared dimensions also count cells that have only a format, so large dimensions merely
trigger a scan of the values.
"""

import re
import struct
from zipfile import ZipFile

from kiosko_dq.files import limits
from kiosko_dq.readers.grid import enforce_sheet_size

# The Dimensions record, with groups for its row count and column count.
_XLS_DIMENSIONS_PATTERN = rb"(?s)\x00\x02\x0e\x00....(...\x00)..(..)\x00\x00"
# The Number, RK and LabelSst records, with a group for their row and column.
_XLS_VALUE_PATTERN = rb"(?s)(?:\x03\x02\x0e|\x7e\x02\x0a|\xfd\x00\x0a)\x00(...\x00)"
_XLS_MIN_CELL_BYTES = 6

# The BrtWsDim record, with a group for its first and last row and column.
_XLSB_DIMENSIONS_PATTERN = rb"(?s)\x94\x01\x10(.{16})"
_XLSB_DIMENSIONS_SEARCH_BYTES = 4_096
_XLSB_LARGE_CELL_BYTES = 100
_XLSB_ROW_RECORD_TYPE = 0
_XLSB_VALUE_RECORD_TYPES = range(2, 12)
_XLSB_MAX_VARINT_BYTES = 4


def enforce_xls_size(data: bytes) -> None:
    """Enforce the limits on the records that byte patterns find anywhere in the container.

    A record that the patterns miss is caught by the same limits after loading.
    """
    max_filled_cells = len(data) // _XLS_MIN_CELL_BYTES
    parts = re.split(_XLS_DIMENSIONS_PATTERN, data)
    for height, width, sheet_data in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        declared_cells = int.from_bytes(height, "little") * int.from_bytes(width, "little")
        if declared_cells > limits.compute_max_cells(max_filled_cells):
            addresses = re.findall(_XLS_VALUE_PATTERN, sheet_data)
            coordinates = (struct.unpack("<2H", address) for address in addresses)
            last_row, last_column = map(max, zip((0, 0), *coordinates, strict=True))
            enforce_sheet_size(last_row + 1, last_column + 1, max_filled_cells)


def enforce_xlsb_size(archive: ZipFile) -> None:
    """Enforce the limits on each binary sheet in `archive`."""
    for entry in archive.infolist():
        if re.fullmatch(r"(?i)xl/worksheets/[^/]+\.bin", entry.filename):
            with archive.open(entry) as sheet:
                leading_bytes = sheet.read(_XLSB_DIMENSIONS_SEARCH_BYTES)
                if not _has_plausible_dimensions(leading_bytes, entry.file_size):
                    _scan_xlsb_sheet(leading_bytes + sheet.read())


def _has_plausible_dimensions(leading_bytes: bytes, sheet_bytes: int) -> bool:
    dimensions = re.search(_XLSB_DIMENSIONS_PATTERN, leading_bytes)
    if not dimensions:
        return False
    _, last_row, _, last_column = struct.unpack("<4I", dimensions[1])
    max_cells = limits.compute_max_cells(sheet_bytes // _XLSB_LARGE_CELL_BYTES)
    return bool((last_row + 1) * (last_column + 1) <= max_cells)


def _scan_xlsb_sheet(data: bytes) -> None:
    offset = 0
    row_index = 0
    row_count = 0
    column_count = 0
    filled_cell_count = 0
    while offset < len(data):
        record_type, offset = _read_varint(data, offset)
        record_bytes, offset = _read_varint(data, offset)
        if record_type == _XLSB_ROW_RECORD_TYPE:
            (row_index,) = struct.unpack_from("<I", data, offset)
        elif record_type in _XLSB_VALUE_RECORD_TYPES:
            (column_index,) = struct.unpack_from("<I", data, offset)
            row_count = max(row_count, row_index + 1)
            column_count = max(column_count, column_index + 1)
            filled_cell_count += 1
        offset += record_bytes
    enforce_sheet_size(row_count, column_count, filled_cell_count)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the integer at `offset`, stored in seven bits a byte, and the offset after it."""
    value = 0
    for byte_index in range(_XLSB_MAX_VARINT_BYTES):
        byte = data[offset + byte_index]
        value |= (byte & 0x7F) << 7 * byte_index
        if byte < 0x80:
            break
    return value, offset + byte_index + 1
