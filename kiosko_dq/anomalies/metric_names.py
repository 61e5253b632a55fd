"""Descriptive names for those partition metrics whose stored column names are terse.

The values are part of the storage format. `validation.partition_metrics` computes the metrics.
"""

RETURNED_AMOUNT = "returned"
UNRESOLVED_AMOUNT = "withheld"
LARGEST_LINE_AMOUNT = "biggest"
LARGEST_QUANTITY_RATIO = "excess"

DUPLICATE_OR_SUSPECT_COUNT = "repeats"
SAMPLED_ROW_COUNT = "sampled"
UNKNOWN_PRODUCT_COUNT = "unknown"
FREQUENT_VALUES = "frequent"

ASSESSED_PRICE_COUNT = "priced"
UNSEEN_PRICE_COUNT = "repriced"
DECIMAL_SHIFT_COUNT = "slipped"
LOG_PRICE_RATIO_SUM = "level"

TIMED_ROW_COUNT = "timed"
FIRST_SALE_MINUTE = "first"
LAST_SALE_MINUTE = "last"
SALE_MINUTE_SUM = "minutes"
