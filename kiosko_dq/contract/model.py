"""The contract model: what a source's files must hold, and the action when they do not.

Field names are the YAML keys, which `docs/contract.md` describes.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

import polars as pl
from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    Tag,
    create_model,
    model_validator,
)

from kiosko_dq.contract.expressions.row_expression import ANY_DATE as ANY_DATE
from kiosko_dq.contract.expressions.row_expression import (
    RowExpression,
    compile_product_rule,
    compile_sql,
    compile_time_order_rule,
)
from kiosko_dq.contract.expressions.syntax import ExpressionError
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Action
from kiosko_dq.table.parser import DTYPES, CellType
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.strict_model import StrictModel
from kiosko_dq.table.table import normalize_column_name
from kiosko_dq.table.time_zones import is_supported_zone

CONTRACT_FORMAT = 1
_PERCENT_HEADING = re.compile(r"[%％]|pct|per ?cent", re.IGNORECASE)
DEFAULT_LOOK_BACK_DAYS = 30
MAX_NAME_LENGTH = 64

Markers = dict[str, tuple[str, ...]]
"""Maps column names to marker values, which are compared as text in any case."""
UNION_TAGS = ("[markers]", "[expression]")
"""Pydantic puts these in an error's location, although they are not keys."""
Condition = Annotated[
    Annotated[Markers, Tag("[markers]")] | Annotated[str, Tag("[expression]")],
    Discriminator(lambda value: "[expression]" if isinstance(value, str) else "[markers]"),
]
"""Selects rows, by marker values or by a SQL expression."""
UNLESS_NEGATIVE_PREFIX = "+"
"""Before a void marker, this prefix exempts the rows with a negative quantity or price."""

Bound = int | float | date
DiscountUnit = Literal["amount", "percent", "fraction"]
LoadMode = Literal["append", "merge", "replace"]
NUMERIC_TYPES: tuple[CellType, ...] = ("integer", "number")
TEMPORAL_TYPES: tuple[CellType, ...] = ("date", "timestamp")
ROLE_TYPES: dict[str, tuple[CellType, ...]] = {
    "quantity": NUMERIC_TYPES,
    "price": NUMERIC_TYPES,
    "total": NUMERIC_TYPES,
    "discount": NUMERIC_TYPES,
    "time": TEMPORAL_TYPES,
}
"""The column types that a role accepts. The other roles accept any type."""


def _validate_pattern(pattern: str) -> str:
    try:
        for variant in (pattern, f"^(?:{pattern})$"):
            pl.Series([""]).str.contains(variant)
    except pl.exceptions.PolarsError as error:
        detail = next((line for line in str(error).splitlines() if line.startswith("error:")), "")
        raise ValueError(
            f"this is not a usable regular expression{detail.removeprefix('error')}. "
            "Write one such as Q[0-9]{3}"
        ) from error
    return pattern


def _validate_time_zone(name: str) -> str:
    if not is_supported_zone(name):
        raise ValueError("use a name such as UTC, Europe/Madrid or America/New_York")
    return name


def _validate_source_name(name: str) -> str:
    """Accept only a `name` that is safe as a directory name."""
    if len(name) > MAX_NAME_LENGTH or not name.replace("_", "").replace("-", "").isalnum():
        raise ValueError(f"use up to {MAX_NAME_LENGTH} letters, digits, - and _")
    return name


def _validate_column_actions(actions: dict[str, Action]) -> dict[str, Action]:
    cell_kinds = [name for name, kind in RULE_KINDS.items() if kind.scope == "cell"]
    for name, action in actions.items():
        if name not in cell_kinds:
            raise ValueError(f"{name} is not a column's rule. Use one of: {', '.join(cell_kinds)}")
        allowed_actions = RULE_KINDS[name].actions
        if action not in allowed_actions:
            raise ValueError(f"{name} cannot be {action}. Use {' or '.join(allowed_actions)}")
    return actions


def _validate_role_names(role_names: tuple[str, ...]) -> tuple[str, ...]:
    for name in role_names:
        if name not in Roles.model_fields:
            raise ValueError(f"{name} is not a role. Use one of: {', '.join(Roles.model_fields)}")
    return role_names


