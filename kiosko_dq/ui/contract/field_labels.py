"""The label of each field of the contract form, so that an error can name the box on screen."""

from kiosko_dq.contract.form_state import FieldPath
from kiosko_dq.contract.form_values import FormValues
from kiosko_dq.contract.rule_kinds import RULE_KINDS

COLUMNS_TAB = "Columns"
ROLES_TAB = "Roles"
KEY_TAB = "Key and later files"
RULES_TAB = "Row rules"
PRICES_TAB = "Prices"
LIMITS_TAB = "Days and limits"
ACTIONS_TAB = "Actions"

ROLE_LABELS = {
    "quantity": "Quantity",
    "product": "Product",
    "name": "Product's name",
    "price": "Unit price",
    "total": "Line total",
    "discount": "Discount",
    "store": "Store",
    "store_name": "Store's name",
    "time": "Time",
    "order": "Order",
}
"""The roles, in the order in which a sale is read aloud."""

# A star stands for a column's name or a rule's index.
_LABELS_BY_TAB = {
    COLUMNS_TAB: {
        "columns.*.type": "Type",
        "columns.*.required": "Required",
        "columns.*.per_order": "On an order's first line only",
        "columns.*.min": "At least",
        "columns.*.above": "Above",
        "columns.*.max": "At most",
        "columns.*.below": "Below",
        "columns.*.pattern": "Pattern",
        "columns.*.time_from": "Time of day in",
        "columns.*.zone_from": "Time zone in",
        "columns.*.allowed": "Allowed values",
        "columns.*.sale_statuses": "Statuses that count as a sale",
        "columns.*.missing": "Words that mean no value",
        "columns.*.aliases": "Other names in files",
        "columns.*.when": "These rules apply only when",
        "columns.*.notes": "Notes",
        "columns.*.actions": "Actions for this column alone",
        "references.*.also_match": "The same row of that table must also match",
    },
    ROLES_TAB: {
        **{f"roles.{role}": label for role, label in ROLE_LABELS.items()},
        "currency": "Currency",
        "discount_unit": "The discount is written as",
        "total_before_discount": "The line total is before the discount",
        "returns": "Returns are marked in",
        "voids": "Voids are marked in",
    },
    KEY_TAB: {
        "key.columns": "Key: the columns that identify a row",
        "key.per_store": "Each store numbers its own",
        "key.per_day": "Numbering restarts each day",
        "key.per_file": "Numbering restarts in each file",
        "key.resend_may_change": "A resend may change",
        "key.look_back_days": "Days to look back",
        "load_mode": "What a later file means",
    },
    RULES_TAB: {
        "rules.*.name": "Rule name",
        "rules.*.expression": "Must be true in every row",
        "rules.*.column": "Column",
        "rules.*.equals_product_of": "equals",
        "rules.*.within": "give or take",
        "rules.*.not_before": "is not before",
        "rules.*.action": "or else",
        "rules.*.when": "Only when",
    },
    PRICES_TAB: {
        "prices.tolerance": "Price tolerance (%)",
        "prices.learn": "Learn from saved days",
        "prices.judge_zero": "Check a price of 0",
        "prices.open_priced": "Products with no fixed price",
        "prices.fixed_priced": "Products that are always checked",
        "prices.approvals": "Approved prices",
        "prices.list": "Price list",
    },
    LIMITS_TAB: {
        "time_zone": "Time zone",
        "day_starts_at": "The day starts at (hour)",
        "freshness_hours": "Late after (hours)",
        "volume.below": "Low volume: below usual by (%)",
        "volume.above": "High volume: above usual by (%)",
        "max_unresolved": "Trust a day with quarantined (%)",
        "max_quarantined": "Block a file with quarantined (%)",
        "reading.decimal": "Decimal mark, if in doubt",
        "reading.date_order": "Date order, if in doubt",
        "stores": "Stores that must send every day",
        "till_totals.file": "File of till totals",
        "till_totals.store": "Its store column",
        "till_totals.day": "Its day column",
        "till_totals.total": "Its total column",
    },
    ACTIONS_TAB: {f"actions.{name}": kind.label for name, kind in RULE_KINDS.items()},
    "": {"name": "Name"},
}
_FIELDS = {
    pattern: (tab, label)
    for tab, labels in _LABELS_BY_TAB.items()
    for pattern, label in labels.items()
}
_COLLECTION_TABS = {"columns": COLUMNS_TAB, "references": COLUMNS_TAB, "rules": RULES_TAB}


def get_field_label(path: FieldPath) -> str:
    """Return the label of the box that edits the value at `path`."""
    return _find_field(path)[1]


def describe_field(path: FieldPath) -> str:
    """Return the way to a box, such as `Columns › quantity › At least`."""
    tab, label = _find_field(path)
    item = ""
    if path[0] in _COLLECTION_TABS and len(path) > 1:
        item = f"Rule {path[1] + 1}" if isinstance(path[1], int) else path[1]
    return " › ".join(filter(None, [tab, item, label]))


def describe_field_error(path: FieldPath, error: str, values: FormValues) -> str:
    """Return the contract `error` that the field at `path` causes, in terms of boxes."""
    error_path, problem = _split_error(error.partition("\n")[0], values)
    shared_length = min(len(path), len(error_path))
    if path[:shared_length] == error_path[:shared_length] or not describe_field(error_path):
        return f"{describe_field(path)}: {problem}"
    return f"{describe_field(path)} conflicts with {describe_field(error_path)}: {problem}"


def _find_field(path: FieldPath) -> tuple[str, str]:
    """Return the tab and the label of the innermost box that contains `path`."""
    keys = list(map(str, path))
    if keys[0] in _COLLECTION_TABS and len(keys) > 1:
        keys[1] = "*"
    for length in range(len(keys), 0, -1):
        if field := _FIELDS.get(".".join(keys[:length])):
            return field
    return _COLLECTION_TABS.get(keys[0], ""), ""


def _split_error(error: str, values: FormValues) -> tuple[FieldPath, str]:
    """Split `key.path: problem`. A column's name may itself hold dots and colons."""
    path: list[str | int] = []
    value: object = values
    remainder = "." + error
    while remainder.startswith(".") and isinstance(value, dict | list):
        children = dict(value) if isinstance(value, dict) else dict(enumerate(value))
        spellings = {key: f".{key + 1 if isinstance(key, int) else key}" for key in children}
        matches = [
            key
            for key, spelling in spellings.items()
            if remainder.startswith((f"{spelling}.", f"{spelling}: "))
        ]
        if not matches:
            break
        key = max(matches, key=lambda match: len(spellings[match]))
        path.append(key)
        value = children[key]
        remainder = remainder.removeprefix(spellings[key])
    return (tuple(path), remainder.partition(": ")[2]) if path else ((), error)
