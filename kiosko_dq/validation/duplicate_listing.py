"""Lists the copies of each repeated sale together, whichever file each of them came in.

Saved runs store the listing. Beside its cells as text, each copy has:

- `dq_group`, which the copies of one sale share, and `dq_kind`: `resend`, `collision`,
  `duplicated_batch`, `identical_rows`, `correction`, `omitted` or `replaced`;
- `dq_state` (a `CopyState`), `dq_held`, and `dq_earlier` if it is another delivery's;
- `dq_file`, `dq_delivery` (null for the run's own), `dq_line`, `dq_store` and `dq_day`;
- `dq_key`, `dq_time`, `dq_amount`, and `dq_money`, the amount that it would have counted twice;
- `dq_differs`, the columns in which its group's copies differ.
"""

from enum import StrEnum

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.compared_rows import has_order_identity
from kiosko_dq.deduplication.match_types import IS_CONFLICT, Match
from kiosko_dq.delivery.history import IS_VARIANT, StoredState
from kiosko_dq.delivery.row_hashes import cast_stored_column
from kiosko_dq.rules.sales import compute_line_amounts
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.table.series import to_text
from kiosko_dq.table.time_zones import to_wall_time
from kiosko_dq.validation.batch import BatchValidation
from kiosko_dq.validation.flagged_rows import format_price_column

KINDS = (
    "collision",
    "correction",
    "omitted",
    "replaced",
    "duplicated_batch",
    "resend",
    "identical_rows",
)
"""The kinds of group, the one that most needs attention first."""
_COPIES_SCHEMA = pl.Schema(
    {
        "part": pl.UInt32,
        "group": pl.Int64,
        "kind": pl.String,
        "row": pl.UInt32,
        "stored": pl.UInt32,
    }
)


class CopyState(StrEnum):
    """What has become of one copy of a sale."""

    COUNTS = "counts"
    DROPPED = "dropped"
    WAITS = "waits"
    REPLACED = "replaced"


def list_copies(validation: BatchValidation) -> pl.DataFrame:
    """Return each copy's `part`, `group` and `kind`, with its `row` or its `stored` index."""
    frames = [_COPIES_SCHEMA.to_frame(), _list_copies_within_files(validation)]
    if validation.history.candidate_rows.height:
        frames.append(_list_copies_across_files(validation))
    copies = pl.concat(frames, how="diagonal_relaxed").select(_COPIES_SCHEMA.names())
    if validation.has_isolated_rows:
        # A patch file shows only the groups that its own rows are in.
        partitions = pl.Series(validation.partitions.row_codes)[copies["row"]]
        copies = copies.with_columns(part=validation.counts["part"][partitions])
        copies = copies.with_columns(pl.col("part").min().over("group").fill_null(1))
    return copies.sort("part", "group", pl.col("stored").is_null(), "stored", "row")


def count_duplicate_groups(validation: BatchValidation) -> dict[int, dict[str, int]]:
    """Return the `repeated_keys` of the JSON, for each delivery index that has any copies."""
    kind = pl.col("kind")
    is_current = pl.col("row").is_not_null()
    # A valid copy that takes a quarantined row's place is no extra row.
    displaced = validation.row_outcomes.resolution.displaced["stored"].implode()
    displaces = pl.col("stored").is_in(displaced).any().over("part", "group")
    groups = (
        list_copies(validation)
        .filter(~kind.is_in(["omitted", "replaced"]), ~displaces)
        .group_by("part", "group")
        .agg(
            kind.first(),
            current_count=is_current.sum().cast(pl.Int64),
            has_stored=(~is_current).any(),
        )
    )
    counts = groups.group_by("part").agg(
        resends=(kind == "resend").sum(),
        collisions=(kind == "collision").sum(),
        rows_involved=pl.col("current_count").sum(),
        extra_rows=pl.col("current_count").sum() - (~pl.col("has_stored")).sum(),
    )
    return {row.pop("part"): row for row in counts.to_dicts()}


