"""The view model of a scorecard, which the page, the HTML report and the terminal all render."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from typing import Any

import polars as pl

from kiosko_dq.anomalies.daily_status import DailyStatus
from kiosko_dq.anomalies.model import CORRECTION, UNRESOLVED, Anomaly, sort_by_amount
from kiosko_dq.anomalies.partition_counts import RowStates
from kiosko_dq.anomalies.store_names import StoreNames
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Dimension, get_rule_label
from kiosko_dq.reports import messages
from kiosko_dq.reports.store_table import StoreRow, list_store_rows
from kiosko_dq.rules.scorecard import VERDICTS, Scorecard
from kiosko_dq.table.dq_columns import FILE, LINE, REASONS
from kiosko_dq.table.formatting import format_count, format_money, format_percentage
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import DUPLICATE_RULES, IS_QUARANTINED, is_in_partition

MAX_LISTED_ROWS = 50
_USABLE_LABEL = "Usable rows"
_MAX_NAMED_STORES = 5
_MAX_NAMED_BLOCKED_FILES = 5
# With more late files than this, their findings are merged into one line.
_MAX_LATE_FINDINGS = 3


@dataclass(frozen=True)
class RowStateTile:
    """The rows in one state: their amount or, if that is unknown, their number."""

    label: str
    value: str
    caption: str


@dataclass(frozen=True)
class ScorecardView:
    title: str
    details: str
    status: str
    """A file's verdict, or a daily status."""
    headline: str
    contract: Contract
    counts: pl.DataFrame
    """The counts of the partitions in view."""
    anomalies: Sequence[Anomaly] = ()
    notes: Sequence[str] = ()
    """Remarks such as why a file is blocked, or that a run no longer counts."""
    findings: Sequence[dict[str, Any]] = ()
    missing_stores: Sequence[str] = ()
    usual_scores: dict[Dimension, float] = field(default_factory=dict)
    store_names: StoreNames = field(default_factory=StoreNames)

    @classmethod
    def from_result(
        cls,
        result: ValidationResult,
        contract: Contract,
        store: str | None = None,
        notes: Sequence[str] = (),
        subject: str = "the file",
        day: date | None = None,
        *,
        include_amounts: bool = False,
    ) -> ScorecardView:
        """Build the view of validated files, optionally limited to one `store` and one `day`.

        For a file that is not saved, `include_amounts` costs another pass over its rows.
        """
        summary = result.summary
        counts = result.counts_with_metrics if include_amounts else result.counts
        if store:
            counts = counts.filter(store=store)
        if day:
            counts = counts.filter((pl.col("day") == day).fill_null(True))
        scorecard = Scorecard.from_counts(counts)
        store_names = StoreNames.from_counts(counts)
        # Findings describe whole files, so a view of part of a file has none.
        findings = []
        if counts.height == result.counts.height:
            hidden_kinds = {anomaly["kind"] for anomaly in summary["unusual"]} | {"repeated_key"}
            findings = [
                finding for finding in summary["findings"] if finding["rule"] not in hidden_kinds
            ]
        return cls(
            title=f"{summary['file']}, {store_names.format_store(store)}"
            if store
            else summary["file"],
            details=_format_file_details(summary, contract, scorecard),
            status=scorecard.verdict,
            headline=messages.format_headline(scorecard, subject),
            contract=contract,
            counts=counts,
            anomalies=_collect_anomalies(result, store),
            notes=[*summary["blocked"], *summary["notes"], *notes],
            findings=findings,
            store_names=store_names,
        )

    @classmethod
    def from_daily_status(
        cls, daily_status: DailyStatus, notes: Sequence[str] = ()
    ) -> ScorecardView:
        """Build the view of one saved day."""
        counts = daily_status.counts
        title_parts = [daily_status.contract.name]
        if daily_status.day:
            title_parts.append(f"{daily_status.day:%A} {daily_status.day}")
        if daily_status.store:
            title_parts.append(daily_status.store_names.format_store(daily_status.store))
        details = format_count(counts["id"].n_unique(), "file")
        if history_day_count := daily_status.history_day_count:
            details += f", compared with {format_count(history_day_count, 'earlier day')}"
        blocked_files = (
            counts.filter(blocked=1).select("file", "block_reason").unique().sort("file")
        )
        blocked_notes = [
            f"{file_name}: {reason}"
            for file_name, reason in blocked_files.head(_MAX_NAMED_BLOCKED_FILES).iter_rows()
        ]
        return cls(
            title=", ".join(title_parts),
            details=f"From {details}.",
            status=daily_status.status,
            headline=messages.format_daily_headline(daily_status),
            contract=daily_status.contract,
            counts=counts,
            anomalies=daily_status.anomalies,
            notes=[*blocked_notes, *daily_status.notes, *notes],
            missing_stores=daily_status.missing_stores,
            usual_scores=daily_status.usual_scores,
            store_names=daily_status.store_names,
        )

    @property
    def banner(self) -> messages.Notice:
        if self.is_day:
            return messages.BANNERS[self.status]
        return messages.get_file_banner(self.scorecard)

    @cached_property
    def scorecard(self) -> Scorecard:
        return Scorecard.from_counts(self.counts)

    @property
    def is_day(self) -> bool:
        """Whether `status` is a daily status, and not a file's verdict."""
        return self.status not in VERDICTS

    @property
    def reasons(self) -> list[Anomaly]:
        """The anomalies to list below the headline, which may already state one."""
        return [anomaly for anomaly in self.anomalies if anomaly.text not in self.headline]

    @property
    def assessed_dimensions(self) -> list[Dimension]:
        dimensions = self.scorecard.dimensions
        return [dimension for dimension, score in dimensions.items() if score.assessed]

    @property
    def has_amounts(self) -> bool:
        return bool(self.contract.roles.price_column) and "revenue" in self.counts

    @property
    def row_state_tiles(self) -> list[RowStateTile]:
        """The accepted, the quarantined and the duplicate rows, apart."""
        states = RowStates.from_counts(self.counts)

        def build_tile(label: str, row_count: int, amount: float, outcome: str) -> RowStateTile:
            rows = format_count(row_count, "row")
            if not self.has_amounts:
                return RowStateTile(label, rows, outcome.capitalize())
            value = format_money(amount, self.contract.currency)
            caption = f"{rows} {outcome}"
            if amount < 0:
                caption += ", net of negative lines"
            return RowStateTile(label, value, caption)

        accepted_label = "Revenue" if self.has_amounts else "Accepted"
        return [
            build_tile(accepted_label, states.accepted_count, states.accepted_amount, "counted"),
            build_tile(
                "Quarantined", states.unresolved_count, states.unresolved_amount, "to review"
            ),
            build_tile("Duplicates", states.duplicate_count, states.duplicate_amount, "dropped"),
        ]

    @property
    def key_metrics(self) -> dict[str, str]:
        """The headline metrics by label, for an output that has no `row_state_tiles`."""
        row_states = RowStates.from_counts(self.counts) if self.has_amounts else None
        return format_key_metrics(self.scorecard, self.contract, row_states)

    @property
    def secondary_metrics(self) -> dict[str, str]:
        """The metrics by label that `row_state_tiles` do not show."""
        metrics = format_key_metrics(self.scorecard, self.contract, None)
        metrics.pop(messages.AMOUNT_LABELS["counted_twice"], None)
        if self.is_day and self.scorecard.duplicates:
            # Dropped duplicates lower this share, although they take nothing from the day.
            del metrics[_USABLE_LABEL]
        return metrics

    @cached_property
    def store_rows(self) -> list[StoreRow]:
        """A row for each store, the missing ones included, the worst first."""
        return list_store_rows(
            self.counts,
            self.anomalies,
            missing_stores=self.missing_stores,
            store_names=self.store_names,
        )

    @property
    def store_coverage_text(self) -> str:
        """Which stores have sales, and which lack them. Empty for a source with a single store."""
        sent_stores = sorted(set(self.counts["store"].drop_nulls()) - set(self.missing_stores))
        if len(sent_stores) < 2 and not self.missing_stores:
            return ""
        if len(sent_stores) > _MAX_NAMED_STORES:
            text = f"Sent: {format_count(len(sent_stores), 'store')}."
        else:
            text = f"Sent: {self.store_names.format_stores(sent_stores) or 'none'}."
        if self.missing_stores:
            missing = self.store_names.format_stores(self.missing_stores, MAX_LISTED_ROWS)
            text += f" Missing: {missing}."
        return text

    @property
    def findings_table(self) -> pl.DataFrame:
        """A display table of the findings or, if there are none, of the failed rules' counts."""
        if self.findings:
            rows = self._list_finding_rows()
            return pl.DataFrame(rows, ["Finding", "Rows", "Action"], orient="row")
        hidden_labels = {get_rule_label(anomaly.kind) for anomaly in self.anomalies}
        if self.is_day:
            # A day rule that one file failed may pass once the day's other files are included.
            hidden_labels |= {kind.label for kind in RULE_KINDS.values() if kind.scope == "day"}
        causes = messages.count_causes_by_label(self.scorecard)
        cause_rows = [cause for cause in causes.items() if cause[0] not in hidden_labels]
        return pl.DataFrame(cause_rows, ["Finding", "Count"], orient="row")

    def _list_finding_rows(self) -> list[tuple[str, int | None, str]]:
        late_findings = [finding for finding in self.findings if finding["rule"] == "late"]
        merges_late = len(late_findings) > _MAX_LATE_FINDINGS
        rows = [
            (finding["message"], finding["rows"], _describe_action(finding))
            for finding in self.findings
            if not (merges_late and finding["rule"] == "late")
        ][:MAX_LISTED_ROWS]
        if merges_late:
            message = (
                f"the newest sale was over {self.contract.freshness_hours:g} h old: "
                f"{self.format_caption('freshness')}"
            )
            rows.append((message, None, late_findings[0]["action"]))
        return rows

    def needs_attention(self, dimension: Dimension) -> bool:
        """Return whether to highlight `dimension`. For a day, a reason must concern it."""
        has_failures = self.scorecard.dimensions[dimension].flagged > 0
        if not self.is_day or not has_failures:
            return has_failures
        kinds = {anomaly.kind for anomaly in self.anomalies}
        if any(
            anomaly.kind == "faults" and (anomaly.column or "freshness") == dimension
            for anomaly in self.anomalies
        ):
            return True
        if dimension == "uniqueness":
            return CORRECTION in kinds
        return dimension != "freshness" and UNRESOLVED in kinds

    def format_usual_score(self, dimension: Dimension) -> str:
        """Return a phrase such as `Usually 99.0%`, or an empty string if that is unknown."""
        if dimension not in self.usual_scores:
            return ""
        return f"Usually {format_percentage(self.usual_scores[dimension])}"

    def format_caption(self, dimension: Dimension) -> str:
        """Return the flagged count of `dimension`, or the reason why it is not assessed."""
        score = self.scorecard.dimensions[dimension]
        if not score.assessed:
            is_blocked = not self.scorecard.dimensions["validity"].assessed
            return messages.explain_not_assessed(dimension, self.contract, is_blocked=is_blocked)
        if dimension != "freshness":
            return messages.format_flagged_count(score, "row")
        # Freshness is assessed once for each store of each file.
        unit = (
            "store"
            if score.assessed <= self.counts["store"].drop_nulls().n_unique()
            else "delivery"
        )
        return messages.format_flagged_count(score, unit)


