"""The panels of the Review page: the toolbar, the list of items, and the selected items."""

from dataclasses import replace
from functools import partial

import polars as pl
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from kiosko_dq.reports import price_charts, review_report
from kiosko_dq.review.review_items import KEEP_PREFIX, ReviewItem
from kiosko_dq.review.suggestions import find_nearest_codes
from kiosko_dq.services.review_queue import ReviewQueue, load_review_queue
from kiosko_dq.services.selection import SelectionRequest
from kiosko_dq.services.store_files import zip_store_files
from kiosko_dq.ui import saved_runs
from kiosko_dq.ui.components import downloads, feedback, icons, widgets
from kiosko_dq.ui.review import queries, row_panel
from kiosko_dq.ui.review.decision_form import DecisionForm, make_widget_key
from kiosko_dq.ui.review.review_state import ListState
from kiosko_dq.ui.review.selectable_list import render_search_box, render_selectable_list
from kiosko_dq.ui.state import get_state, render_bound_widget

OPEN_TAB = "Open"
CLOSED_TAB = "Closed"
LOG_TAB = "Decisions"
COMMITS_TAB = "All changes"
_MAX_KNOWN_VALUE_OPTIONS = 2_000
_MAX_DAMAGE_MESSAGES = 3


def render_empty_state() -> None:
    widgets.render_headline("Nothing is saved yet, so nothing is open.")
    st.write(
        "Save a day's files, and whatever needs a decision is listed here: one item for each "
        "cause, across days and stores. History has a synthetic month to look at."
    )
    with st.container(horizontal=True):
        st.page_link(widgets.get_page_path("scorecard"), label="Save on the Scorecard")
        st.page_link(widgets.get_page_path("history"), label="Go to History")


def render_scope_notice() -> None:
    """Say so where the page is read-only, or where it leaves out uploads that are not saved."""
    if saved_runs.is_synthetic():
        st.caption("The synthetic month is only to look at. Save a file to decide on its items.")
    elif not all(upload.is_saved for upload in get_state().uploaded_files):
        st.caption("Only saved files are listed here. Save the dropped ones on the Scorecard.")


def render_damage_notice(queue: ReviewQueue) -> None:
    """Name the runs whose items are missing from the list because they cannot be read."""
    if damage_messages := list(queue.saved_source.snapshot.damage_messages.values()):
        text = "\n".join(damage_messages[:_MAX_DAMAGE_MESSAGES])
        feedback.render_notice(
            f"{icons.WARNING} Some saved files cannot be read, so items may be missing", text
        )


def render_store_files_button(queue: ReviewQueue) -> None:
    """Draw the button that downloads each store's unresolved rows."""
    home = queue.saved_source.snapshot.home
    source_name = queue.saved_source.name
    has_unresolved_rows = any(
        not item.is_day_item and item.decided in (None, "wrong") for item in queue.all_items
    )
    downloads.render_download_button(
        "A file for each store" if queue.contract.roles.store else "Download the rows to fix",
        f"{source_name}_rows_to_fix.zip",
        lambda: zip_store_files(load_review_queue(home, source_name)),
        help="The rows that each store must correct, as a CSV. Upload it once it is fixed.",
        disabled=not has_unresolved_rows,
    )


def render_tab_picker() -> str:
    """Draw the control that chooses a tab, and return the chosen tab."""
    review_state = get_state().review
    return render_bound_widget(
        st.segmented_control,
        "List",
        review_state.tab,
        partial(setattr, review_state, "tab"),
        key="review_tab",
        options=[OPEN_TAB, CLOSED_TAB, LOG_TAB, COMMITS_TAB],
        required=True,
        label_visibility="collapsed",
    )


def render_items(
    queue: ReviewQueue, item_table: pl.DataFrame, *, tab: str, toolbar: DeltaGenerator
) -> None:
    """Draw the items of `tab` and the details of the selected ones. The filters go in `toolbar`."""
    source_name = queue.saved_source.name
    list_state = get_state().review.get_list_state(tab, source_name)
    form = DecisionForm(list_state, tab, queue.contract, source_name=source_name)
    with toolbar:
        if tab == OPEN_TAB:
            item_table = _render_new_items_toggle(item_table, source_name, list_state)
        if item_table.height > 1 or list_state.search_text:
            render_search_box(list_state, tab)
        visible_items = _render_group_filter(item_table, list_state)
    visible_items = review_report.search_table(
        visible_items, list_state.search_text, "text", "reason", "store_list"
    )
    if visible_items.is_empty():
        if item_table.height:
            st.caption("No item has those words.")
        elif tab == CLOSED_TAB:
            st.caption("Whatever is dismissed, expected or called wrong is kept here.")
        form.render_outcome()
        return

    list_column, details_column = st.container(key="review_columns").columns([5, 6])
    money_label = f"Money {queue.contract.currency or ''}".strip()
    with list_column:
        labels = {"description": "What", "money": money_label, "lines": "Lines"}
        selected_ids = set(
            render_selectable_list(list_state, tab, visible_items, labels, wrap_text=True)
        )
    with details_column:
        with st.container():
            if selected_ids:
                # The stylesheet shows this only on a phone, where the details cover the list.
                st.button(
                    "Back to the list",
                    key="review_back",
                    icon=":material/close:",
                    on_click=list_state.reset_selection,
                )
                items = [item for item in queue.all_items if item.id in selected_ids]
                _render_selected_items(queue, items, replace(form, items=items))
        form.render_outcome()
        if not selected_ids:
            _render_group_summary(visible_items, money_label)