class Column(StrictModel):
    """The type of one column, and the rules for its cells."""

    type: CellType = "text"
    aliases: tuple[str, ...] = ()
    """Other names that a file may use for this column."""
    required: bool = False
    """The column must be in the file, and have a value in every row."""
    min: Bound | None = None
    max: Bound | None = None
    above: Bound | None = None
    below: Bound | None = None
    pattern: Annotated[str, AfterValidator(_validate_pattern)] | None = None
    allowed: tuple[str, ...] | None = None
    sale_statuses: tuple[str, ...] = ()
    """The values of this status column that mark a sale, besides the common ones such as `Paid`."""
    missing: tuple[str, ...] = ()
    """The cell values that mean null."""
    time_from: str | None = None
    """The column that holds this timestamp's time of day."""
    zone_from: str | None = None
    """The column that names this timestamp's time zone."""
    per_order: bool = False
    """The value is written on an order's first line only, and applies to all of its lines."""
    when: Condition = Field(default_factory=dict)
    """Selects the rows in which `required`, the bounds, `pattern` and `allowed` apply."""
    notes: str | None = None
    actions: Annotated[dict[str, Action], AfterValidator(_validate_column_actions)] = Field(
        default_factory=dict
    )

    @property
    def bounds(self) -> dict[str, Bound]:
        """The bounds that are set, by key."""
        bounds = {"min": self.min, "max": self.max, "above": self.above, "below": self.below}
        return {key: bound for key, bound in bounds.items() if bound is not None}

    def parse_allowed_values(self) -> list[Any]:
        """Return the `allowed` values, converted to this column's type."""
        converters: dict[str, Any] = {"integer": int, "number": float, "date": date.fromisoformat}
        convert = converters.get(self.type, str)
        return [convert(value) for value in self.allowed or ()]

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        bounds = self.bounds
        for bound in bounds.values():
            if not _is_representable(bound):
                raise ValueError(f"the bound {bound} is too large to be a limit. Leave it out")
            if self.type not in (TEMPORAL_TYPES if isinstance(bound, date) else NUMERIC_TYPES):
                raise ValueError(f"the bound {bound} does not suit type {self.type}. Change either")
        lower_bounds: list[Any] = [bounds[key] for key in ("min", "above") if key in bounds]
        upper_bounds: list[Any] = [bounds[key] for key in ("max", "below") if key in bounds]
        if lower_bounds and upper_bounds and max(lower_bounds) > min(upper_bounds):
            raise ValueError("the lower end of the range is above the upper end. Swap them")
        return self

    @model_validator(mode="after")
    def _validate_rules_for_type(self) -> Self:
        if self.pattern is not None and self.type != "text":
            raise ValueError("a pattern needs the type text")
        if (self.time_from or self.zone_from) and self.type != "timestamp":
            raise ValueError("a time of day or a zone from another column needs the type timestamp")
        if self.allowed is not None and self.type == "timestamp":
            raise ValueError("a list of allowed values does not suit a timestamp. Use bounds")
        try:
            pl.Series(self.parse_allowed_values(), dtype=DTYPES[self.type])
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"every allowed value must be of type {self.type}") from error
        return self


def _is_representable(bound: Bound) -> bool:
    """Return whether `bound` fits in an Int64, or is a date that survives a time zone shift."""
    if isinstance(bound, date):
        return date.min.year < bound.year < date.max.year
    return abs(bound) < 2**63


class Roles(StrictModel):
    """Names the column that plays each role in a sale."""

    store: str | None = None
    product: str | None = None
    quantity: str | None = None
    price: str | None = None
    time: str | None = None
    order: str | None = None
    """Groups lines into orders, which distinguishes a duplicated batch from a second item."""
    total: str | None = None
    """The line's amount. With no `price` role, the unit price is this over the quantity."""
    discount: str | None = None
    """An amount or a percentage off the line, which explains a low price."""
    name: str | None = None
    """The product's display name."""
    store_name: str | None = None
    """The store's display name."""

    @property
    def price_column(self) -> str | None:
        """The column from which unit prices are derived."""
        return self.price or self.total


class Key(StrictModel):
    """The columns that identify a row, and the scope in which they are unique."""

    columns: Annotated[tuple[str, ...], Field(min_length=1)]
    per_store: bool = False
    per_day: bool = False
    per_file: bool = False
    """The numbering restarts in each file, so files are compared as if there were no key."""
    resend_may_change: tuple[str, ...] = ()
    look_back_days: Annotated[NonNegativeInt, Field(le=36_500)] = DEFAULT_LOOK_BACK_DAYS
    """With 0, no file is compared with another."""


