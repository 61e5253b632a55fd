"""Transcodes a stream of bytes to UTF-8, and cuts it into chunks of whole lines."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import IO

from kiosko_dq.errors import ReadError
from kiosko_dq.files import limits
from kiosko_dq.readers.encoding_detection import detect_encoding

CHUNK_BYTES = 16 * limits.MB
MIN_LAST_CHUNK_BYTES = 4_096
"""This keeps a table's footer lines in one chunk with the end of the file."""

# A read of this size stays in the CPU cache while it is checked and decoded.
_READ_BYTES = limits.MB // 2
# Large chunks have less overhead, but a file of medium size should also occupy every thread.
_HALF_SIZE_CHUNK_COUNT = 4
# All of ASCII, and the escape sequence by which a 7-bit Japanese encoding changes character set.
_ASCII_PROBE = bytes(range(128)) + b"\x1b(B"


class TextDecoder:
    """Iterates over the content of a stream as UTF-8 bytes.

    If `encoding` is None, it is detected from the first data that is not ASCII. `encoding` and
    `is_ascii` are final only after the iteration.
    """

    def __init__(self, stream: IO[bytes], encoding: str | None, max_bytes: int) -> None:
        self.encoding = encoding
        self.is_ascii = True
        self._stream = stream
        self._max_bytes = max_bytes

    def __iter__(self) -> Iterator[bytes]:
        decoder = None
        is_ascii_compatible = self._is_ascii_compatible()
        while data := self._stream.read(min(_READ_BYTES, CHUNK_BYTES)):
            limits.enforce_unpacked_size(self._stream.tell(), self._max_bytes)
            if decoder is None:
                if is_ascii_compatible and data.isascii():
                    yield data
                    continue
                # The first non-ASCII byte may be the last one read, and detection needs more.
                data += self._stream.read(_READ_BYTES)
                self.encoding = self.encoding or detect_encoding(data)
                self.is_ascii = False
                decoder = codecs.getincrementaldecoder(self.encoding)(errors="replace")
            try:
                yield decoder.decode(data).encode()
            except UnicodeError as error:
                raise ReadError(f"The file is not {self.encoding} text.") from error
        if decoder:
            yield decoder.decode(b"", final=True).encode()

    def _is_ascii_compatible(self) -> bool:
        """Return whether bytes below 128 can be passed through without decoding."""
        # UTF-16 without a byte order mark consists of ASCII bytes and zeros.
        has_zero_bytes = b"\0" in self._stream.read(8)
        self._stream.seek(0)
        decoded_probe = _ASCII_PROBE.decode(self.encoding or "ascii", "replace")
        return not has_zero_bytes and decoded_probe == _ASCII_PROBE.decode()


def iter_line_chunks(text: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield `text` in chunks that end at a line boundary, and whether each is the last."""
    target_sizes = chain([CHUNK_BYTES // 2] * _HALF_SIZE_CHUNK_COUNT, repeat(CHUNK_BYTES))
    target_bytes = next(target_sizes)
    buffers: list[bytes] = []
    buffered_bytes = 0
    open_line_bytes = 0
    for data in filter(None, text):
        if buffered_bytes > target_bytes:
            last_buffer = buffers[-1]
            boundary = find_last_line_end(last_buffer, len(last_buffer) - MIN_LAST_CHUNK_BYTES)
            if boundary:
                yield _join_without_boms([*buffers[:-1], last_buffer[:boundary]]), False
                buffers = [last_buffer[boundary:]]
                buffered_bytes = len(buffers[0])
                target_bytes = next(target_sizes)
        open_line_bytes = _measure_open_line(data, open_line_bytes)
        buffers.append(data)
        buffered_bytes += len(data)
    yield _join_without_boms(buffers), True


def _measure_open_line(data: bytes, previous_bytes: int) -> int:
    """Return the length of the unterminated line after `data`, and enforce the line limit.

    `previous_bytes` is the length of the unterminated line before `data`.
    """
    total_bytes = previous_bytes + len(data)
    if total_bytes > limits.MAX_LINE_BYTES:
        line_ends = [offset for offset in (data.find(b"\n"), data.find(b"\r")) if offset >= 0]
        limits.enforce_line_length(previous_bytes + min(line_ends, default=len(data)))
    last_line_end = find_last_line_end(data, len(data))
    return len(data) - last_line_end if last_line_end else total_bytes


def find_last_line_end(data: bytes, stop: int) -> int:
    """Return the offset after the last line ending before `stop`, or 0 if there is none."""
    stop = max(min(stop, len(data)), 1)
    line_feed = data.rfind(b"\n", 0, stop)
    # A CR in the last position may be the first half of a CRLF.
    carriage_return = data.rfind(b"\r", line_feed + 1, stop - 1)
    return max(line_feed, carriage_return) + 1


def _join_without_boms(buffers: list[bytes]) -> bytes:
    """Join `buffers`, without the byte order marks of the file and of files appended to it."""
    data = b"".join(buffers).removeprefix(codecs.BOM_UTF8)
    # Searching for a single byte is much faster than searching for the whole mark.
    return data.replace(b"\n" + codecs.BOM_UTF8, b"\n") if b"\xef" in data else data