def _render_group_summary(item_table: pl.DataFrame, money_label: str) -> None:
    with st.container(key="review_summary"):
        st.caption("Click an item to see its rows. Tick several to take them together.")
        widgets.render_table(
            review_report.summarize_groups(item_table),
            {"group": "Kind", "item_count": "Items", "lines": "Lines", "money": money_label},
            money=widgets.MONEY_COLUMN,
        )


def _render_new_items_toggle(
    item_table: pl.DataFrame, source_name: str, list_state: ListState
) -> pl.DataFrame:
    """Offer to hide the items from before the latest day, and return those that remain."""
    review_state = get_state().review
    latest_selection = saved_runs.resolve_selection(SelectionRequest(source_name))
    latest_day = latest_selection.day if latest_selection else None
    new_items = review_report.filter_new_items(item_table, latest_day)
    if new_items.height in (0, item_table.height):
        return item_table

    def set_only_new(shows_only_new: bool) -> None:
        review_state.shows_only_new = shows_only_new
        list_state.reset_selection()

    label = f"New on {latest_day} · {new_items.height:,}"
    shows_only_new = render_bound_widget(
        st.toggle, label, review_state.shows_only_new, set_only_new, key="only_new"
    )
    return new_items if shows_only_new else item_table


def _render_group_filter(item_table: pl.DataFrame, list_state: ListState) -> pl.DataFrame:
    """Offer the groups of items, and return the items of the chosen groups."""
    review_state = get_state().review
    group_counts = review_report.count_groups(item_table)
    selected_groups = [group for group in review_state.selected_groups if group in group_counts]

    def set_groups(groups: list[str]) -> None:
        review_state.selected_groups = groups
        list_state.reset_selection()

    if len(group_counts) > 1:
        labels = {group: f"{group} · {count:,}" for group, count in group_counts.items()}
        render_bound_widget(
            st.pills,
            "Kind",
            selected_groups,
            set_groups,
            key=f"groups_{make_widget_key(labels)}",
            options=list(labels),
            format_func=labels.get,
            selection_mode="multi",
            wrap=True,
            label_visibility="collapsed",
        )
    if not selected_groups:
        return item_table
    return item_table.filter(pl.col("group").is_in(selected_groups))


def _render_selected_items(queue: ReviewQueue, items: list[ReviewItem], form: DecisionForm) -> None:
    """Draw the choices for `items`, and the evidence that a person needs to make one."""
    single_item = items[0] if len(items) == 1 else None
    with st.container(border=True):
        st.text(review_report.describe_items(items, queue.contract.currency))
        st.text(review_report.describe_occurrence(items))
        form.render_choices(
            [item.id for item in items],
            review_report.list_shared_choices(items),
            known_values=_list_known_values(queue, items[0]),
        )
    if single_item and single_item.is_day_item:
        open_day = partial(
            saved_runs.navigate_to, source=queue.saved_source.name, day=single_item.first_day
        )
        st.button("Open this day", on_click=open_day)
    elif single_item and f"{KEEP_PREFIX}1" in single_item.choices:
        row_panel.render_conflict_versions(queue, single_item)
        row_panel.render_item_rows(queue, items, form, editor_only=True)
    else:
        row_panel.render_item_rows(queue, items, form)
    if single_item and single_item.product:
        prices = queries.get_product_prices(queue.saved_source.rule_set, single_item.product)
        if prices.height:
            widgets.render_chart(price_charts.plot_price_history(prices), "item_prices")


def _list_known_values(queue: ReviewQueue, item: ReviewItem) -> list[str]:
    """Return the values of which the item's value may be a misspelling, the nearest first."""
    if "misspelling" not in item.choices:
        return []
    reference = queue.saved_source.rule_set.effective_references.get(item.column or "")
    if reference is None:
        return []
    nearest_values = find_nearest_codes(item.value or "", reference.values)
    return list(dict.fromkeys([*nearest_values, *reference.values.head(_MAX_KNOWN_VALUE_OPTIONS)]))
