"""Detects text that a wrong encoding has corrupted. Such text is reported and never repaired."""

import polars as pl

from kiosko_dq.table.table import Table

# The bytes 0x80 to 0xBF, which continue a UTF-8 character, as Windows-1252 or Latin-1 shows them.
_CONTINUATION_BYTE = r"[\x{80}-\x{bf}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
# These alphabets separate their words, so none of their letters belongs inside a Latin word.
_NON_LATIN_LETTER = r"[\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}]"

_DAMAGE_PATTERNS = {
    "replacement character": r"\x{fffd}",
    "mojibake": (
        rf"[ÂÃ]{_CONTINUATION_BYTE}|[ÄÅÐÑ][\x{{80}}-\x{{9f}}¡-¿‚ƒ„†‡ˆ‰™›œž]"
        rf"|[âï]{_CONTINUATION_BYTE}{{2}}|ðŸ"
    ),
    # A real question mark ends a sentence, so it never precedes a lower-case letter or stands
    # between capitals. At the end of a word it is damage only if the remainder is not a word.
    "lost letter": (
        r"\p{L}\?+\p{Ll}|\p{Lu}\?+\p{Lu}(?:\p{Lu}|\b)|(?:^|\s)\?\p{Ll}{2}"
        r"|(?i:\b(?:caf|nescaf|frapp|souffl|consomm)\?)"
    ),
    # Text in a Macintosh or MS-DOS encoding, read as a Windows one, has these inside its words.
    "wrong encoding": "|".join(
        [
            r"\p{Ll}[ŠŒŽŸŚŤŹ]|\p{L}[ŠŒŽŸŚŤŹ]\p{Ll}",  # CafŽ
            r"\p{L}[‚ƒ„†‡ˆ‰‹›˜“”¢¤¨]\p{Ll}|\p{Ll}[‚ƒˆ‰‹˜¢¤¨]",  # Br”tchen
            r"\p{Ll}{2}[–—]\p{Ll}\b",  # Jalape–o
            rf"[A-Za-z]{_NON_LATIN_LETTER}+[a-z]|[a-z]{{2}}{_NON_LATIN_LETTER}\b",  # MЃsli
        ]
    ),
    "control character": r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]",
    # Zero-width joiners are valid beside emoji and in the scripts that need them.
    "invisible character": (
        r"[\x{ad}\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}\x{2066}-\x{2069}\x{feff}]"
        r"|(?:^|[\p{Latin}0-9])[\x{200c}\x{200d}]"
    ),
}
# Valid text that resembles a kind of damage, and is removed before that kind is searched for.
_FALSE_POSITIVE_PATTERNS = {
    # The query string of a URL.
    "lost letter": r"(?i)[a-z][a-z0-9+.-]*://\S+|www\.\S+|\S*\?\S*=\S*|\S+\.[a-z]{2,4}/\S*",
    # An upper-case word that ends in such a letter, before a quote or a trade mark.
    "mojibake": r"\p{Lu}{2}[ÂÃÄÅ][»”’®™…](?:\P{L}|$)",
}
# Every damage pattern needs a character other than printable ASCII, or a question mark.
_CANDIDATE_PATTERN = r"[^\t\n\r ->@-~]"
_NON_ASCII_WORD_PATTERN = r"[\p{L}\p{M}]{0,20}[^\x00-\x7f\s][^\x00-\x40\s]{0,20}"


def classify_text_damage(text: pl.Series) -> pl.Series:
    """Return the kind of damage in each value of `text`, or null if the value is intact."""
    damage_kinds = pl.repeat(None, len(text), dtype=pl.String, eager=True)
    candidate_indices = text.str.contains(_CANDIDATE_PATTERN).arg_true()
    if candidate_indices.is_empty():
        return damage_kinds
    candidates = pl.lit(text.gather(candidate_indices))
    first_kind = pl.coalesce(
        pl.when(_has_damage(candidates, kind)).then(pl.lit(kind)) for kind in _DAMAGE_PATTERNS
    )
    return damage_kinds.scatter(candidate_indices, pl.select(first_kind).to_series())


def _has_damage(text: pl.Expr, kind: str) -> pl.Expr:
    if kind in _FALSE_POSITIVE_PATTERNS:
        text = text.str.replace_all(_FALSE_POSITIVE_PATTERNS[kind], "")
    return text.str.contains(_DAMAGE_PATTERNS[kind])


def sample_non_ascii_words(table: Table, max_count: int = 5) -> list[str]:
    """Return the first non-ASCII words of `table`, from which a user can verify its encoding.

    The list is empty if the choice of encoding makes no difference.
    """
    if table.is_ascii or table.read_options.encoding is None:
        return []
    header = pl.Series(table.header, dtype=pl.String)
    words = dict.fromkeys(_extract_non_ascii_words(header, max_count))
    for block in table.iter_blocks():
        for column_name in table.column_names:
            if len(words) >= max_count:
                return list(words)[:max_count]
            column = block.get_column(column_name)
            if not column.is_printable_ascii:
                words |= dict.fromkeys(_extract_non_ascii_words(column.values, max_count))
    return list(words)[:max_count]


def _extract_non_ascii_words(text: pl.Series, max_count: int) -> list[str]:
    words = text.str.extract_all(_NON_ASCII_WORD_PATTERN).explode().drop_nulls()
    return words.unique(maintain_order=True).head(max_count).to_list()