def format_file_prefix(delivery_result: ValidationResult) -> str:
    """Return the prefix of an anomaly's text in a view of several files."""
    return f"{delivery_result.summary['file']}: "


def format_key_metrics(
    scorecard: Scorecard, contract: Contract, row_states: RowStates | None
) -> dict[str, str]:
    """Return the headline metrics by label. An amount that was not assessed is left out."""
    metrics = {_USABLE_LABEL: messages.format_score(scorecard.usable)}
    if row_states:
        metrics["Revenue"] = format_money(row_states.accepted_amount, contract.currency)
        metrics["Quarantined"] = format_money(row_states.unresolved_amount, contract.currency)
    amount_columns = []
    if scorecard.dimensions["accuracy"].assessed:
        amount_columns += ["overcharged", "undercharged"]
    if contract.roles.price_column and scorecard.dimensions["uniqueness"].assessed:
        amount_columns.append("counted_twice")
    for column in amount_columns:
        label = messages.AMOUNT_LABELS[column]
        metrics[label] = format_money(scorecard.money[column], contract.currency)
    return metrics


def list_quarantined_lines(
    result: ValidationResult,
    store: str | None = None,
    day: date | None = None,
    limit: int = MAX_LISTED_ROWS,
) -> list[tuple[str, str]]:
    """Return the location and the reasons of the first `limit` quarantined rows."""
    predicate = IS_QUARANTINED & is_in_partition(store, day)
    lines = []
    for rows in result.iter_flagged_rows(predicate, slice(limit)):
        for row in rows.iter_rows(named=True):
            location = f"{row[FILE]} {row[LINE]}" if FILE in row else str(row[LINE])
            lines.append((location, row[REASONS]))
    return lines


