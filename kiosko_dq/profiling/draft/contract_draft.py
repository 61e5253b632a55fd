"""Drafts a contract from a profile. A rule that was only observed to hold warns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kiosko_dq.contract.file_paths import get_base_name
from kiosko_dq.contract.model import Contract, Roles
from kiosko_dq.contract.serialization import validate_contract
from kiosko_dq.errors import ContractError, ReadError
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.draft import column_rules, time_settings
from kiosko_dq.profiling.draft.cross_rules import has_repeated_items, iter_row_rules
from kiosko_dq.profiling.draft.currency import draft_currency
from kiosko_dq.profiling.draft.file_shapes import select_main_shape
from kiosko_dq.profiling.draft.key_draft import build_chosen_key, draft_key
from kiosko_dq.profiling.draft.overlap import infer_load_mode
from kiosko_dq.profiling.draft.returns_and_voids import (
    LineMarkers,
    find_line_markers,
    is_order_status,
)
from kiosko_dq.profiling.draft.unknown_statuses import draft_sale_statuses, iter_status_doubts
from kiosko_dq.profiling.draft.void_expression import format_line_filters, format_voids
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.profiling.roles.deductions import iter_deduction_doubts
from kiosko_dq.profiling.roles.discounts import infer_discount_terms
from kiosko_dq.profiling.roles.doubts import RoleDoubt, VoidValue, find_role_doubts
from kiosko_dq.profiling.roles.non_sales import LineFilter, exclude_lines, find_non_sale_lines
from kiosko_dq.profiling.roles.overrides import (
    RoleOverrides,
    apply_overrides,
    convert_role_columns,
)
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.profiling.typed_column import FORMAT_SETTING_BY_TYPE
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.table.reading import Reading

# A key conflict is not among these: if it only warned, both versions of a sale would count.
_OBSERVED_RULE_KINDS = ("missing", "range", "pattern", "allowed", "cross_column", "price")
_MAX_NAME_LENGTH = 64
_MAX_LISTED_FILES = 3


@dataclass(frozen=True)
class ContractDraft:
    contract: Contract
    sales: RowSample
    """A sample of the lines that are sales, with the columns converted for the contract's roles."""
    non_sale_lines: Sequence[LineFilter]
    doubts: Sequence[RoleDoubt]
    """The reasons for the entries of `contract.unconfirmed`."""
    void_values: Sequence[VoidValue]
    """The voids that the user chose."""


def draft_contract(
    profile: Profile, name: str, history: Sequence[str] = (), roles: RoleOverrides | None = None
) -> Contract:
    """Draft a contract for files like those of `profile`.

    `history` names the files whose prices are trusted. `roles` corrects or confirms the inferred
    roles. Where the files have different columns, only those of one shape are used.
    """
    if not isinstance(profile, Profile):
        raise ContractError("A draft starts from a profile: pass kiosko_dq.profile_data(...).")
    main_profile = select_main_shape(profile)
    used_names = {table.name for table in main_profile.tables}
    unused_names = {table.name for table in profile.tables} - used_names
    history = [path for path in history if get_base_name(path) not in unused_names]
    return build_draft(main_profile, name, history=history, overrides=roles).contract


