"""Puts current and stored rows into the one shape in which they are compared without a key."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.likelihood import SECONDS_PER_DAY
from kiosko_dq.delivery import history as stored_columns
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History, StoredState
from kiosko_dq.delivery.row_hashes import cast_stored_column, hash_stored_keys
from kiosko_dq.rules.conditions import match_any_marker
from kiosko_dq.table import dq_columns
from kiosko_dq.table.time_zones import to_wall_time

CELL_PREFIX = "cell_"


@dataclass(frozen=True)
class ComparedRows:
    """The rows of a batch, and the stored rows that they may copy.

    A `scope` is one store of one current delivery. A `group` is a scope together with one store of
    one stored feed. A row appears once for each of its groups.

    Both frames are in file order, and have `group`, `scope`, `part` (the index of the current
    delivery), `line`, `day` and the columns of `hash_sales`.
    """

    current: pl.DataFrame
    """It also has `row`, `is_first_day` and `is_last_day` of its scope, and `may_conflict`: the
    row is valid, and has not taken the place of a stored one."""
    stored: pl.DataFrame
    """It also has `is_same_store`, `is_earlier` and the columns of `describe_stored_rows`."""

    @classmethod
    def from_batch(
        cls,
        statistics: BatchStatistics,
        history: History,
        is_failed: pl.Series,
        excluded_rows: pl.Series,
    ) -> ComparedRows:
        """Gather the rows of the partitions that `history.partition_links` names."""
        links = history.partition_links.sort("part", "store", "feed", "stored_store").with_columns(
            scope=pl.struct("part", "store").rle_id(),
            group=pl.struct("part", "store", "feed", "stored_store").rle_id(),
        )
        current = _gather_current_rows(statistics, links, excluded_rows)
        is_displacing = [
            (pl.col("part") == part) & pl.col("line").is_in(lines)
            for part, lines in history.displacing_lines.items()
        ]
        current = current.with_columns(
            may_conflict=~pl.any_horizontal(is_failed[current["row"]], *is_displacing)
        )
        return cls(current, _gather_stored_rows(history, links, statistics.contract))

    def drop_stored_rows(self, stored_rows: pl.DataFrame) -> ComparedRows:
        """Return these rows without the stored ones that `stored_rows` names for each `part`."""
        stored = self.stored.join(stored_rows, ["part", "stored"], "anti", maintain_order="left")
        return replace(self, stored=stored)


def describe_stored_rows(history: History) -> pl.DataFrame:
    """Return what is known of each of `history.candidate_rows`, apart from its cells.

    `stored` is its index there. A variant has the index of the row that it is a variant of.
    """
    index = pl.int_range(pl.len(), dtype=pl.UInt32)
    rows = history.candidate_rows.select(
        index=index,
        delivery=dq_columns.DELIVERY,
        line=dq_columns.LINE,
        day=dq_columns.DAY,
        state=dq_columns.STATE,
        received_at=stored_columns.RECEIVED_AT,
        is_variant=stored_columns.IS_VARIANT,
        is_questioned=stored_columns.IS_QUESTIONED,
        is_unrelated=stored_columns.IS_UNRELATED,
    )
    primary_index = pl.col("index").min().over("delivery", "line")
    stored = pl.when("is_variant").then(primary_index).otherwise("index")
    return rows.with_columns(stored=stored).drop("index")


def mark_earlier_rows(stored: pl.DataFrame, history: History) -> pl.DataFrame:
    """Return `stored` with `is_earlier`: whether a row's delivery came before that of its `part`.

    Of a later delivery it keeps only the accepted rows, because the others wait on the earlier one.
    """
    part_received_at = pl.col("part").replace_strict(
        dict(history.received_times), default=None, return_dtype=pl.String
    )
    if not history.received_times:
        part_received_at = pl.lit(None, pl.String)
    return stored.with_columns(
        is_earlier=(pl.col("received_at") < part_received_at).fill_null(True)
    ).filter(pl.col("is_earlier") | (pl.col("state") == StoredState.ACCEPTED))


def has_order_identity(contract: Contract) -> bool:
    """Return whether an order's id, store and time identify it, in place of a key."""
    roles = contract.roles
    return bool(roles.order and roles.time) and not contract.compares_keys


def has_sale_ids(contract: Contract) -> bool:
    """Return whether a key or an order id tells a resent sale from an equal new one."""
    return contract.compares_keys or has_order_identity(contract)


