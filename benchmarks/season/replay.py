"""Drafts a contract, saves each later day, and injects faults into unsaved copies of the days."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter

import polars as pl

from benchmarks.season.faults import FAULTS, scale_column
from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.services.check_files import check_files
from kiosko_dq.services.check_results import OutputOptions
from kiosko_dq.services.draft_contracts import draft_from_files
from kiosko_dq.services.ingestion import CheckOptions
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.table.dq_columns import LINE
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import has_failed_rule

DRAFT_DAY_COUNT = 6
PRICE_ERRORS = {"×100": 100, "÷100": 0.01, "×10": 10, "÷10": 0.1, "×3": 3}
_FAULTS_PER_DAY = 3
_PRICE_ERROR_SHARE = 0.1
# The header is line 1, so the row at index 0 is line 2.
_FIRST_DATA_LINE = 2


@dataclass
class SeasonReplay:
    home: Path
    options: CheckOptions
    counts: Counter[str] = field(default_factory=Counter)
    flagged_product_counts: list[int] = field(default_factory=list)
    save_seconds: list[float] = field(default_factory=list)
    _fault_names: Iterator[str] = field(default_factory=lambda: cycle(FAULTS))

    @classmethod
    def from_first_days(cls, day_paths: list[Path], home: Path) -> SeasonReplay:
        contract = draft_from_files(day_paths[:DRAFT_DAY_COUNT], AUTO_DETECT, "season").contract
        return cls(home, CheckOptions(ContractFile(to_yaml(contract), (home,)).load(), "unknown"))

    def replay_day(self, day_path: Path, is_scored: bool) -> None:
        """Save one day. If `is_scored`, first check faulty copies of it, and count the results."""
        if is_scored:
            rows = pl.read_csv(day_path, infer_schema=False)
            self._inject_price_errors(rows)
            self._inject_faults(rows)
        start_time = perf_counter()
        result = self._check_file(InputFile.from_path(day_path), save=True)
        self.save_seconds.append(perf_counter() - start_time)
        if not is_scored:
            return
        prices = result.get_price_counts().filter(pl.col("price") > 0)
        flagged_prices = prices.filter("flagged")
        daily_status = SavedSource(RunStore(self.home).load_snapshot(), "season").get_daily_status()
        self.counts.update(
            prices=int(prices["rows"].sum()),
            assessed=int(prices.drop_nulls("off_by")["rows"].sum()),
            flagged=int(flagged_prices["rows"].sum()),
            days=1,
            quiet=daily_status.status == "trust" and not result.summary["unusual"],
        )
        self.flagged_product_counts.append(flagged_prices["product"].n_unique())

    def format_results(self) -> dict[str, str]:
        """Return each measured result by its label."""
        counts = self.counts
        last_days_seconds = median(self.save_seconds[-10:])
        day_30_seconds = median(self.save_seconds[19:29] or self.save_seconds)
        slowdown = last_days_seconds / day_30_seconds
        return {
            "Prices above 0 that are assessed": _format_rate(counts["assessed"], counts["prices"]),
            "Untouched lines flagged": _format_rate(counts["flagged"], counts["prices"]),
            **{f"A planted {name} caught": self._format_recall(name) for name in PRICE_ERRORS},
            "Products to decide on, a median day": f"{median(self.flagged_product_counts):g}",
            "Time for the last ten days, to the ten around day 30": f"{slowdown:.2f}×",
            "Untouched days that are trusted": _format_rate(counts["quiet"], counts["days"]),
            "Day-wide faults named": self._format_recall(*FAULTS),
            **{f"– {name}": self._format_recall(name) for name in FAULTS},
        }

    def _check_file(self, file: InputFile, *, save: bool = False) -> ValidationResult:
        checks = check_files([file], self.options, RunStore(self.home), OutputOptions(save=save))
        return next(checks).result

    def _check_rows(self, rows: pl.DataFrame) -> ValidationResult:
        return self._check_file(InputFile("planted.csv", rows.write_csv().encode()))

    def _inject_price_errors(self, rows: pl.DataFrame) -> None:
        price_column = self.options.rule_set.contract.roles.price or ""
        random_rank = pl.int_range(pl.len()).shuffle(seed=len(self.save_seconds))
        is_selected = random_rank < _PRICE_ERROR_SHARE * pl.len()
        has_price = pl.col(price_column).cast(pl.Float64) > 0
        error_index = pl.when(is_selected, has_price).then(random_rank % len(PRICE_ERRORS))
        error_indexes = rows.select(error_index).to_series()
        factors = pl.Series(PRICE_ERRORS.values(), dtype=pl.Float64).gather(error_indexes)
        faulty_rows = rows.with_columns(scale_column(price_column, pl.lit(factors.fill_null(1))))
        result = self._check_rows(faulty_rows)
        flagged_rows = pl.concat(result.iter_flagged_rows(has_failed_rule("price")))
        caught_indexes = error_indexes.gather(flagged_rows[LINE] - _FIRST_DATA_LINE)
        for index, name in enumerate(PRICE_ERRORS):
            self.counts[f"planted {name}"] += int((error_indexes == index).sum())
            self.counts[f"caught {name}"] += int((caught_indexes == index).sum())

    def _inject_faults(self, rows: pl.DataFrame) -> None:
        roles = self.options.rule_set.contract.roles
        for name in islice(self._fault_names, _FAULTS_PER_DAY):
            fault = FAULTS[name]
            anomalies = self._check_rows(fault.inject(rows, roles)).summary["unusual"]
            self.counts[f"planted {name}"] += 1
            if any(anomaly["kind"] in fault.detected_by for anomaly in anomalies):
                self.counts[f"caught {name}"] += 1

    def _format_recall(self, *names: str) -> str:
        caught_count = sum(self.counts[f"caught {name}"] for name in names)
        planted_count = sum(self.counts[f"planted {name}"] for name in names)
        return _format_rate(caught_count, planted_count)


def _format_rate(count: int, total: int) -> str:
    return f"{count / total:.2%} ({count:,} of {total:,})" if total else "not tried"
