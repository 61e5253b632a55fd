"""A profile as sentences and tables, shared by the page, the terminal and the Markdown report."""

from collections.abc import Sequence

from kiosko_dq.profiling.formatting import format_cell
from kiosko_dq.profiling.key_check import KeyCheck
from kiosko_dq.profiling.orphans import OrphanSummary
from kiosko_dq.profiling.profile import MAX_LISTED_LINES, Profile, list_repeated_names
from kiosko_dq.profiling.time_summary import (
    NO_OFFSET,
    NormalRange,
    TimeSummary,
    compute_normal_range,
)
from kiosko_dq.reports import profile_column_sections
from kiosko_dq.reports.profile_layout import (
    Section,
    build_tables,
    format_example,
    format_locations,
    format_names,
)
from kiosko_dq.table.formatting import format_count

_MAX_LISTED_KEYS = 10
_MAX_LISTED_DAYS = 31
_MAX_LISTED_MULTILINE_ROWS = 5


def build_all_sections(profile: Profile) -> list[Section]:
    sections = [build_read_options_section(profile), build_keys_section(profile)]
    if profile.key_test:
        sections.append(build_key_check_section(profile, profile.key_test))
    return [
        *sections,
        build_duplicates_section(profile),
        profile_column_sections.build_types_section(profile),
        profile_column_sections.build_missing_values_section(profile),
        profile_column_sections.build_ranges_section(profile),
        build_volume_section(profile),
        build_orphans_section(profile, profile.orphans),
        build_time_section(profile),
        profile_column_sections.build_text_damage_section(profile),
    ]


def format_headline(profile: Profile) -> str:
    """Return the size of the files, and the count of each kind of finding."""
    size = f"{format_count(profile.rows, 'row')} and {format_count(len(profile.columns), 'column')}"
    if len(profile.tables) > 1:
        size += f" in {len(profile.tables):,} files"
    if not profile.rows:
        return f"{size}."
    unparseable_count = sum(column.misfits for column in profile.columns)
    counts = [
        (profile.malformed_count, "malformed line", "malformed lines"),
        (profile.duplicate_rows, "duplicate row", "duplicate rows"),
        (profile.repeated_id_count, "repeated id", "repeated ids"),
        (profile.duplicates.batch_count, "duplicated batch", "duplicated batches"),
        (profile.missing_cell_count, "missing cell", "missing cells"),
        (unparseable_count, "cell of the wrong type", "cells of the wrong type"),
        (profile.orphan_row_count, "orphan row", "orphan rows"),
        (profile.damaged_cell_count, "cell of damaged text", "cells of damaged text"),
        (len(profile.questions), "ambiguous column", "ambiguous columns"),
    ]
    findings = [format_count(count, noun, plural) for count, noun, plural in counts if count]
    if not findings:
        return f"{size}. Nothing is missing, repeated or damaged."
    return f"{size}. Found: {', '.join(findings)}."


def build_read_options_section(profile: Profile) -> Section:
    sentences = [
        f"{format_count(profile.malformed_count, 'line')} malformed, "
        f"{profile.skipped_count:,} skipped."
    ]
    if profile.malformed_count:
        sentences.append("A malformed line counts as a row, and in no other figure.")
    file_rows = []
    line_rows = []
    for table in profile.tables:
        options = table.read_options
        layout = (options.encoding, options.separator, options.sheet, options.header_line)
        file_rows.append((table.name, table.row_count, *layout))
        file_name = table.name if len(profile.tables) > 1 else None
        for status, lines in (
            ("malformed", table.malformed_rows),
            ("skipped", table.skipped_lines),
        ):
            listed_lines = lines.select("line", "reason", "text").head(MAX_LISTED_LINES)
            line_rows += [
                (file_name, line, status, reason, text)
                for line, reason, text in listed_lines.rows()
            ]
        if repeated_names := list_repeated_names(table):
            sentences.append(
                f"{table.name} has more than one column named {format_names(repeated_names)}."
            )
        if table.multiline_rows.height:
            first_lines = table.multiline_rows["line"].head(_MAX_LISTED_MULTILINE_ROWS)
            sentences.append(
                f"{table.name} has {format_count(table.multiline_rows.height, 'row')} with a line "
                f"break in quotes, starting on line {format_names(map(str, first_lines))}."
            )
    return Section(
        "How it was read",
        sentences,
        build_tables(["File", "Rows", "Encoding", "Separator", "Sheet", "Header line"], file_rows)
        + build_tables(["File", "Line", "What", "Why", "Text"], line_rows),
    )