def build_draft(
    profile: Profile,
    name: str,
    *,
    history: Sequence[str] = (),
    overrides: RoleOverrides | None = None,
    key_columns: Sequence[str] | None = None,
    void_values: Sequence[VoidValue] = (),
) -> ContractDraft:
    """Draft from files of one shape.

    `key_columns` replaces the inferred key, if it is not None. `void_values` adds to the voids.
    """
    if not len(profile.dataset):
        raise ReadError("There are no rows to draft a contract from.")
    roles = apply_overrides(profile.dataset, profile.roles, overrides)
    _require_known_void_values(profile.dataset, void_values)
    dataset = convert_role_columns(profile.dataset, roles)
    for column_name in filter(None, dict(roles).values()):
        if ambiguity := dataset.columns[column_name].ambiguity:
            raise ambiguity

    all_lines = RowSample.from_dataset(dataset)
    non_sale_lines = find_non_sale_lines(all_lines, roles)
    sales = exclude_lines(all_lines, non_sale_lines)
    markers = find_line_markers(sales, roles, void_values)
    time_zone = time_settings.draft_time_zone(dataset, roles.time)
    doubts = [
        *find_role_doubts(sales, roles),
        *markers.doubts,
        *iter_status_doubts(sales, roles, markers),
        *iter_deduction_doubts(sales, roles, markers.match_counted_lines(sales, roles)),
        *_iter_setting_doubts(roles, non_sale_lines, time_zone),
    ]
    doubts = [doubt for doubt in doubts if not _is_confirmed(doubt.role, overrides)]

    if key_columns is not None:
        key = build_chosen_key(sales, roles, profile.duplicates, key_columns)
    else:
        key = draft_key(sales, roles, profile.duplicates, non_sale_lines)
    actions = dict.fromkeys(_OBSERVED_RULE_KINDS, "warn")
    if not key and (non_sale_lines or has_repeated_items(dataset, roles, profile.duplicates)):
        actions["identical_rows"] = "off"

    columns = _draft_columns(sales, roles, non_sale_lines, markers)
    typed_names = [column for column, keys in columns.items() if keys["type"] != "text"]
    file_names = format_list([table.name for table in profile.tables], _MAX_LISTED_FILES)
    contract = validate_contract(
        {
            "name": to_source_name(name),
            "description": f"Drafted from {format_count(profile.rows, 'row')} in {file_names}.",
            "columns": columns,
            "roles": roles,
            "unconfirmed": list(dict.fromkeys(doubt.role for doubt in doubts)),
            "currency": draft_currency(sales, roles),
            **_draft_discount_keys(sales, roles),
            "returns": markers.returns,
            "voids": (
                format_voids(non_sale_lines, markers.voids, roles)
                if non_sale_lines
                else markers.voids
            ),
            "key": key,
            "load_mode": infer_load_mode(dataset, roles, key),
            "rules": list(iter_row_rules(dataset, roles, typed_names)),
            "prices": _draft_price_keys(dataset, roles, history),
            "time_zone": time_zone or "UTC",
            "day_starts_at": time_settings.draft_day_start(dataset, roles.time),
            "reading": _draft_read_options(dataset),
            "actions": actions,
        }
    )
    return ContractDraft(contract, sales, non_sale_lines, doubts, void_values)


def derive_source_name(*file_names: str) -> str:
    """Return what `file_names` have in common, without the date, which a source outlives.

    `north_sales_2026-08-14.csv` and `south_sales_2026-08-14.csv` give `sales`.
    """
    first_stem, *other_stems = (
        re.sub(r"\d[\d_.-]{2,}\d", "", name.partition(".")[0]).strip(" _-") for name in file_names
    )
    if all(stem == first_stem for stem in other_stems):
        return to_source_name(first_stem)
    first_words, *other_words = (
        re.findall(r"[^\W_]+", stem) for stem in (first_stem, *other_stems)
    )
    shared_words = [word for word in first_words if all(word in words for words in other_words)]
    return to_source_name("_".join(shared_words) or "sales")


def to_source_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:_MAX_NAME_LENGTH].strip("_-") or "my_source"


def _require_known_void_values(dataset: Dataset, void_values: Sequence[VoidValue]) -> None:
    """Reject a value that no row has, since a mistyped one would silently void nothing."""
    for column_name, value in void_values:
        values = dataset.get_column(column_name).text.str.to_lowercase()
        if not (values == value.strip().lower()).any():
            raise ContractError(f'No row has the value "{value}" in {column_name}.')


def _iter_setting_doubts(
    roles: Roles, non_sale_lines: Sequence[LineFilter], time_zone: str | None
) -> Iterator[RoleDoubt]:
    for line_filter in non_sale_lines:
        if not line_filter.is_certain:
            yield RoleDoubt(
                "total" if roles.total else "price",
                f"The {line_filter.description} were taken for payouts or fees, and count for no "
                "money. If they are refunds or discounts, change voids in the contract.",
            )
    if time_zone is None:
        yield RoleDoubt(
            "time",
            f"{roles.time} has UTC offsets that no one time zone explains, so days are in UTC. "
            "Set time_zone in the contract.",
        )


