"""Counts the frequent values of each partition, in the format of `anomalies.frequent_values`."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from kiosko_dq.anomalies.frequent_values import MIN_FREQUENT_SHARE
from kiosko_dq.anomalies.metric_names import FREQUENT_VALUES
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.table.dictionary_column import DictionaryColumn

# A longer value is free text, which a sentence cannot quote.
_MAX_VALUE_LENGTH = 60
_MIN_FREQUENT_ROWS = 2

type TextCells = dict[str, DictionaryColumn]
"""The text columns of one block, by name."""


def select_text_cells(block: TypedBlock, columns: list[str]) -> TextCells:
    """Return the cells of those `columns` that have the type `text` and do not name the store."""
    contract = block.contract
    store_columns = (contract.roles.store, contract.roles.store_name)
    return {
        column: block.get_text(column)
        for column in columns
        if contract.columns[column].type == "text" and column not in store_columns
    }


def encode_frequent_values(
    blocks: Sequence[TextCells],
    partition_codes: np.ndarray,
    *,
    partition_count: int,
    max_counts: Mapping[str, np.ndarray],
) -> pl.Series:
    """Return a line of JSON for each partition. `partition_codes` has one entry for each row.

    `max_counts` has, by column, a row count for each partition that no value exceeds.
    """
    row_counts = np.bincount(partition_codes, minlength=partition_count)
    min_counts = (MIN_FREQUENT_SHARE * row_counts).clip(_MIN_FREQUENT_ROWS)
    partition_values: list[dict[str, dict[str, int]]] = [{} for _ in range(partition_count)]
    for column, max_count in max_counts.items():
        if (max_count < min_counts).all():
            continue
        cells = pl.concat(block[column].to_series() for block in blocks)
        rows = pl.DataFrame({"partition": partition_codes, "value": cells})
        counts = rows.group_by("partition", "value", maintain_order=True).len()
        is_frequent = counts["len"].to_numpy() >= min_counts[counts["partition"].to_numpy()]
        for partition, value, row_count in counts.filter(is_frequent).iter_rows():
            if value is not None and len(value) <= _MAX_VALUE_LENGTH:
                partition_values[partition].setdefault(column, {})[value] = row_count
    return pl.Series(FREQUENT_VALUES, map(json.dumps, partition_values), pl.String)