def build_keys_section(profile: Profile) -> Section:
    keys = profile.keys
    summary = "No combination of up to three columns tells every row apart."
    if keys.minimal_keys:
        key_count = format_count(len(keys.minimal_keys), "key")
        summary = f"Found {key_count} of up to three columns. A key tells every row apart."
    if len(keys.minimal_keys) > _MAX_LISTED_KEYS:
        summary += f" These are the likeliest {_MAX_LISTED_KEYS}."
    key_rows = [
        (" + ".join(names), "an identifier" if names in keys.likely_keys else "a coincidence")
        for names in keys.minimal_keys[:_MAX_LISTED_KEYS]
    ]
    near_key_rows = [
        (
            " + ".join(check.columns),
            check.extra_rows,
            check.exact_duplicates,
            check.different_lines,
            check.missing,
        )
        for check in keys.near_keys
    ]
    header = ["Almost a key", "Extra rows", "Exact duplicates", "Different lines", "Key missing"]
    return Section(
        "What one row is, and its keys",
        [profile.grain, summary, *keys.limit_notes],
        build_tables(["Key", "Looks like"], key_rows) + build_tables(header, near_key_rows),
    )


def build_key_check_section(profile: Profile, check: KeyCheck) -> Section:
    verdict = "is a key" if check.holds else "is not a key"
    sentences = [
        f"{' + '.join(check.columns)} {verdict}: {format_count(check.tested_row_count, 'row')}, "
        f"{format_count(check.distinct, 'distinct key')}, "
        f"{format_count(check.extra_rows, 'extra row')}."
    ]
    if check.missing:
        sentences.append(
            f"Not tested: {format_count(check.missing, 'row')} in which the key is missing."
        )
    if check.extra_rows:
        sentences += [
            f"Of the extra rows: {format_count(check.exact_duplicates, 'exact duplicate')} and "
            f"{format_count(check.different_lines, 'different line')}.",
            f"{format_count(check.repeated_keys, 'repeated key')}, with {check.rows_involved:,} "
            f"rows involved: {check.identical_keys:,} identical, {check.compatible_keys:,} "
            f"differing only in missing or unreadable cells, {check.conflicting_keys:,} with "
            "different values.",
        ]
    if check.differing_columns:
        sentences.append(
            f"Rows with the same key differ in {format_names(check.differing_columns)}."
        )
    rows = [format_example(profile, example) for example in check.examples]
    return Section("Key test", sentences, build_tables(["Repeated key", "Rows", "Lines"], rows))


def build_duplicates_section(profile: Profile) -> Section:
    if not profile.duplicate_rows:
        return Section("Duplicates", ["No row appears twice."])
    duplicates = profile.duplicates
    sentences = [
        f"{format_count(profile.duplicate_rows, 'extra row')}, the same as an earlier one."
    ]
    if duplicates.batches:
        batches = format_count(duplicates.batch_count, "duplicated batch", "duplicated batches")
        sentences.append(
            f"{duplicates.batch_row_count:,} of them came in {batches}: "
            "a run of lines that appears again."
        )
    else:
        sentences.append(
            "No batch was sent twice. An identical line may be a second item in one order."
        )
    rows = [
        (
            f"{format_locations(profile, [batch.first])} to {batch.last.line}",
            f"{format_locations(profile, [batch.original_first])} to {batch.original_last.line}",
            batch.rows,
        )
        for batch in duplicates.batches
    ]
    return Section("Duplicates", sentences, build_tables(["Lines", "Repeat lines", "Rows"], rows))


def build_volume_section(profile: Profile) -> Section:
    parts = []
    if len(profile.tables) > 1:
        parts.append(_describe_file_volumes(profile))
    if profile.timing:
        parts.append(_describe_day_volumes(profile.timing))
    if any(column.absent_from for column in profile.columns):
        parts.append(_describe_absent_columns(profile))
    if not parts:
        return Section("Volume", ["One file, with no days to count rows by."])
    return Section(
        "Volume",
        [sentence for part in parts for sentence in part.sentences],
        [table for part in parts for table in part.tables],
    )


