"""Measured ratios beside their targets, as a Markdown table."""

from dataclasses import dataclass

TABLE_HEADER = "| Case | Ratio | Measured | Target | Met | From |\n|---|---|--:|---|---|---|"


@dataclass(frozen=True)
class Result:
    description: str
    ratio: float | None
    measurements: str
    """The times or sizes from which the ratio was calculated."""
    at_most: float | None = None
    at_least: float | None = None
    is_met: bool | None = None
    """The outcome of a target that is not a ratio."""

    def to_table_row(self, case_name: str) -> str:
        target, is_met = self._compare_with_target()
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}×"
        outcome = {True: "yes", False: "**no**", None: ""}[is_met]
        cells = [case_name, self.description, ratio, target, outcome, self.measurements]
        return f"| {' | '.join(cells)} |"

    def _compare_with_target(self) -> tuple[str, bool | None]:
        if self.ratio is not None and self.at_most is not None:
            return f"at most {self.at_most:g}×", self.ratio <= self.at_most
        if self.ratio is not None and self.at_least is not None:
            return f"at least {self.at_least:g}×", self.ratio >= self.at_least
        return "", self.is_met