def get_key_scope_advice(validation: BatchValidation, delivery_index: int) -> list[str]:
    """Return a note if most of a delivery's keys conflict with other sales' stored keys."""
    key = validation.contract.key
    findings = validation.delivery_findings[delivery_index].findings
    if key is None or not any(finding.rule == "collision" for finding in findings):
        return []
    min_conflict_count = validation.deliveries[delivery_index].table.row_count // 2 + 1
    pairs = validation.comparison.stored_matches.pairs
    is_in_delivery = pairs["part"] == delivery_index
    # The queries below would cost more than validating a small file.
    if is_in_delivery.sum() < min_conflict_count:
        return []
    pairs = pairs.filter(is_in_delivery)
    conflicts = pairs.filter(match=Match.KEY_CONFLICT).join(
        pairs.filter(match=Match.SUSPECTED), "row", "anti"
    )
    if conflicts.height < min_conflict_count:
        return []
    return [
        f"Most values of {' + '.join(key.columns)} were used in an earlier file for other sales, "
        "so the numbering seems to restart. Set key.per_day, key.per_store or key.per_file in the "
        "contract, or key.look_back_days: 0."
    ]


def describe_coincident_rows(validation: BatchValidation, delivery_index: int) -> list[str]:
    """Return a note if rows of a delivery count although they equal rows of other files."""
    coincident = validation.comparison.stored_matches.coincident
    if coincident.is_empty() or validation.delivery_findings[delivery_index].block_reasons:
        return []
    stored_indexes = coincident.filter(part=delivery_index)["stored"].sort()
    if stored_indexes.is_empty():
        return []
    file_names = validation.history.candidate_rows[dq_columns.FILE][stored_indexes]
    return [
        f"{format_count(len(stored_indexes), 'row is', 'rows are')} also in "
        f"{format_list(file_names.unique(maintain_order=True).to_list())}. Chance explains that, "
        "so both copies count. If this file resends sales, give the contract a key or roles.order."
    ]


def build_duplicate_listing(validation: BatchValidation) -> tuple[pl.Series, pl.DataFrame]:
    """Return the delivery index of each copy, and the listing that this module describes."""
    copies = list_copies(validation)
    rows = copies["row"].drop_nulls().unique().sort()
    listing, typed = _read_current_copies(validation, rows)
    column_names = [name for name in listing.columns if not dq_columns.is_dq_column(name)]
    positions = rows.search_sorted(copies["row"].fill_null(0))

    stored_indexes = copies["stored"].drop_nulls().unique().sort()
    if len(stored_indexes):
        stored_listing, stored_typed = _read_stored_copies(
            validation, stored_indexes, typed.columns, column_names
        )
        listing = pl.concat([listing, stored_listing], how="diagonal_relaxed")
        typed = pl.concat([typed, stored_typed])
        stored_positions = stored_indexes.search_sorted(copies["stored"].fill_null(0)) + len(rows)
        positions = positions.zip_with(copies["row"].is_not_null(), stored_positions)

    typed = typed[positions]
    groups = copies.select(pl.struct("part", "group").rle_id()).to_series()
    time_name = validation.contract.roles.time
    times = typed[time_name] if time_name else pl.Series().clear(typed.height)
    return copies["part"], listing[positions].with_columns(
        groups.alias(dq_columns.GROUP),
        copies["kind"].alias(dq_columns.KIND),
        copies["row"].is_null().alias(dq_columns.IS_EARLIER),
        _format_keys(typed, validation.contract).alias(dq_columns.KEY),
        times.cast(pl.Datetime("us")).alias(dq_columns.TIME),
        _list_differing_columns(typed, column_names, groups).alias(dq_columns.DIFFERING_COLUMNS),
    )


def format_typed_column(column: pl.Series, time_zone: str) -> pl.Series:
    """Return typed values as text, with timestamps on the clock of `time_zone`."""
    if column.dtype == pl.Float64:
        return pl.select(format_price_column(pl.lit(column))).to_series().fill_null("")
    if column.dtype == pl.Datetime:
        column = to_wall_time(column, time_zone).dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    return to_text(column)


