"""Renders reports and tables as self-contained HTML, with no scripts and no external resources."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from kiosko_dq.reports import messages
from kiosko_dq.reports.row_listing import RowListing
from kiosko_dq.reports.scorecard_view import MAX_LISTED_ROWS, ScorecardView
from kiosko_dq.table import formatting

_TEMPLATES = Environment(
    loader=PackageLoader("kiosko_dq.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(messages=messages, formatting=formatting)


def render_report(view: ScorecardView, quarantined_lines: Sequence[tuple[str, str]] = ()) -> str:
    """Return the scorecard as an HTML document. `quarantined_lines` has locations and reasons."""
    return _TEMPLATES.get_template("scorecard.html").render(
        view=view,
        scorecard=view.scorecard,
        findings=RowListing.from_frame(view.findings_table),
        lines=quarantined_lines,
        stores=view.store_rows[:MAX_LISTED_ROWS],
        store_count=len(view.store_rows),
    )


def render_listing(listing: RowListing) -> str:
    """Return `listing` as an HTML table."""
    return _TEMPLATES.get_template("rows.html").render(listing=listing)


def render_store_table(view: ScorecardView, page: slice) -> str:
    """Return one `page` of `view.store_rows` as a colored HTML table."""
    return _TEMPLATES.get_template("stores.html").render(view=view, stores=view.store_rows[page])
