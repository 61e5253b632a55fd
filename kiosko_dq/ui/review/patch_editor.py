"""The Fix in place editor, which patches the cells of flagged rows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import polars as pl
import streamlit as st

from kiosko_dq.errors import AmbiguousFormatError, ReadError
from kiosko_dq.review.cause_table import list_failing_columns
from kiosko_dq.review.conflict_groups import RowReference
from kiosko_dq.review.suggestions import Suggestion
from kiosko_dq.services.apply_decisions import patch_cells
from kiosko_dq.services.item_rows import load_suggestions
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.table import dq_columns
from kiosko_dq.table.formatting import format_count
from kiosko_dq.ui import access, saved_runs
from kiosko_dq.ui.review.decision_form import DecisionForm, make_widget_key
from kiosko_dq.ui.review.review_state import ReviewState
from kiosko_dq.ui.state import get_state
from kiosko_dq.validation.result import select_source_columns

_ANNOTATION_LABELS = {
    dq_columns.FILE: "File",
    dq_columns.LINE: "Line",
    dq_columns.REASONS: "Why",
    dq_columns.RAW_TEXT: "Broken line",
}
_LEADING_ANNOTATIONS = ("Suggestion", "Why", "Broken line")


@dataclass(frozen=True)
class _CellEdits:
    """The unsaved edits of the rows in one editor. They outlive a change of page."""

    review_state: ReviewState
    row_references: list[RowReference]

    def get_row_edits(self, row_index: int) -> dict[str, str]:
        return self.review_state.cell_edits.get(self.row_references[row_index], {})

    def set_cell(self, row_index: int, column: str, text: str) -> None:
        self.review_state.cell_edits.setdefault(self.row_references[row_index], {})[column] = text

    def fill_suggestions(self, suggestions: list[Suggestion]) -> None:
        """Use each suggestion whose cell the user has not edited."""
        for suggestion in suggestions:
            if suggestion.column not in self.get_row_edits(suggestion.row_index):
                self.set_cell(suggestion.row_index, suggestion.column, suggestion.text)
        self.review_state.editor_revision += 1

    def discard_edits(self) -> None:
        for reference in self.row_references:
            self.review_state.cell_edits.pop(reference, None)
        self.review_state.editor_revision += 1

    def group_by_delivery(self) -> dict[str, dict[int, dict[str, str]]]:
        """Return the edited texts by delivery id, line and column."""
        edits: dict[str, dict[int, dict[str, str]]] = defaultdict(dict)
        for row_index, (delivery_id, line) in enumerate(self.row_references):
            if row_edits := self.get_row_edits(row_index):
                edits[delivery_id][line] = row_edits
        return edits


def render_patch_editor(queue: ReviewQueue, rows: pl.DataFrame, form: DecisionForm) -> None:
    """Draw the flagged `rows` as an editable table, with the buttons that save the edits."""
    review_state = get_state().review
    row_references = rows[[dq_columns.DELIVERY, dq_columns.LINE]].rows()
    edits = _CellEdits(review_state, row_references)
    suggestions = saved_runs.get_or_compute(
        "suggestions", row_references, partial(load_suggestions, queue, rows)
    )
    key = make_widget_key(row_references, review_state.editor_revision, form.list_state.revision)
    _render_grid(rows, edits, suggestions, key=f"editor_{key}")
    with st.container(horizontal=True, vertical_alignment="center"):
        # The click may be what ends the typing. If the button changed then, it would be lost.
        save_edits = partial(_save_edits, queue.saved_source.name, edits, form)
        st.button(
            "Save the fix",
            f"save_{key}",
            on_click=form.queue_action,
            args=[save_edits],
            type="primary",
        )
        if suggestions:
            label = f"Fill in {format_count(len(suggestions), 'suggestion')}"
            st.button(label, on_click=edits.fill_suggestions, args=[suggestions])
        edited_row_count = sum(len(lines) for lines in edits.group_by_delivery().values())
        if edited_row_count:
            st.button("Discard", on_click=edits.discard_edits)
            subject = format_count(edited_row_count, "row is", "rows are")
            st.caption(f"{subject} changed, and not saved yet.")


def _render_grid(
    rows: pl.DataFrame, edits: _CellEdits, suggestions: list[Suggestion], *, key: str
) -> None:
    failing_names = list_failing_columns(rows)
    # Editable columns are keyed by position, because a file may use one of our own headings.
    column_names = {
        str(index): name for index, name in enumerate(select_source_columns(rows).columns)
    }
    cells = {
        column_id: [
            edits.get_row_edits(row_index).get(name, cell)
            for row_index, cell in enumerate(rows[name])
        ]
        for column_id, name in column_names.items()
    }
    annotations = _build_annotations(rows, suggestions)
    # The failing cells come first, because the later columns may be off screen.
    leading_columns = [
        column_id for column_id, name in column_names.items() if name in failing_names
    ]
    leading_columns += [label for label in _LEADING_ANNOTATIONS if label in annotations]

    def record_edits() -> None:
        for row_index, row_edits in st.session_state[key]["edited_rows"].items():
            for column_id, text in row_edits.items():
                edits.set_cell(int(row_index), column_names[column_id], text or "")

    st.data_editor(
        pl.DataFrame(cells, dict.fromkeys(cells, pl.String)).with_columns(**annotations),
        key=key,
        on_change=record_edits,
        hide_index=True,
        placeholder="",
        disabled=list(annotations),
        column_order=list(dict.fromkeys([*leading_columns, *cells, *annotations])),
        column_config=column_names,
    )


def _build_annotations(rows: pl.DataFrame, suggestions: list[Suggestion]) -> dict[str, pl.Series]:
    """Return the read-only columns that have any value, by label."""
    row_suggestions: list[list[str]] = [[] for _ in range(rows.height)]
    for suggestion in suggestions:
        row_suggestions[suggestion.row_index].append(f"{suggestion.text} ({suggestion.reason})")
    annotations = {label: rows[name].cast(pl.String) for name, label in _ANNOTATION_LABELS.items()}
    suggestion_texts = ["; ".join(texts) or None for texts in row_suggestions]
    annotations["Suggestion"] = pl.Series(suggestion_texts, dtype=pl.String)
    return {label: values for label, values in annotations.items() if values.count()}


def _save_edits(source_name: str, edits: _CellEdits, form: DecisionForm) -> None:
    try:
        outcome = patch_cells(
            saved_runs.open_run_store(),
            source_name,
            edits.group_by_delivery(),
            access.get_user_name(),
        )
    except AmbiguousFormatError as error:
        raise ReadError(f"{error.question} Type it so that it reads one way only.") from error
    edits.discard_edits()
    patched_row_count = sum(len(decision.lines) for decision in outcome.decisions)
    if patched_row_count:
        form.record_outcome(f"{format_count(patched_row_count, 'row')} changed.", outcome)
    elif not form.list_state.outcome_message:
        raise ReadError("No cell is changed yet. Double-click one to type in it.")