def hash_sales(cells: pl.DataFrame, contract: Contract) -> pl.DataFrame:
    """Return the values by which typed rows are compared.

    - `time` is the shop's clock in seconds, and 0 if the contract has no time.
    - `content` hashes everything else that exact matching compares.
    - `item` hashes what was sold, whatever its id and its price.
    - `order` hashes the order id, and is null unless that identifies the order.
    - `has_amount` says that the row has the cells from which its amount is computed.
    - Each `cell_N` hashes one compared column, and is null where the cell is missing.
    """
    roles = contract.roles

    def hash_column(name: str) -> pl.Series:
        values = cast_stored_column(cells, name, contract).values.alias("")
        return values.hash().set(values.is_null(), None)

    names = _get_exact_columns(contract)
    hashes = {name: hash_column(name) for name in {*names, *_get_item_columns(contract)}}
    is_return = _find_returns(cells, contract)
    is_void = match_any_marker(contract.voids, cells, contract)

    def combine_hashes(column_names: list[str], *flags: pl.Series) -> pl.Series:
        columns = [*(hashes[name] for name in column_names), *flags]
        return pl.DataFrame({str(at): column for at, column in enumerate(columns)}).hash_rows()

    order = pl.Series(dtype=pl.UInt64).clear(cells.height)
    if roles.order and has_order_identity(contract):
        order = combine_hashes([roles.order], is_return).set(hashes[roles.order].is_null(), None)
    content_names = [name for name in names if name not in (roles.time, roles.store)]
    return pl.DataFrame(
        {
            "time": _to_clock_seconds(cells, contract),
            "content": combine_hashes(content_names, is_return, is_void),
            "item": combine_hashes(_get_item_columns(contract), is_return),
            "order": order,
            "has_amount": _has_amount(cells, contract),
            f"{CELL_PREFIX}kind": combine_hashes([], is_return, is_void),
            **{f"{CELL_PREFIX}{at}": hashes[name] for at, name in enumerate(names)},
        }
    )