def _is_confirmed(role: str, overrides: RoleOverrides | None) -> bool:
    """A choice of the price or of the total settles where the revenue comes from."""
    settling_roles = {"price", "total"} if role in ("price", "total") else {role}
    return not settling_roles.isdisjoint(dict(overrides or {}))


def _draft_columns(
    sales: RowSample, roles: Roles, non_sale_lines: Sequence[LineFilter], markers: LineMarkers
) -> dict[str, dict[str, Any]]:
    dataset = sales.dataset
    blank_names = [name for line_filter in non_sale_lines for name in line_filter.blank_columns]
    null_markers = column_rules.collect_null_markers(dataset, blank_names)
    columns = {
        name: column_rules.draft_column(sales, column, roles, null_markers)
        for name, column in dataset.columns.items()
    }
    for name, bound in column_rules.draft_lower_bounds(dataset, roles).items():
        is_positive_count = columns[name]["type"] == "integer" and "above" in bound
        columns[name] |= {"min": 1} if is_positive_count else bound
    for name, statuses in draft_sale_statuses(sales, roles, markers).items():
        columns[name] |= {"sale_statuses": statuses, "allowed": None}
    if roles.time:
        columns[roles.time] |= time_settings.draft_time_column_keys(dataset, roles.time)
    if not non_sale_lines:
        return columns

    is_sale = f"NOT ({format_line_filters(non_sale_lines)})"
    for name, keys in columns.items():
        has_gaps = dataset.columns[name].missing_count or keys["missing"]
        if keys["required"] and has_gaps:
            keys["when"] = is_sale
        if "sale_statuses" in keys and not is_order_status(name):
            # In a ledger, `voids` tells a sale from a fee or a payout, whatever its type is called.
            keys["actions"] = {"unknown_status": "warn"}
            sale_types = set(sales.get_text(dataset.columns[name]))
            keys["sale_statuses"] = [text for text in keys["sale_statuses"] if text in sale_types]
        if name in markers.voids and keys["type"] == "number":
            # The expression compares a flag or a status code as text.
            keys["type"] = "text"
    return columns


def _draft_discount_keys(sales: RowSample, roles: Roles) -> dict[str, Any]:
    terms = infer_discount_terms(sales, roles)
    if terms is None:
        return {}
    is_before_discount = roles.total is not None and not terms.is_included
    return {"discount_unit": terms.unit, "total_before_discount": is_before_discount}


def _draft_price_keys(dataset: Dataset, roles: Roles, history: Sequence[str]) -> dict[str, Any]:
    price_column = dataset.columns.get(roles.price_column or "")
    has_free_items = price_column is not None and (price_column.typed == 0).any()
    can_use_history = roles.time or (roles.product and price_column)
    return {"judge_zero": not has_free_items, "history": history if can_use_history else ()}


def _draft_read_options(dataset: Dataset) -> Reading:
    """Record what these files settled and a later one may not, such as the order of 08/03/2026."""
    choices: dict[str, set[Any]] = {"decimal": set(), "date_order": set()}
    for column in dataset.columns.values():
        if column.conventions:
            choices[FORMAT_SETTING_BY_TYPE[column.type]].update(column.conventions)
    tables = dataset.tables
    choices["sheet"] = {
        table.read_options.sheet if len(table.sheet_names) > 1 else None for table in tables
    }
    choices["header_line"] = {
        0 if table.read_options.header_line == 0 else None for table in tables
    }
    # Unicode identifies itself, whereas a legacy encoding is a guess that the person has now seen.
    encodings = {table.read_options.encoding for table in tables if not table.is_ascii}
    choices["encoding"] = {
        None if encoding is None or encoding.startswith("utf") else encoding
        for encoding in encodings
    }
    agreed_settings = {
        setting: values.pop() for setting, values in choices.items() if len(values) == 1
    }
    return dataset.read_options.with_defaults(Reading.model_validate(agreed_settings))