def _list_copies_within_files(validation: BatchValidation) -> pl.DataFrame:
    contract = validation.contract
    resolved = validation.row_outcomes.resolution.rows
    if contract.key:
        marker = Match.OPEN_CONFLICT
        marked_kind, plain_kind = "collision", "resend"
    else:
        marker = Match.BATCH_COPY
        marked_kind, plain_kind = "duplicated_batch", "identical_rows"
    row = pl.col("row")
    is_marked = row.is_in(resolved.filter(match=marker)["row"].implode()).any().over("group")
    # Rows that each repeat a stored row are listed with that row.
    has_stored_copy = row.is_in(resolved.drop_nulls("stored")["row"].implode())
    copies = validation.comparison.duplicate_groups.copies.filter(
        ~has_stored_copy.all().over("group")
    ).with_columns(kind=pl.when(is_marked).then(pl.lit(marked_kind)).otherwise(pl.lit(plain_kind)))
    if contract.get_action("identical_rows") == "off":
        return copies.filter(pl.col("kind") != "identical_rows")
    return copies


def _list_copies_across_files(validation: BatchValidation) -> pl.DataFrame:
    matches = validation.comparison.stored_matches
    resolution = validation.row_outcomes.resolution
    kinds = {match.value: rule.kind for match, rule in resolution.rules.items()}
    pairs = (
        matches.pairs.filter(pl.col("match") != Match.OMISSION)
        .sort(~IS_CONFLICT, maintain_order=True)
        .unique("row", keep="first")
        .with_columns(kind=pl.col("match").replace_strict(kinds))
    )
    omitted = matches.disputed.filter("is_questioned").join(pairs, ["part", "stored"], "anti")
    members = pl.concat(
        [
            pairs,
            omitted.with_columns(kind=pl.lit("omitted")),
            matches.withdrawn.filter(~pl.col("is_unchanged")).with_columns(kind=pl.lit("replaced")),
        ],
        how="diagonal",
    ).select("part", "row", "stored", "kind")

    # Groups across files are numbered after those within files, which are named by a row.
    row_count = validation.statistics.row_count
    sales = _group_stored_rows(validation)
    group = pl.coalesce(
        pl.col("sale").cast(pl.Int64) + 2 * row_count, pl.col("row").cast(pl.Int64) + row_count
    )
    kind = pl.col("kind").cast(pl.Enum(KINDS)).min().over("part", "group").cast(pl.String)
    members = members.join(sales, "stored", "left").with_columns(group=group).with_columns(kind)
    # A stored order that conflicts has all its lines listed, also those that this file lacks.
    conflicting = members.filter(kind="collision").drop("stored").join(sales, "sale")
    stored = pl.concat([members, conflicting], how="diagonal").drop("row").drop_nulls("stored")
    current_copies = members.drop("stored").drop_nulls("row")
    return pl.concat([stored.unique(), current_copies.unique()], how="diagonal")


def _group_stored_rows(validation: BatchValidation) -> pl.DataFrame:
    """Return each `stored` index with its `sale`: itself, or the first line of its order."""
    contract = validation.contract
    candidates = validation.history.candidate_rows
    indexed = candidates.select(IS_VARIANT).with_row_index("stored")
    sale = pl.col("stored")
    if has_order_identity(contract):
        names = filter(None, (contract.roles.order, contract.roles.store, contract.roles.time))
        order = {
            str(at): cast_stored_column(candidates, name, contract).values
            for at, name in enumerate(names)
        }
        indexed = indexed.with_columns(**order)
        sale = sale.min().over(list(order))
    return indexed.filter(~pl.col(IS_VARIANT)).select("stored", sale=sale)


