"""Everything that one file is validated against, apart from the source's other files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Approval, Contract, PriceList
from kiosko_dq.ruleset.auxiliary_tables import PRICE_LIST_SCHEMA
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.ruleset.history_counts import HistoryCounts
from kiosko_dq.ruleset.reference_table import ReferenceTable

# The digest hashes the tables' contents instead of their paths. A run records its tolerance.
_KEYS_EXCLUDED_FROM_DIGEST: dict[str, Any] = {
    "references": True,
    "till_totals": True,
    "prices": {"history", "baseline", "tolerance", "list"},
}
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class RuleSet:
    """A contract with the contents of the files that it names, and the source's decisions."""

    contract: Contract
    references: Mapping[str, ReferenceTable] = field(default_factory=dict)
    history: HistoryCounts = field(default_factory=HistoryCounts)
    price_list: pl.DataFrame = field(default_factory=PRICE_LIST_SCHEMA.to_frame)
    decisions: DecisionLog = field(default_factory=DecisionLog)
    price_list_origin: PriceList | None = None
    """The file from which `price_list` was read, if it can be read again by its absolute path."""
    can_withhold_partitions: bool = True
    """Whether exports leave out the partitions that fail a day rule. It is False in a check that
    saves nothing, where only blocking the whole file keeps them from its outputs."""

    @cached_property
    def approvals(self) -> list[Approval]:
        """The price approvals of the contract and of the decisions, unless they are undone."""
        return self.decisions.with_contract_approvals(self.contract.prices.approvals).approvals

    @cached_property
    def has_dated_prices(self) -> bool:
        """Whether the assessment of a price depends on the day of its sale."""
        return (
            any(approval.since or approval.until for approval in self.approvals)
            or any(decision.since for decision in self.decisions.list_active("wrong"))
            or self.price_list["since"].count() > 0
        )

    @cached_property
    def effective_references(self) -> dict[str, ReferenceTable]:
        """The reference tables by column name, with the values that decisions have added."""
        references = {}
        for name, reference in self.references.items():
            # A decision that was made before a rename has the column's former name.
            names = (name, *self.contract.columns[name].aliases)
            added = [
                value for column in names for value in self.decisions.list_added_values(column)
            ]
            references[name] = reference.with_added_values(added)
        return references

    @property
    def products(self) -> pl.Series:
        """The products in the history and in the product column's reference table."""
        products = self.history.sales["product"]
        if reference := self.references.get(self.contract.roles.product or ""):
            return pl.concat([products, reference.values])
        return products

    @cached_property
    def digest(self) -> str:
        """A hash of the rules and the tables' contents. Paths and decisions do not affect it."""
        contract = self.contract
        if self.history.counts.height or self.price_list.height:
            # A contract that names these tables dumps an empty `prices`. One that was only given
            # them must do the same, because it names them once it is saved.
            prices = contract.prices.model_copy(update={"baseline": "stored"})
            contract = contract.model_copy(update={"prices": prices})
        contract_json = contract.model_dump_json(
            exclude=_KEYS_EXCLUDED_FROM_DIGEST, exclude_defaults=True
        )
        hasher = hashlib.sha256(contract_json.encode())
        tables = []
        for name, reference in sorted(self.references.items()):
            tables.append(reference.values.to_frame(name))
            if reference.combinations.width:
                tables.append(pl.DataFrame({name: list(self.contract.references[name].also_match)}))
                tables.append(reference.combinations)
        tables += [self.history.counts.drop("file", "fingerprint"), self.price_list]
        for table in tables:
            hasher.update(table.sort(pl.all()).write_csv().encode())
        return hasher.hexdigest()[:_DIGEST_LENGTH]

    def exclude_history_files(self, *fingerprints: str) -> RuleSet:
        """Drop these files from the history, so that no file is part of its own baseline."""
        if not fingerprints:
            return self
        return replace(self, history=self.history.exclude_files(*fingerprints))