def _describe_file_volumes(profile: Profile) -> Section:
    normal_range = compute_normal_range([table.row_count for table in profile.tables])
    rows = [
        (table.name, table.row_count, normal_range and normal_range.classify_count(table.row_count))
        for table in profile.tables
    ]
    sentences = [_describe_normal_range("file", len(rows), normal_range)]
    return Section("Files", sentences, build_tables(["File", "Rows", "Volume"], rows))


def _describe_day_volumes(timing: TimeSummary) -> Section:
    normal_range = timing.normal_day
    sentences = [_describe_normal_range("day", len(timing.days), normal_range)]
    if timing.days_without_rows:
        sentences.append(
            f"{format_count(timing.days_without_rows, 'day')} in the span had no rows."
        )
    rows = [
        (day, row_count, normal_range and normal_range.classify_count(row_count))
        for day, row_count in timing.days.items()
    ]
    if len(rows) > _MAX_LISTED_DAYS:
        rows = [(day, row_count, volume) for day, row_count, volume in rows if volume != "normal"]
        sentences.append(f"{format_count(len(rows), 'day')} fell outside the range.")
    return Section("Days", sentences, build_tables(["Day", "Rows", "Volume"], rows))


def _describe_absent_columns(profile: Profile) -> Section:
    columns = [column for column in profile.columns if column.absent_from]
    rows = [(column.name, format_names(column.absent_from)) for column in columns]
    sentences = [f"Only some files have {format_names(column.name for column in columns)}."]
    return Section("Absent columns", sentences, build_tables(["Column", "Not in"], rows))


def _describe_normal_range(unit: str, unit_count: int, normal_range: NormalRange | None) -> str:
    if normal_range is None:
        return f"Rows from {format_count(unit_count, unit)}, too few to tell what is normal."
    return (
        f"Over {unit_count:,} {unit}s, the usual {unit} has {format_cell(normal_range.usual)} "
        f"rows, and the normal range is {normal_range.low:,} to {normal_range.high:,}."
    )


def build_orphans_section(profile: Profile, summaries: Sequence[OrphanSummary]) -> Section:
    if not summaries:
        return Section(
            "Relationships", ["No reference table was given, so orphans were not sought."]
        )
    rows = [
        (summary.column, *format_example(profile, example))
        for summary in summaries
        for example in summary.examples
    ]
    return Section(
        "Relationships",
        list(map(_describe_orphans, summaries)),
        build_tables(["Column", "Orphan", "Rows", "Lines", "Near match"], rows),
    )


def _describe_orphans(summary: OrphanSummary) -> str:
    if not summary.rows:
        return f"Every {summary.column} is in {summary.reference}."
    return (
        f"{summary.column} has {format_count(summary.rows, 'orphan row')} in {summary.judged:,}, "
        f"with {format_count(summary.values, 'value')} that {summary.reference} does not know."
    )


def build_time_section(profile: Profile) -> Section:
    timing = profile.timing
    if timing is None:
        return Section("Time", ["No column could be read as dates or times."])
    column = next(column for column in profile.columns if column.name == timing.column)
    has_offsets = set(timing.offsets) != {NO_OFFSET}
    zone_suffix = " UTC" if has_offsets else ""
    sentences = [f"{column.name} runs from {column.min} to {column.max}{zone_suffix}."]
    if timing.time_from:
        sentences.append(f"Its time of day is in {timing.time_from}.")
    if not timing.hours:
        sentences.append("It holds dates only.")
    elif has_offsets:
        offsets = (
            f"{offset} ({format_count(row_count, 'row')})"
            for offset, row_count in timing.offsets.items()
        )
        sentences.append(f"UTC offsets: {format_names(offsets)}.")
    else:
        sentences.append("No time has a UTC offset, so a contract must name the time zone.")
    rows_by_hour = {f"{hour:02}:00": count for hour, count in enumerate(timing.hours) if count}
    if rows_by_hour:
        busiest_hour = max(rows_by_hour, key=rows_by_hour.__getitem__)
        sentences.append(f"The busiest hour starts at {busiest_hour}.")
    return Section("Time", sentences, build_tables(["Hour", "Rows"], rows_by_hour.items()))
