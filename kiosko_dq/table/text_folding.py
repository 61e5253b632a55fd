"""Converts words to the form in which they are looked up in a vocabulary."""

import unicodedata

_ASCII_LETTERS = str.maketrans("łøđıæ", "lodia")


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents."""
    decomposed = unicodedata.normalize("NFKD", text).casefold().translate(_ASCII_LETTERS)
    unaccented = "".join(char for char in decomposed if unicodedata.category(char)[0] != "M")
    return unicodedata.normalize("NFC", unaccented)
