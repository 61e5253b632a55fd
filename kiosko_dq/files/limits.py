"""The resource limits on input files. Each is far above the size of a real day's sales."""

from kiosko_dq.errors import ReadError

MB = 1 << 20
MAX_FILE_BYTES = 16_384 * MB
MAX_WORKBOOK_BYTES = 2_048 * MB
MAX_SHEET_CELLS = 50_000_000
MAX_LINES = 1_000_000_000
MAX_IRREGULAR_LINES = 5_000_000
"""The limit on skipped and malformed lines, which are held in memory with their text."""
MAX_MALFORMED_LINES = 1_000_000
"""Each of these is parsed in Python, which takes about 5 microseconds and 500 bytes."""
MAX_PADDED_CELLS = 250_000_000
"""The limit for one chunk of text. Even an empty line occupies a cell in every column."""
MAX_LINE_BYTES = 16 * MB
MAX_COLUMNS = 2_000
MAX_CELL_BYTES = 100_000

# Sales data compresses about fivefold, so a file that expands this much is not sales data.
_MAX_COMPRESSION_RATIO = 100
# A sparse table may have this many cells for each filled one, and this many in any case.
_MAX_CELLS_PER_FILLED_CELL = 20
_ALWAYS_ALLOWED_CELLS = 4_000_000


def compute_max_unpacked_bytes(packed_bytes: int, always_allowed_bytes: int = 512 * MB) -> int:
    """Return the size to which a compressed file of `packed_bytes` may expand."""
    return min(MAX_FILE_BYTES, max(always_allowed_bytes, _MAX_COMPRESSION_RATIO * packed_bytes))


def compute_max_cells(filled_cell_count: int) -> int:
    """Return how many cells a table with `filled_cell_count` values may have.

    An empty cell takes no space in a workbook or in JSON, but it does in memory.
    """
    return max(_ALWAYS_ALLOWED_CELLS, _MAX_CELLS_PER_FILLED_CELL * filled_cell_count)


def enforce_limit(description: str, value: int, limit: int) -> None:
    """Raise a `ReadError` that starts with `description` if `value` exceeds `limit`."""
    if value > limit:
        raise ReadError(f"{description} is over the limit of {limit:,}.")


def enforce_unpacked_size(byte_count: int, max_bytes: int) -> None:
    enforce_limit("The unpacked size in bytes", byte_count, max_bytes)


def enforce_column_count(column_count: int) -> None:
    enforce_limit("The number of columns", column_count, MAX_COLUMNS)


def enforce_line_length(byte_count: int) -> None:
    enforce_limit("The length of a line in bytes", byte_count, MAX_LINE_BYTES)


def enforce_irregular_line_count(line_count: int) -> None:
    enforce_limit("The number of skipped and broken lines", line_count, MAX_IRREGULAR_LINES)


def enforce_malformed_line_count(line_count: int) -> None:
    if line_count > MAX_MALFORMED_LINES:
        raise ReadError(
            f"The number of broken lines is over the limit of {MAX_MALFORMED_LINES:,}. They do not "
            "split into the header's columns: check --separator and --header-line."
        )
