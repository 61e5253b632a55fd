"""Finds the cell value that explains an anomaly of a text column, such as a new placeholder.

The daily status reads no rows, so each partition stores its frequent values among its metrics.
They are one line of JSON, `{column: {value: row count}}`. A sum of partitions has a line for each.
"""

import json
from collections import Counter
from dataclasses import dataclass
from statistics import median

from kiosko_dq.anomalies.metric_names import FREQUENT_VALUES, SAMPLED_ROW_COUNT
from kiosko_dq.anomalies.partition_history import MetricTable, PartitionHistory
from kiosko_dq.anomalies.thresholds import IndexArray

MIN_FREQUENT_SHARE = 0.1
"""A value is frequent if at least this share of a partition's rows have it."""

# Fewer rows than this may share a value by chance.
_MIN_SURGE_ROWS = 10
_MIN_SURGE_FACTOR = 2


@dataclass(frozen=True)
class ValueSurge:
    """A value that far more of a partition's rows have than usual."""

    value: str
    row_count: int | None
    """None if the rows were sampled, or if some of the summed partitions did not count it."""
    share: float
    usual_share: float
    """0 if the value is usually not frequent."""


def find_value_surge(
    partition: PartitionHistory, column: str, reference_indexes: IndexArray
) -> ValueSurge | None:
    """Return the value of `column` whose share has risen most since `reference_indexes`."""
    table = partition.table
    if FREQUENT_VALUES not in table.frame:
        return None
    sample_sizes = table.metrics[SAMPLED_ROW_COUNT]
    reference_counts = {
        index: sum(value_counts, Counter[str]())
        for index in reference_indexes
        if sample_sizes[index] > 0 and (value_counts := _read_value_counts(table, index, column))
    }
    if not reference_counts:
        return None

    value_counts = _read_value_counts(table, partition.index, column)
    sample_size = sample_sizes[partition.index]
    is_unsampled = sample_size >= table.row_counts[partition.index]
    surges = []
    for value, row_count in sum(value_counts, Counter[str]()).items():
        share = row_count / sample_size
        usual_share = median(
            counts[value] / sample_sizes[index] for index, counts in reference_counts.items()
        )
        min_share = max(usual_share + MIN_FREQUENT_SHARE, usual_share * _MIN_SURGE_FACTOR)
        if row_count >= _MIN_SURGE_ROWS and share >= min_share:
            is_exact = is_unsampled and all(value in counts for counts in value_counts)
            surges.append(ValueSurge(value, row_count if is_exact else None, share, usual_share))
    return max(surges, key=lambda surge: surge.share - surge.usual_share, default=None)


def _read_value_counts(table: MetricTable, index: int, column: str) -> list[Counter[str]]:
    """Return the frequent values of `column` in each partition that row `index` is the sum of."""
    lines = (table.frame[FREQUENT_VALUES][int(index)] or "").splitlines()
    return [Counter(json.loads(line).get(column, {})) for line in lines]