class Reference(StrictModel):
    """The table that lists the valid values of a column."""

    file: str
    column: str | None = None
    """The table's column. The default is the column of the same name."""
    also_match: dict[str, str] = Field(default_factory=dict)
    """Maps further contract columns to the table's columns, which must match in the same row."""


class RowRule(StrictModel):
    """A rule on one row: a SQL `expression`, or one of two shorthands that test `column`."""

    name: str | None = None
    expression: str | None = None
    column: str | None = None
    """The column that a failure is attributed to. For an expression, the default is its first."""
    equals_product_of: tuple[str, str] | None = None
    within: NonNegativeFloat = 0.01
    not_before: str | None = None
    when: Condition = Field(default_factory=dict)
    action: Action | None = None

    @property
    def reason(self) -> str:
        """The text that is shown for a row that fails the rule."""
        if self.equals_product_of:
            reason = f"{self.column} is not {' × '.join(self.equals_product_of)}"
        elif self.not_before:
            reason = f"{self.column} is before {self.not_before}"
        else:
            reason = f"{' '.join((self.expression or '').split())} is false"
        return f"{self.name}: {reason}" if self.name else reason

    def compile(self, column_types: Mapping[str, CellType]) -> RowExpression:
        """Return the predicate that is true for a row that passes the rule."""
        if self.column and self.equals_product_of:
            return compile_product_rule(self.column, self.equals_product_of, self.within)
        if self.column and self.not_before:
            return compile_time_order_rule(self.column, self.not_before, column_types)
        return compile_sql(self.expression or "", column_types)

    @model_validator(mode="after")
    def _require_one_test(self) -> Self:
        if [self.expression, self.equals_product_of, self.not_before].count(None) != 2:
            raise ValueError("give exactly one of expression, equals_product_of and not_before")
        if self.expression is None and not self.column:
            raise ValueError("give the column that the rule tests")
        return self


class Approval(StrictModel):
    """An approved price: `new` replaces the reference price, and `normal` is valid beside it."""

    product: str
    price: PositiveFloat
    kind: Literal["new", "normal"] = "new"
    since: date | None = None
    until: date | None = None
    """The last day on which a `normal` price is valid."""
    stores: tuple[str, ...] = ()
    """The stores in which a `normal` price is valid. Empty means all stores."""
    by: str | None = None
    at: datetime | None = None

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if self.kind == "new" and self.since is None:
            raise ValueError("a new price needs its first day, such as since: 2026-08-15")
        if self.kind == "new" and (self.until or self.stores):
            raise ValueError("until and stores need kind: normal")
        if self.since and self.until and self.until < self.since:
            raise ValueError(f"until ({self.until}) is before since ({self.since}). Swap them")
        return self


class PriceList(StrictModel):
    """A table of list prices. A column that is not named here is detected."""

    file: str
    product: str | None = None
    price: str | None = None
    store: str | None = None
    since: str | None = None


class Prices(StrictModel):
    """The settings and inputs of the price check."""

    tolerance: NonNegativeFloat = 0.5
    judge_zero: bool = True
    """False where a price of 0 marks a free item or a stock correction."""
    history: tuple[str, ...] = ()
    """The sales files from which the baseline is computed."""
    baseline: str | None = None
    """A Parquet file of history counts, as saving a source writes it."""
    approvals: tuple[Approval, ...] = ()
    learn: bool = True
    """Whether the accepted rows of earlier days are added to the baseline."""
    list: PriceList | None = None
    open_priced: tuple[str, ...] = ()
    """The products that have no fixed price, in addition to those that are detected."""
    fixed_priced: tuple[str, ...] = ()
    """The products whose price is assessed however many prices they have had."""


class Volume(StrictModel):
    """The smallest deviations from the usual row count, as fractions, that are anomalies."""

    below: Annotated[float, Field(gt=0, le=1)] = 0.4
    above: PositiveFloat = 2.0


class ControlTotals(StrictModel):
    """A table of each store's revenue by day. A column that is not named here is detected."""

    file: str
    store: str | None = None
    day: str | None = None
    total: str | None = None


_ACTION_FIELDS: dict[str, Any] = {
    name: (Literal[kind.actions], kind.actions[0])
    for name, kind in RULE_KINDS.items()
    if len(kind.actions) > 1
}
Actions: Any = create_model("Actions", __base__=StrictModel, **_ACTION_FIELDS)