def _describe_action(finding: dict[str, Any]) -> str:
    """Return the finding's action. A duplicate is set aside too, but it waits for nobody."""
    is_dropped = finding["action"] == "quarantine" and finding["rule"] in DUPLICATE_RULES
    return "drop" if is_dropped else str(finding["action"])


def _format_file_details(summary: dict[str, Any], contract: Contract, scorecard: Scorecard) -> str:
    arrival = "at an unknown time"
    if summary["arrival"]:
        arrival = f"{datetime.fromisoformat(summary['arrival']):%Y-%m-%d %H:%M} UTC"
    tolerance = messages.format_tolerance(summary["tolerance"])
    if summary["tolerance"] != contract.prices.tolerance:
        tolerance += " (a what-if)"
    details = f"Arrived {arrival}. Contract {contract.name}, tolerance {tolerance}."
    if scorecard.accepted and not summary["volume"]["judged"]:
        details += (
            " Volume is not assessed: it needs three other days of the store, of 5 rows or more."
        )
    return details


def _collect_anomalies(result: ValidationResult, store: str | None) -> list[Anomaly]:
    """Return the anomalies of all deliveries in `result` that concern `store`, if one is given."""
    delivery_results = result.delivery_results
    anomalies = []
    for delivery_result in delivery_results:
        prefix = format_file_prefix(delivery_result) if len(delivery_results) > 1 else ""
        anomalies += [
            replace(anomaly, text=prefix + anomaly.text)
            for anomaly in _read_anomalies(delivery_result)
            if not store or store in anomaly.stores
        ]
    return sort_by_amount(anomalies)


def _read_anomalies(delivery_result: ValidationResult) -> list[Anomaly]:
    """Return a delivery's anomalies. Only a result that is still in memory has their series."""
    in_memory = {anomaly.text: anomaly for anomaly in getattr(delivery_result, "anomalies", ())}
    return [
        in_memory.get(stored["text"])
        or Anomaly(stored["kind"], stored["text"], tuple(stored["stores"]), stored["money"])
        for stored in delivery_result.summary["unusual"]
    ]
