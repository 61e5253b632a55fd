"""Formats values from users' files as plain text that is safe to display."""

import re
import unicodedata

_MAX_CELL_LENGTH = 200
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zl", "Zp")


def escape_invisible(text: str) -> str:
    """Replace control and invisible characters by their code points, so that they cannot act."""

    def escape_character(match: re.Match[str]) -> str:
        character = match[0]
        if unicodedata.category(character) in _INVISIBLE_CATEGORIES:
            return f"⟨U+{ord(character):04X}⟩"
        return character

    return re.sub(r"[^ -~]", escape_character, text)


def format_cell(value: object) -> str:
    """Format a number with thousands separators, and truncate and escape anything else."""
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.14g}"
    return escape_invisible(truncate_text(str(value), _MAX_CELL_LENGTH))


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[:max_length] + "…"
