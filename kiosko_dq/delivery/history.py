"""What the other deliveries of a source contribute to the validation of a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

import polars as pl

from kiosko_dq.pricing.learned_prices import LEARNED_PRICES_SCHEMA

RECENT_FILE_COUNT = 50
RECEIVED_AT = "dq_received_at"
"""When a stored row's delivery was first saved."""
IS_VARIANT = "dq_is_variant"
"""Marks a second form of a stored row: as it was before a patch, or without its invalid cells."""
IS_QUESTIONED = "dq_is_questioned"
"""Marks a stored row that another delivery has already raised a question or a conflict about."""
IS_UNRELATED = "dq_is_unrelated"
"""Marks the rows of a delivery that was, or is being, assessed as a correction of the batch."""


class StoredState(StrEnum):
    """The state of a stored row that a later row may copy."""

    ACCEPTED = "accepted"
    FAILED = "failed"
    """It is quarantined for its own values, so a valid copy takes its place."""
    PENDING = "pending"
    """It is quarantined as a key conflict or a suspected duplicate."""
    REJECTED = "rejected"
    """A person has kept another version of it."""


@dataclass(frozen=True)
class History:
    """Earlier prices, earlier counts, and the stored rows that the batch may copy."""

    prices: pl.DataFrame = field(default_factory=LEARNED_PRICES_SCHEMA.to_frame)
    """The prices of earlier business days, summed."""
    partition_counts: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The counts of the other deliveries, for the batch's days and those before them."""
    candidate_rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Typed stored rows in the order received, under the names of today's contract.

    Each also has its `dq_run`, `dq_file`, `dq_delivery`, `dq_line`, `dq_store`, `dq_day`, its
    `StoredState` as `dq_state`, `RECEIVED_AT`, `IS_VARIANT`, `IS_QUESTIONED` and `IS_UNRELATED`.
    """
    partition_links: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The partitions of the batch (`part`, `store`, `day`) with the stored ones (`run`,
    `stored_store`, `stored_day`) whose rows are all in `candidate_rows`. Runs that share sales,
    as rolling exports do, have the same `feed`."""
    received_times: Mapping[int, str] = field(default_factory=dict)
    """When each delivery of the batch was first saved, by its index. A new one has no entry."""
    displacing_lines: Mapping[int, list[int]] = field(default_factory=dict)
    """The lines of each delivery, by its index, that have taken the place of stored rows."""
    missing_newlines: Sequence[bool] = ()
    """Whether each of the last `RECENT_FILE_COUNT` text files lacked a final newline."""
    series_prices: Mapping[date, pl.DataFrame] = field(default_factory=dict)
    """For a day series, the prices that saved runs add to each day from its first day on."""
    notes: tuple[str, ...] = ()
