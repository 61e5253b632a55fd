"""Locates text that a wrong encoding has damaged, and suggests its original spelling."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kiosko_dq.profiling.dataset import Dataset, Example, Location
from kiosko_dq.profiling.typed_column import TypedColumn
from kiosko_dq.table.text_damage import classify_text_damage

MIXED_ENCODINGS = "mixed encodings"
_DECODING_DAMAGE_KINDS = ("mojibake", "replacement character")
_ACCENTED_WORD_PATTERN = r"\p{L}*[\p{L}&&[^\x00-\x7f]]\p{L}*"
# These supply a spelling when the files hold no intact copy of a word.
_FALLBACK_WORDS = (
    "açaí béarnaise brûlée café consommé crème crêpe entrée frappé gruyère jalapeño jalapeños "
    "jamón limón piña purée résumé rosé sautéed soufflé"
)
# Text can pass through the wrong encoding more than once.
_MAX_DECODING_ROUNDS = 3
# A shorter damaged word, such as `a?`, could stand for too many words.
_MIN_DAMAGED_WORD_LENGTH = 3


@dataclass(frozen=True)
class TextDamage:
    """One kind of damage in one column. The field names are JSON keys."""

    column: str
    kind: str
    count: int
    """The number of rows, or 1 for damage in the column's name."""
    examples: tuple[Example, ...]


def find_text_damage(
    dataset: Dataset, reference_texts: Iterable[pl.Series] = ()
) -> tuple[TextDamage, ...]:
    """Find damaged cells and column names. `reference_texts` supplies further intact spellings."""
    kinds_by_column = {
        name: classify_text_damage(column.text)
        for name, column in dataset.columns.items()
        if not all(source.encoded.is_printable_ascii for source in column.sources)
    }
    findings = [
        _describe_damage(dataset, dataset.columns[name], kind, kinds == kind)
        for name, kinds in kinds_by_column.items()
        for kind in kinds.drop_nulls().unique().sort()
    ]
    findings += _find_damaged_names(dataset)
    if not findings:
        return ()
    findings += _find_mixed_encodings(dataset, kinds_by_column)

    intact_texts = [
        dataset.columns[name].text.filter(kinds.is_null())
        for name, kinds in kinds_by_column.items()
    ]
    spellings = _index_spellings([pl.Series([_FALLBACK_WORDS])])
    spellings |= _index_spellings([*intact_texts, *reference_texts])

    def add_suggestion(example: Example) -> Example:
        return replace(example, likely=suggest_spelling(example.value, spellings))

    return tuple(
        replace(finding, examples=tuple(map(add_suggestion, finding.examples)))
        for finding in findings
    )


def suggest_spelling(text: str, spellings: Mapping[str, str]) -> str | None:
    """Return `text` repaired, or None unless all of its damage can be undone.

    `spellings` maps a word that lost its accents to the intact word: `jalape?o` to `jalapeño`.
    """

    def restore_word(match: re.Match[str]) -> str:
        word = match[0]
        spelling = spellings.get(re.sub(r"[?\ufffd]+", "?", word).lower())
        if spelling is None:
            return word
        if word.isupper():
            return spelling.upper()
        return spelling.title() if word[0].isupper() else spelling

    repaired = text
    for _ in range(_MAX_DECODING_ROUNDS):
        repaired = re.sub(r"[^\x00-\x7f]{2,}", _decode_as_utf8, repaired)
    repaired = "".join(
        char
        for char in repaired
        if char in "\t\n\r" or unicodedata.category(char) not in ("Cc", "Cf")
    )
    repaired = re.sub(r"(?:[^\W\d_]|[?\ufffd])+", restore_word, repaired)
    if not repaired or repaired == text or classify_text_damage(pl.Series([repaired])).count():
        return None
    return repaired


def _decode_as_utf8(match: re.Match[str]) -> str:
    """Undo the decoding of UTF-8 bytes as Windows-1252, where that gives valid UTF-8."""
    try:
        encoded = (
            char.encode("latin-1" if char <= "\xff" else "windows-1252") for char in match[0]
        )
        return b"".join(encoded).decode()
    except UnicodeError:
        return match[0]


def _index_spellings(texts: Iterable[pl.Series]) -> dict[str, str]:
    """Index accented words by what remains once their accents are lost, where that is unique."""
    text = pl.concat([pl.Series(dtype=pl.String), *texts])
    non_ascii_text = text.filter(text.str.contains(r"[^\x00-\x7f]"))
    words = non_ascii_text.str.extract_all(_ACCENTED_WORD_PATTERN).explode().drop_nulls()
    words = words.str.to_lowercase().unique()
    pairs = pl.DataFrame({"damaged": words.str.replace_all(r"[^\x00-\x7f]+", "?"), "word": words})
    damaged = pl.col("damaged")
    is_unambiguous = damaged.is_unique() & (damaged.str.len_chars() >= _MIN_DAMAGED_WORD_LENGTH)
    return dict(pairs.filter(is_unambiguous).iter_rows())


def _describe_damage(
    dataset: Dataset, column: TypedColumn, kind: str, entry_mask: pl.Series
) -> TextDamage:
    return TextDamage(
        column=column.name,
        kind=kind,
        count=column.count_rows(entry_mask),
        examples=dataset.collect_examples(column, entry_mask),
    )


def _find_damaged_names(dataset: Dataset) -> list[TextDamage]:
    kinds = classify_text_damage(pl.Series(list(dataset.columns), dtype=pl.String))
    findings = []
    for column, kind in zip(dataset.columns.values(), kinds, strict=True):
        if kind:
            table = next(source.parser.table for source in column.sources if source.name)
            header = Location(table.name, table.read_options.header_line or 1)
            example = Example(column.name, rows=1, lines=(header,))
            findings.append(TextDamage(column.name, kind, count=1, examples=(example,)))
    return findings


def _find_mixed_encodings(
    dataset: Dataset, kinds_by_column: Mapping[str, pl.Series]
) -> list[TextDamage]:
    """Find wrongly decoded cells in files whose other accents are intact: no encoding fits both."""
    entry_files = {}
    has_intact_accents = np.zeros(len(dataset.tables), bool)
    for name, kinds in kinds_by_column.items():
        column = dataset.columns[name]
        entry_counts = [len(source.encoded.text) for source in column.sources]
        entry_files[name] = np.repeat(np.arange(len(entry_counts)), entry_counts)
        is_accented = column.text.str.contains(_ACCENTED_WORD_PATTERN).fill_null(False)
        has_intact_accents[entry_files[name][(is_accented & kinds.is_null()).to_numpy()]] = True

    findings = []
    for name, kinds in kinds_by_column.items():
        is_in_mixed_file = pl.Series(has_intact_accents[entry_files[name]])
        entry_mask = kinds.is_in(_DECODING_DAMAGE_KINDS) & is_in_mixed_file
        if entry_mask.any():
            column = dataset.columns[name]
            findings.append(_describe_damage(dataset, column, MIXED_ENCODINGS, entry_mask))
    return findings
