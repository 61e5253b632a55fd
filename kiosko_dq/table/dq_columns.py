"""The names of the `dq_` columns, which hold metadata beside a file's own columns."""

# Where a row comes from.
LINE = "dq_line"
"""The physical line number in the store's file."""
RUN = "dq_run"
FILE = "dq_file"
DELIVERY = "dq_delivery"

# Why a row is flagged.
REASONS = "dq_reasons"
"""The failed rules, in words."""
RULES = "dq_rules"
"""The failed rules as codes, such as `missing:unit_price|resend:order_id`."""
QUARANTINE_FLAG = "dq_held"

# What a quarantine file needs in order to be applied as a patch.
ORIGIN = "dq_origin"
"""The delivery that a quarantined row belongs to."""
ORIGINAL_CELLS = "dq_was"
"""The row's cells before anyone edited them."""
RAW_TEXT = "dq_text"
"""The text of a malformed line."""
READ_OPTIONS = "dq_reading"
"""The number and date formats that were detected in the row's whole file."""

# A row's parsed values, by role.
STORE = "dq_store"
DAY = "dq_day"
SALE_DAY = "dq_sale_day"
"""The day of the sale itself. For a resent row, `DAY` is that of the file that resent it."""
PRODUCT = "dq_product"
PRICE = "dq_price"
REFERENCE_PRICE = "dq_reference"
AMOUNT = "dq_amount"
"""The amount of the line."""
PRICE_IMPACT = "dq_money"
"""The part of the amount that a flagged price adds or removes."""
DISPUTED_AMOUNT = "dq_disputed_amount"
"""The amount of the stored sales that a row stands for in the review item of its correction."""

# A row's membership of a group of duplicates.
GROUP = "dq_group"
KIND = "dq_kind"
STATE = "dq_state"
"""Whether the row counts, was dropped, waits for a decision or was replaced."""
KEY = "dq_key"
TIME = "dq_time"
IS_EARLIER = "dq_earlier"
"""Whether the row comes from an earlier delivery."""
DIFFERING_COLUMNS = "dq_differs"
"""The columns in which the rows of the group differ."""

# This collects every constant above, so a new column needs no second entry.
_DQ_COLUMNS = frozenset(value for name, value in globals().items() if name.isupper())


def is_dq_column(name: str) -> bool:
    """Return whether `name` is one of the column names in this module."""
    return name in _DQ_COLUMNS