def _read_current_copies(
    validation: BatchValidation, rows: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the listing of some of the batch's rows, and their typed cells."""
    statistics = validation.statistics
    blocks = list(statistics.typed_table.select_rows(rows))
    typed = pl.concat(block.to_frame() for block in blocks)
    file_names = statistics.typed_table.column_match.file_names
    written_names = {
        name: file_names.get(name, name)
        for name in typed.columns
        if file_names.get(name, name) in statistics.table.column_names
    }
    cells = pl.concat(
        pl.DataFrame(
            {
                name: block.block.get_column(written_name).to_series()
                for name, written_name in written_names.items()
            }
        ).hstack([block.block.get_line_numbers()])
        for block in blocks
    )

    row_indexes = rows.to_numpy()
    partitions = validation.counts.select("store", "day")[
        validation.partitions.row_codes[row_indexes]
    ]
    counted_twice = rows.to_frame("row").join(
        validation.row_outcomes.monetary_impacts["counted_twice"],
        "row",
        "left",
        maintain_order="left",
    )
    file_name = pl.Series([delivery.name for delivery in statistics.deliveries])
    is_quarantined = validation.is_quarantined[rows]
    state = (
        pl.when(rows.is_in(validation.row_outcomes.resolution.duplicate_rows.implode()))
        .then(pl.lit(CopyState.DROPPED.value))
        .when(is_quarantined)
        .then(pl.lit(CopyState.WAITS.value))
        .otherwise(pl.lit(CopyState.COUNTS.value))
    )
    amounts = pl.Series(statistics.sales.get_amounts(row_indexes), nan_to_null=True)
    listing = cells.with_columns(
        file_name[statistics.get_delivery_indexes(rows)].alias(dq_columns.FILE),
        is_quarantined.alias(dq_columns.QUARANTINE_FLAG),
        state.alias(dq_columns.STATE),
        counted_twice["money"].alias(dq_columns.PRICE_IMPACT),
        partitions["store"].alias(dq_columns.STORE),
        partitions["day"].alias(dq_columns.DAY),
        amounts.alias(dq_columns.AMOUNT),
        pl.lit(None, pl.String).alias(dq_columns.DELIVERY),
    )
    return listing, typed


def _read_stored_copies(
    validation: BatchValidation,
    indexes: pl.Series,
    typed_names: list[str],
    column_names: list[str],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the listing of some stored rows, and their typed cells. Their text was not kept."""
    contract = validation.contract
    stored = validation.history.candidate_rows[indexes]
    typed = pl.DataFrame(
        {name: cast_stored_column(stored, name, contract).values for name in typed_names}
    )
    cells = {name: format_typed_column(typed[name], contract.time_zone) for name in column_names}
    stored_state = pl.col(dq_columns.STATE)
    is_displaced = indexes.is_in(validation.row_outcomes.resolution.displaced["stored"].implode())
    state = (
        pl.when(indexes.is_in(validation.comparison.stored_matches.withdrawn["stored"].implode()))
        .then(pl.lit(CopyState.REPLACED.value))
        .when((stored_state == StoredState.REJECTED) | is_displaced)
        .then(pl.lit(CopyState.DROPPED.value))
        .when(stored_state == StoredState.ACCEPTED)
        .then(pl.lit(CopyState.COUNTS.value))
        .otherwise(pl.lit(CopyState.WAITS.value))
    )
    marks = stored.select(
        dq_columns.LINE,
        dq_columns.FILE,
        dq_columns.DELIVERY,
        (stored_state != StoredState.ACCEPTED).alias(dq_columns.QUARANTINE_FLAG),
        state.alias(dq_columns.STATE),
        compute_line_amounts(typed, contract).alias(dq_columns.AMOUNT),
    )
    return pl.DataFrame(cells).hstack(marks), typed


def _format_keys(typed: pl.DataFrame, contract: Contract) -> pl.Series:
    """Return each row's key or, with no key, its order id."""
    names = contract.key.columns if contract.key else filter(None, [contract.roles.order])
    parts = [
        pl.Series(dtype=pl.String).clear(typed.height),
        *(to_text(typed[name]) for name in names),
    ]
    return pl.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()


def _list_differing_columns(
    typed: pl.DataFrame, column_names: list[str], groups: pl.Series
) -> pl.Series:
    """Return, for each row, those of `column_names` that take several values in its group."""
    numbered = {str(at): typed[name] for at, name in enumerate(column_names)}
    differing = (
        pl.when(pl.col(str(at)).n_unique().over("group") > 1).then(pl.lit(name))
        for at, name in enumerate(column_names)
    )
    no_name = pl.repeat(None, pl.len(), dtype=pl.String)
    frame = pl.DataFrame({**numbered, "group": groups})
    return frame.select(pl.concat_list(no_name, *differing).list.drop_nulls()).to_series()
