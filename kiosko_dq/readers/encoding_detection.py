"""Detects a text's encoding with chardet."""

lazy import chardet

from kiosko_dq.errors import ReadError
from kiosko_dq.table.reading import ENCODINGS, RARE_ENCODINGS, normalize_encoding_name

# chardet is trained on prose. Without this prior, it reads a short menu's `Jalapeño` as Polish.
_WESTERN_ENCODING = "windows-1252"
_WESTERN_WEIGHT = 3
_WESTERN_BONUS = 0.02
_RARE_ENCODING_WEIGHT = 0.7

# The second byte of a Chinese or Japanese character may be any byte from `@` up.
_NON_LETTERS_TO_SPACES = bytes(code if code >= ord("@") else ord(" ") for code in range(256))
# The European Windows code pages have their capitals at the same bytes, 0x20 or 0x10 below the
# lower-case letters.
_CAPITALS_0X20 = bytes([*range(0x41, 0x5B), *range(0xC0, 0xE0)])
_CAPITALS_0X10 = b"\x8a\x8c\x8d\x8e\x8f\xa1\xa3\xa5\xaf"
_CAPITALS = _CAPITALS_0X20 + _CAPITALS_0X10
_TO_LOWER_CASE = bytes.maketrans(
    _CAPITALS,
    bytes([code + 0x20 for code in _CAPITALS_0X20] + [code + 0x10 for code in _CAPITALS_0X10]),
)


def detect_encoding(data: bytes) -> str:
    """Return the most probable of `ENCODINGS` for `data`, or raise `ReadError` if it is binary."""
    if b"\0" not in data:
        # Only the non-ASCII words are evidence, and a table's numbers would outweigh them.
        distinct_words = dict.fromkeys(data.translate(_NON_LETTERS_TO_SPACES).split())
        words = [word for word in distinct_words if not word.isascii()]
        non_utf8_words = [word for word in words if word.decode(errors="ignore").encode() != word]
        # In a file that is mostly UTF-8, the other words are reported as damaged text.
        if len(non_utf8_words) * 2 < len(words) or not non_utf8_words:
            return "utf-8"
        data = b" ".join(_normalize_case(non_utf8_words)) + b" "
    candidates = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data),
        compat_names=False,
        include_encodings=[*ENCODINGS, "ascii", "utf-8-sig"],
    )
    confidences = {
        normalize_encoding_name(candidate["encoding"]): candidate["confidence"]
        for candidate in candidates
        if candidate["encoding"]
    }
    if not confidences:
        raise ReadError("The file is binary, not a table. Save it as CSV, Excel or Parquet.")
    encoding = max(confidences, key=lambda name: _apply_prior(name, confidences[name]))
    return "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding


def _apply_prior(encoding: str, confidence: float) -> float:
    if encoding == _WESTERN_ENCODING:
        return confidence * _WESTERN_WEIGHT + _WESTERN_BONUS
    if encoding in RARE_ENCODINGS:
        return confidence * _RARE_ENCODING_WEIGHT
    return confidence


def _normalize_case(words: list[bytes]) -> list[bytes]:
    """Convert `words` to lower case, as in prose, if most are in capitals, as many tills write."""
    upper_case_words = {word for word in words if len(word) > 2 and not word.strip(_CAPITALS)}
    if 2 * len(upper_case_words) < len(words):
        return words
    return [word.translate(_TO_LOWER_CASE) if word in upper_case_words else word for word in words]