def join_equal_rows(current: pl.DataFrame, stored: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    """Return each `row` of `current` with a `stored` row that equals it in the columns `on`.

    A stored row is used once, so of two identical lines only the first may find a partner.
    """
    occurrence = pl.int_range(pl.len()).over(on)
    return current.with_columns(occurrence=occurrence).join(
        stored.select(*on, "stored", occurrence=occurrence),
        on=[*on, "occurrence"],
        nulls_equal=True,
        maintain_order="left",
    )


def drop_matched_sales(
    old_rows: pl.DataFrame, new_rows: pl.DataFrame, contract: Contract
) -> pl.DataFrame:
    """Return the typed `old_rows` whose sale is not among `new_rows`.

    A sale is there if its key is or, under any id, its store, time, product and quantity are.
    """

    def hash_identities(rows: pl.DataFrame, index_name: str) -> pl.DataFrame:
        store = cast_stored_column(rows, contract.roles.store or "", contract).values
        sales = hash_sales(rows, contract).with_columns(store=store)
        if contract.key:
            sales = sales.with_columns(key=hash_stored_keys(rows, contract))
        return sales.with_row_index(index_name)

    old_sales = hash_identities(old_rows, "row")
    new_sales = hash_identities(new_rows, "stored")
    identity = ["key"] if contract.key else ["store", "time", "content"]
    for on in (identity, ["store", "time", "item"]):
        pairs = join_equal_rows(old_sales, new_sales, on)
        old_sales = old_sales.join(pairs, "row", "anti", maintain_order="left")
        new_sales = new_sales.join(pairs, "stored", "anti", maintain_order="left")
    return old_rows[old_sales["row"]]


def _get_exact_columns(contract: Contract) -> list[str]:
    """Return the columns in which a copy equals its original."""
    roles = contract.roles
    if has_order_identity(contract) and roles.product:
        names = (roles.order, roles.store, roles.time, roles.product, roles.quantity)
        return list(dict.fromkeys(filter(None, (*names, roles.price, roles.total))))
    ignored: set[str | None] = set()
    if key := contract.key:
        ignored.update(key.resend_may_change)
        if not contract.compares_keys:
            ignored.update(key.columns)
    ignored -= {roles.order, roles.time}
    return [name for name in contract.columns if name not in ignored]


def _get_item_columns(contract: Contract) -> list[str]:
    """Return the columns that say what was sold. A correction may have changed all the others."""
    roles = contract.roles
    if item := roles.product or roles.price_column:
        return list(filter(None, (item, roles.quantity)))
    ignored = {
        roles.order,
        roles.store,
        roles.time,
        *(contract.key.columns if contract.key else ()),
    }
    return [name for name in contract.columns if name not in ignored]


def _has_amount(cells: pl.DataFrame, contract: Contract) -> pl.Series:
    """Return whether each row has its total or, with no such role, a price and a quantity."""
    roles = contract.roles

    def has_cell(name: str | None, *, default: bool) -> pl.Series:
        if name is None:
            return pl.repeat(default, cells.height, eager=True)
        return cast_stored_column(cells, name, contract).values.alias("").is_not_null()

    if roles.total and has_cell(roles.total, default=False).any():
        return has_cell(roles.total, default=False)
    return has_cell(roles.price, default=False) & has_cell(roles.quantity, default=True)


def _find_returns(cells: pl.DataFrame, contract: Contract) -> pl.Series:
    """Return whether each row is a return, which is never a copy of the sale that it undoes."""
    is_return = match_any_marker(contract.returns, cells, contract)
    for name in filter(None, (contract.roles.quantity, contract.roles.price_column)):
        is_bounded = bool(contract.columns[name].bounds)
        if not (is_bounded and contract.get_action("range", name) == "quarantine"):
            is_return |= (cast_stored_column(cells, name, contract).values < 0).fill_null(False)
    return is_return


def _to_clock_seconds(cells: pl.DataFrame, contract: Contract) -> pl.Series:
    """Return each row's time on the shop's clock, counted so that days start at whole days."""
    if contract.roles.time is None:
        return pl.zeros(cells.height, pl.Int64, eager=True)
    times = cast_stored_column(cells, contract.roles.time, contract).values
    if times.dtype == pl.Date:
        return times.cast(pl.Int64) * SECONDS_PER_DAY
    clock = to_wall_time(times, contract.time_zone)
    return clock.dt.epoch("s") - 3_600 * contract.day_starts_at


def _gather_current_rows(
    statistics: BatchStatistics, links: pl.DataFrame, excluded_rows: pl.Series
) -> pl.DataFrame:
    day = pl.col("day")
    partitions = statistics.partitions.frame.with_row_index("partition").with_columns(
        is_first_day=day.eq_missing(day.min().over("part", "store")),
        is_last_day=day.eq_missing(day.max().over("part", "store")),
    )
    on = ["part", "store", "day"]
    is_linked = np.zeros(partitions.height, bool)
    is_linked[partitions.join(links, on, "semi", nulls_equal=True)["partition"]] = True
    row_codes = statistics.partitions.row_codes.copy()
    is_linked_row = is_linked[row_codes]
    # A row with no time is booked to its file's busiest day, but belongs with its neighbours.
    edges = np.flatnonzero(is_linked_row[:-1] != is_linked_row[1:])
    edges = edges[~np.isin(edges + 1, statistics.delivery_offsets)]
    linked_rows = np.where(is_linked_row[edges], edges, edges + 1)
    neighbours = 2 * edges + 1 - linked_rows
    row_codes[neighbours] = row_codes[linked_rows]
    is_gathered = is_linked[row_codes]
    is_gathered[excluded_rows.to_numpy()] = False

    rows = pl.Series("row", np.flatnonzero(is_gathered), pl.UInt32)
    hashed = pl.concat(
        hash_sales(block.to_frame(), statistics.contract).with_columns(
            line=block.block.get_line_numbers()
        )
        for block in statistics.typed_table.select_rows(rows)
    )
    located = partitions.select(*on, "is_first_day", "is_last_day")[row_codes[rows.to_numpy()]]
    current = hashed.hstack(located).with_columns(rows)
    current = current.filter(pl.Series(is_linked_row[rows.to_numpy()]) | pl.col("time").is_null())
    groups = links.select("part", "store", "scope", "group").unique(maintain_order=True)
    return current.join(groups, ["part", "store"], nulls_equal=True, maintain_order="left").drop(
        "store"
    )


def _gather_stored_rows(history: History, links: pl.DataFrame, contract: Contract) -> pl.DataFrame:
    candidates = history.candidate_rows
    stored = pl.concat(
        [
            describe_stored_rows(history),
            hash_sales(candidates, contract),
            candidates.select(run=dq_columns.RUN, stored_store=dq_columns.STORE),
        ],
        how="horizontal",
    )
    on = ["run", "stored_store", "day"]
    groups = links.select(
        "group",
        "scope",
        "part",
        "run",
        "stored_store",
        day="stored_day",
        is_same_store=pl.col("store").eq_missing(pl.col("stored_store")),
    ).unique(maintain_order=True)
    stored = stored.join(groups, on, nulls_equal=True, maintain_order="left")
    return mark_earlier_rows(stored.drop("run", "stored_store"), history)