class _ColumnMention(NamedTuple):
    """One use of a column's name in a contract."""

    key_path: str
    column_name: str
    allowed_types: tuple[CellType, ...] = ()
    """Empty where any type is allowed."""


class Contract(StrictModel):
    """The declared schema and rules of one source."""

    format: int = CONTRACT_FORMAT
    name: Annotated[str, AfterValidator(_validate_source_name)]
    description: str | None = None
    columns: Annotated[dict[str, Column], Field(min_length=1)]
    roles: Roles = Roles()
    unconfirmed: Annotated[tuple[str, ...], AfterValidator(_validate_role_names)] = ()
    """The roles that a draft could not determine, and that nobody has confirmed."""
    currency: Annotated[str, Field(max_length=8)] | None = None
    total_before_discount: bool = False
    """Whether the discount must still be subtracted from the `total` role."""
    discount_unit: DiscountUnit | None = None
    """How the `discount` role is written. By default, its column's name decides."""
    returns: Condition = Field(default_factory=dict)
    """Selects the rows whose amount is refunded, whatever its sign."""
    voids: Condition = Field(default_factory=dict)
    """Selects the rows that were cancelled, and have no amount."""
    stores: tuple[str, ...] = ()
    """The stores that are expected every day, in addition to those that nearly always send."""
    key: Key | None = None
    load_mode: LoadMode = "append"
    """Whether a later file adds rows, also replaces rows by key, or replaces its partitions."""
    references: dict[str, Reference] = Field(default_factory=dict)
    rules: tuple[RowRule, ...] = ()
    prices: Prices = Prices()
    freshness_hours: Annotated[PositiveFloat, Field(le=1_000_000)] = 24
    volume: Volume = Volume()
    till_totals: ControlTotals | None = None
    time_zone: Annotated[str, AfterValidator(_validate_time_zone)] = "UTC"
    day_starts_at: Annotated[int, Field(ge=-23, le=23)] = 0
    """The hour at which a business day starts. A negative hour is on the previous date."""
    reading: Reading = AUTO_DETECT
    max_quarantined: Annotated[float, Field(ge=0, le=1)] | None = None
    """The fraction of quarantined rows above which the whole file is blocked."""
    max_unresolved: Annotated[float, Field(ge=0, le=1)] = 0.01
    """The largest quarantined fraction of a day's rows, and of its amount, for status `trust`."""
    actions: Actions = Actions()

    @property
    def look_back_days(self) -> int:
        """The number of business days within which two files are compared for duplicates."""
        return self.key.look_back_days if self.key else DEFAULT_LOOK_BACK_DAYS

    @property
    def compares_keys(self) -> bool:
        """Whether a key that another file also has marks a duplicate."""
        return bool(self.key and self.key.look_back_days and not self.key.per_file)

    @property
    def has_rate_discount(self) -> bool:
        """Whether the `discount` role holds percentages or fractions, and not amounts."""
        if self.discount_unit is None:
            return bool(_PERCENT_HEADING.search(self.roles.discount or ""))
        return self.discount_unit != "amount"

    @property
    def column_types(self) -> dict[str, CellType]:
        return {name: column.type for name, column in self.columns.items()}

    def list_condition_columns(self, condition: Condition) -> list[str]:
        """Return the columns that `condition` reads."""
        if isinstance(condition, str):
            return compile_sql(condition, self.column_types).column_names
        return list(condition)

    def get_action(self, kind: str, column: str | None = None) -> Action:
        """Return the action for the rule `kind`. An override on `column` takes precedence."""
        column_actions = self.columns[column].actions if column in self.columns else {}
        default_action: Action = getattr(self.actions, kind, RULE_KINDS[kind].actions[0])
        return column_actions.get(kind, default_action)

    @model_validator(mode="before")
    @classmethod
    def _validate_format(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if str(data.get("format", CONTRACT_FORMAT)) != str(CONTRACT_FORMAT):
            raise ValueError(
                f"format: this release reads format {CONTRACT_FORMAT}, not {data['format']}. "
                "Upgrade Kiosko DQ, or correct the number"
            )
        return data

    @model_validator(mode="after")
    def _validate_column_mentions(self) -> Self:
        for key_path, name, allowed_types in self._iter_column_mentions():
            if name not in self.columns:
                raise ValueError(
                    f"{key_path}: {name} is not under columns. Add it, or fix the name"
                )
            if allowed_types and self.columns[name].type not in allowed_types:
                raise ValueError(f"{key_path}: {name} must have type {' or '.join(allowed_types)}")
        return self

    @model_validator(mode="after")
    def _validate_column_names(self) -> Self:
        owners: dict[str, str] = {}
        for name in self.columns:
            is_ambiguous = owners.setdefault(normalize_column_name(name), name) != name
            if is_ambiguous or not name.strip() or name == "dq_line":
                raise ValueError(f"columns: '{name}' cannot be told from another. Rename it")
        for name, column in self.columns.items():
            for alias in column.aliases:
                if not alias.strip():
                    raise ValueError(f"columns.{name}.aliases: an alias cannot be empty")
                owner = owners.setdefault(normalize_column_name(alias), name)
                if owner != name:
                    raise ValueError(
                        f"columns.{name}.aliases: {alias} already names the column {owner}. "
                        "Remove one of them"
                    )
        return self

    @model_validator(mode="after")
    def _validate_expressions(self) -> Self:
        expressions = dict(self._iter_conditions())
        for rule_number, rule in enumerate(self.rules, 1):
            if rule.expression is not None:
                expressions[f"rules.{rule_number}.expression"] = rule.expression
        for key_path, expression in expressions.items():
            if isinstance(expression, str):
                try:
                    compile_sql(expression, self.column_types)
                except ExpressionError as error:
                    raise ValueError(f"{key_path}: {error}") from error
        return self

    @model_validator(mode="after")
    def _validate_dependencies(self) -> Self:
        if self.key and self.key.per_store and not self.roles.store:
            raise ValueError("key.per_store: set the store role first")
        if self.key and self.key.per_day and not self.roles.time:
            raise ValueError("key.per_day: set the time role first")
        if not self.roles.order and any(column.per_order for column in self.columns.values()):
            raise ValueError("roles.order: set this role, which a first-line-only column needs")
        has_dated_approval = any(
            approval.since or approval.until for approval in self.prices.approvals
        )
        if has_dated_approval and not self.roles.time:
            raise ValueError("prices.approvals: a price from a date needs the time role")
        if self.load_mode == "merge" and not self.compares_keys:
            raise ValueError(
                "load_mode: merge needs a key that identifies a row across files. "
                "Set one, or use append"
            )
        if self.roles.store_name and not self.roles.store:
            raise ValueError("roles.store_name: set the store role first")
        return self

    def _iter_column_mentions(self) -> Iterator[_ColumnMention]:
        for role, name in self.roles.model_dump(exclude_none=True).items():
            yield _ColumnMention(f"roles.{role}", name, ROLE_TYPES.get(role, ()))
        if self.key:
            for name in self.key.columns:
                yield _ColumnMention("key.columns", name)
            for name in self.key.resend_may_change:
                yield _ColumnMention("key.resend_may_change", name)
        for name, reference in self.references.items():
            yield _ColumnMention("references", name)
            for matched_name in reference.also_match:
                yield _ColumnMention(f"references.{name}.also_match", matched_name)
        for name, column in self.columns.items():
            for key in ("time_from", "zone_from"):
                if other_name := getattr(column, key):
                    yield _ColumnMention(f"columns.{name}.{key}", other_name, ("text",))
        for key_path, condition in self._iter_conditions():
            if isinstance(condition, dict):
                for name in condition:
                    yield _ColumnMention(key_path, name)
        for rule_number, rule in enumerate(self.rules, 1):
            allowed_types: tuple[CellType, ...] = ()
            if rule.expression is None:
                allowed_types = TEMPORAL_TYPES if rule.not_before else NUMERIC_TYPES
            for operand in (rule.column, *(rule.equals_product_of or [rule.not_before])):
                if operand is not None:
                    yield _ColumnMention(f"rules.{rule_number}", operand, allowed_types)

    def _iter_conditions(self) -> Iterator[tuple[str, Condition]]:
        """Yield every condition with its key path."""
        for name, column in self.columns.items():
            yield f"columns.{name}.when", column.when
        yield "returns", self.returns
        yield "voids", self.voids
        for rule_number, rule in enumerate(self.rules, 1):
            yield f"rules.{rule_number}.when", rule.when
