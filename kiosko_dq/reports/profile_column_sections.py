"""The sections of a profile that have a row for each column."""

from itertools import islice

from kiosko_dq.profiling.column_summary import ColumnSummary
from kiosko_dq.profiling.formatting import truncate_text
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.profiling.text_damage import MIXED_ENCODINGS
from kiosko_dq.reports.profile_layout import Section, build_tables, format_example, format_names
from kiosko_dq.table.formatting import format_count

_CONVENTION_LABELS = {"point": "decimal point", "comma": "decimal comma"}
# Any other kind of damage is shown under its name in the JSON.
_DAMAGE_LABELS = {"mojibake": "garbled letters"}
_DAMAGE_EXPLANATIONS = {
    "lost letter": "A lost letter became a ? when the text was saved in an encoding that lacks it.",
    "mojibake": "Garbled letters, as in CafÃ©, are UTF-8 text that was read as Windows-1252.",
    "replacement character": "A replacement character stands for bytes that could not be decoded.",
    MIXED_ENCODINGS: (
        "Mixed encodings: other accents in the same file are intact, so no one encoding fits it."
    ),
}
# A column with this few distinct values lists them all. Any other lists its most frequent ones.
_MAX_VALUES_LISTED_IN_FULL = 8
_FREQUENT_VALUE_COUNT = 3
_MAX_VALUE_LENGTH = 40


def build_overview_section(profile: Profile) -> Section:
    header = ["Column", "Type", "Missing", "Distinct", "Wrong type", "Min", "Max", "Commonest"]
    rows = [
        (
            column.name,
            column.type,
            column.missing,
            column.distinct,
            column.misfits,
            column.min,
            column.max,
            _format_frequent_values(column),
        )
        for column in profile.columns
    ]
    return Section("Columns", [], build_tables(header, rows))


def build_types_section(profile: Profile) -> Section:
    type_rows = [
        (column.name, column.type, column.example, _format_conventions(column), column.misfits)
        for column in profile.columns
    ]
    example_rows = [
        (column.name, *format_example(profile, example))
        for column in profile.columns
        for example in column.misfit_examples
    ]
    counts = [f"{column.name} ({column.misfits:,})" for column in profile.columns if column.misfits]
    if counts:
        summary = f"Cells of the wrong type: {format_names(counts)}."
    elif profile.questions:
        summary = "Every other value fits its column's type."
    else:
        summary = "Every value fits its column's type."
    return Section(
        "Types",
        [*map(str, profile.questions), summary],
        build_tables(["Column", "Should be", "Arrived as", "Convention", "Wrong type"], type_rows)
        + build_tables(["Column", "Value of the wrong type", "Rows", "Lines"], example_rows),
    )


def build_missing_values_section(profile: Profile) -> Section:
    rows = [
        (
            column.name,
            column.empty,
            column.blank,
            _format_value_counts(column.null_words),
            column.padded or None,
        )
        for column in profile.columns
        if column.missing or column.null_words or column.padded
    ]
    empty_count = sum(column.empty for column in profile.columns)
    blank_count = sum(column.blank for column in profile.columns)
    null_word_count = sum(sum(column.null_words.values()) for column in profile.columns)
    sentences = [
        f"{format_count(empty_count, 'empty cell')}, {blank_count:,} with only spaces, "
        f"and {null_word_count:,} with a word such as NULL."
    ]
    if null_word_count:
        sentences.append("Such a word is a value until a contract lists it as a missing marker.")
    header = ["Column", "Empty", "Only spaces", "Words", "Values with spaces around"]
    return Section("Missing values", sentences, build_tables(header, rows))


def build_ranges_section(profile: Profile) -> Section:
    rows = [
        (column.name, column.distinct, column.min, column.max, _format_frequent_values(column))
        for column in profile.columns
    ]
    tables = build_tables(["Column", "Distinct", "Min", "Max", "Commonest"], rows)
    return Section(
        "Ranges and domains",
        ["Distinct counts are exact, and leave out missing cells."],
        [*tables, *build_statistics_section(profile).tables],
    )


def build_statistics_section(profile: Profile) -> Section:
    rows = [
        (
            column.name,
            column.median,
            round(column.mean, 4),
            column.sum,
            column.negative,
            column.zero,
        )
        for column in profile.columns
        if column.mean is not None
    ]
    header = ["Column", "Median", "Mean", "Sum", "Negative", "Zero"]
    return Section("Statistics", [], build_tables(header, rows))


def build_text_damage_section(profile: Profile) -> Section:
    issues = profile.encoding_issues
    if not issues:
        return Section("Damaged text", ["No text shows signs of damage."])
    counts = (
        f"{issue.column}: {format_count(issue.count, 'cell')} ({_get_damage_label(issue.kind)})"
        for issue in issues
    )
    kinds = dict.fromkeys(issue.kind for issue in issues)
    explanations = [_DAMAGE_EXPLANATIONS[kind] for kind in kinds if kind in _DAMAGE_EXPLANATIONS]
    rows = [
        (issue.column, _get_damage_label(issue.kind), *format_example(profile, example))
        for issue in issues
        if issue.kind != MIXED_ENCODINGS
        for example in issue.examples
    ]
    return Section(
        "Damaged text",
        [f"{format_names(counts)}.", *explanations, "Nothing was repaired."],
        build_tables(["Column", "Kind", "Value", "Rows", "Lines", "Likely spelling"], rows),
    )


def _get_damage_label(kind: str) -> str:
    return _DAMAGE_LABELS.get(kind, kind)


def _format_conventions(column: ColumnSummary) -> str:
    if column.question:
        return "ambiguous"
    return ", ".join(_CONVENTION_LABELS.get(name, name) for name in column.conventions)


def _format_frequent_values(column: ColumnSummary) -> str:
    if column.distinct <= _MAX_VALUES_LISTED_IN_FULL:
        return _format_value_counts(column.commonest)
    if max(column.commonest.values()) == 1:
        return "all different"
    return _format_value_counts(dict(islice(column.commonest.items(), _FREQUENT_VALUE_COUNT)))


def _format_value_counts(row_counts: dict[str, int]) -> str:
    return ", ".join(
        f"{truncate_text(value, _MAX_VALUE_LENGTH)} ({row_count:,})"
        for value, row_count in row_counts.items()
    )
