"""Logs decisions on review items, and revalidates the saved runs that they affect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import polars as pl

from kiosko_dq.anomalies.exemptions import EXPECTED, NEW_NORMAL
from kiosko_dq.contract.form_values import add_approval
from kiosko_dq.contract.model import Contract
from kiosko_dq.deduplication.answers import DEFAULT_ANSWER_ITEM, MORE_SALES, REPLACE
from kiosko_dq.errors import ContractError
from kiosko_dq.reports.review_report import describe_scope
from kiosko_dq.review.cause_table import CAUSE_KEY
from kiosko_dq.review.review_items import KEEP_PREFIX, ReviewItem, build_date_range_item
from kiosko_dq.ruleset.decisions import APPROVAL_CHOICES, REOPEN, Decision
from kiosko_dq.services.affected_runs import find_affected_runs, find_runs_blocked_by_day_rules
from kiosko_dq.services.apply_patches import CellEdits, stage_cell_edits
from kiosko_dq.services.commits import complete_transaction, get_current_time
from kiosko_dq.services.decision_request import DecisionOutcome, DecisionRequest
from kiosko_dq.services.decision_scope import (
    DecisionScope,
    find_further_item,
    is_further_approval,
    list_known_stores,
    resolve_scope,
    validate_stores,
)
from kiosko_dq.services.key_conflicts import split_conflict_copies
from kiosko_dq.services.prepared_check import PreparedCheck
from kiosko_dq.services.revalidation import (
    apply_line_references,
    revalidate_deliveries,
)
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.services.undo_decisions import stage_undo
from kiosko_dq.services.withdraw_runs import find_withdrawn_rows
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.formatting import format_count, format_list

_MAX_LISTED_CHOICES = 20


def apply_decisions(
    run_store: RunStore,
    source: str,
    item_ids: Sequence[str],
    request: DecisionRequest,
    unsaved_items: Sequence[ReviewItem] = (),
) -> DecisionOutcome:
    """Apply `request` to all of `item_ids` in one commit.

    `unsaved_items` are the items of a file that is not saved yet. An item that already has the
    requested decision is left as it is, so a request that is sent twice counts once.
    With no `item_ids`, `expected` applies to the days of `request`, which may be in the future.
    """
    with run_store.begin_transaction(request.user) as transaction:
        return _decide_items(transaction, source, item_ids, request, unsaved_items)


def preview_decisions(
    snapshot: Snapshot,
    source: str,
    item_ids: Sequence[str],
    request: DecisionRequest,
    unsaved_items: Sequence[ReviewItem] = (),
    unsaved_files: PreparedCheck | None = None,
) -> DecisionOutcome:
    """Return what `apply_decisions` would do to `snapshot`, counting `unsaved_files` as saved."""
    if unsaved_files:
        upload = Transaction(snapshot, request.user)
        unsaved_files.stage(upload)
        snapshot = upload.snapshot
    transaction = Transaction(snapshot, request.user)
    return _decide_items(transaction, source, item_ids, request, unsaved_items)


def patch_cells(
    run_store: RunStore, source: str, edits: CellEdits, user: str | None
) -> DecisionOutcome:
    """Apply `edits` to saved rows in one commit, as an edited quarantine file would."""
    with run_store.begin_transaction(user) as transaction:
        stage_cell_edits(transaction, edits)
        text = format_list([decision.text for decision in transaction.decisions])
        difference = complete_transaction(transaction, source, action="fix", text=text)
        return DecisionOutcome(transaction.decisions, difference)


def apply_decisions_to_draft(
    contract: Contract, items: Sequence[ReviewItem], request: DecisionRequest
) -> Contract:
    """Return `contract` with `items` approved in it, because a draft has no decision log."""
    for item in items:
        approval_choices = [choice for choice in item.choices if choice in APPROVAL_CHOICES]
        _require_choice(item, request.choice, approval_choices)
        scope = resolve_scope(item, request, contract)
        sale = {"product": item.product, "price": item.price, "kind": request.choice}
        sale |= scope._asdict()
        approvals = contract.prices.approvals
        if sale not in [approval.model_dump(include=set(sale)) for approval in approvals]:
            contract = add_approval(contract, request.user, get_current_time(), **sale)
    return contract


def stage_decisions(
    transaction: Transaction,
    source: str,
    item_ids: Sequence[str],
    request: DecisionRequest,
    unsaved_items: Sequence[ReviewItem] = (),
) -> pl.DataFrame:
    """Stage the decisions and the runs that they affect. Return the rows that they replace."""
    queue = ReviewQueue(SavedSource(transaction.snapshot, source))
    items = _select_open_items(queue, item_ids, request, unsaved_items)
    if request.stores and items:
        catalog = transaction.snapshot.catalog
        validate_stores(request.stores, list_known_stores(catalog, queue.contract, items))
    scopes = {item.id: resolve_scope(item, request, queue.contract) for item in items}
    first_days = {item_id: scope.since for item_id, scope in scopes.items()}
    run_ids = find_affected_runs(queue, items, request, first_days)
    if request.choice in (EXPECTED, NEW_NORMAL):
        run_ids = {
            item_id: find_runs_blocked_by_day_rules(queue.saved_source, scope.since, scope.until)
            for item_id, scope in scopes.items()
        }
    if request.changes_rows and items:
        # A run that cannot be read may hold rows that the decisions should release.
        queue.saved_source.require_readable_runs()
    delivery_by_run = dict(transaction.snapshot.catalog.runs.select("id", "delivery").iter_rows())
    decisions = [
        _build_decision(
            queue,
            item,
            request,
            scope=scopes[item.id],
            deliveries={run_id: delivery_by_run[run_id] for run_id in run_ids[item.id]},
        )
        for item in items
    ]
    if request.is_default_answer and decisions:
        decisions.append(_build_default_answer(queue, request, transaction.user))
    before = transaction.snapshot
    if decisions:
        transaction.add_decisions(source, decisions)
        delivery_ids = {delivery for decision in decisions for delivery in decision.deliveries}
        revalidate_deliveries(transaction, delivery_ids)
        apply_line_references(transaction)
    removed_rows = [pl.DataFrame()]
    if request.choice == REPLACE:
        after = transaction.snapshot
        delivery_ids = {delivery for decision in decisions for delivery in decision.deliveries}
        removed_rows += [
            find_withdrawn_rows(before, after, delivery) for delivery in sorted(delivery_ids)
        ]
    return pl.concat(removed_rows, how="diagonal_relaxed")


def _decide_items(
    transaction: Transaction,
    source: str,
    item_ids: Sequence[str],
    request: DecisionRequest,
    unsaved_items: Sequence[ReviewItem],
) -> DecisionOutcome:
    if not item_ids and request.choice == EXPECTED and request.since:
        item = build_date_range_item(request.since, request.until or request.since, request.stores)
        item_ids = [item.id]
        unsaved_items = [item]
    removed_rows = pl.DataFrame()
    new_item_count = 0
    if request.choice == REOPEN:
        stage_undo(transaction, source, item_ids, request)
    else:
        removed_rows = stage_decisions(transaction, source, item_ids, request, unsaved_items)
        new_item_count = _count_new_items(transaction, source)
    decisions = list(transaction.decisions)
    text = _describe_decisions(decisions, request.choice)
    difference = complete_transaction(transaction, source, action="decide", text=text)
    return DecisionOutcome(decisions, difference, removed_rows, new_item_count)


def _describe_decisions(decisions: Sequence[Decision], choice: str) -> str:
    subject = format_list([decision.text for decision in decisions])
    if len(decisions) > 1:
        subject = f"{format_count(len(decisions), 'item')}: {subject}"
    scopes = {describe_scope(decision) for decision in decisions}
    scope = scopes.pop() if len(scopes) == 1 else ""
    if choice == REOPEN:
        return f"Undid the decision on: {subject}"
    return f"Decided as {choice}{scope}: {subject}"


def _count_new_items(transaction: Transaction, source: str) -> int:
    if not transaction.staged_runs:
        return 0
    causes_before = ReviewQueue(SavedSource(transaction.base, source)).total_causes
    causes_after = ReviewQueue(SavedSource(transaction.snapshot, source)).total_causes
    return causes_after.join(causes_before, on=CAUSE_KEY, how="anti", nulls_equal=True).height


def _select_open_items(
    queue: ReviewQueue,
    item_ids: Sequence[str],
    request: DecisionRequest,
    unsaved_items: Sequence[ReviewItem],
) -> list[ReviewItem]:
    """Return those of `item_ids` that are not decided as `request` yet. Raise if one cannot be."""
    choice = request.choice
    items_by_id = {item.id: item for item in queue.find_items(item_ids)}
    if choice == "new":
        for item_id in items_by_id.keys() & item_ids:
            items_by_id[item_id] = queue.correct_first_day(items_by_id[item_id])
    for unsaved_item in unsaved_items:
        item = items_by_id.get(unsaved_item.id, unsaved_item)
        first_day = min(filter(None, (item.first_day, unsaved_item.first_day)), default=None)
        items_by_id[item.id] = replace(item, first_day=first_day)

    open_items = []
    for item_id in dict.fromkeys(item_ids):
        if earlier := queue.decisions.active.get(item_id):
            if is_further_approval(earlier, request):
                if further_item := find_further_item(queue, earlier, request):
                    _require_choice(further_item, choice, further_item.choices)
                    open_items.append(further_item)
            elif not request.is_repeat_of(earlier):
                author = f" by {earlier.by}" if earlier.by else ""
                decision = f"{earlier.choice}{describe_scope(earlier)}{author}"
                raise ContractError(
                    f"{earlier.text}: this was decided as {decision}. Reopen it first."
                )
            continue
        if item_id not in items_by_id:
            # The item may be missing because the run that has its rows cannot be read.
            damage_messages = queue.saved_source.snapshot.damage_messages.values()
            message = f"There is no open item {item_id}. `kiosko-dq review` lists them."
            raise ContractError(" ".join([message, *islice(damage_messages, 1)]))
        item = items_by_id[item_id]
        _require_choice(item, choice, item.choices)
        open_items.append(item)
    return open_items


def _require_choice(item: ReviewItem, choice: str, choices: Sequence[str]) -> None:
    if choice not in choices:
        listed_choices = format_list(choices, _MAX_LISTED_CHOICES)
        raise ContractError(f"{item.text}: {choice} is not among its choices ({listed_choices}).")


def _build_decision(
    queue: ReviewQueue,
    item: ReviewItem,
    request: DecisionRequest,
    *,
    scope: DecisionScope,
    deliveries: Mapping[str, str],
) -> Decision:
    """Return the decision on `item`. `deliveries` has the delivery id of each affected run id."""
    choice = request.choice
    saved_source = queue.saved_source
    fields: dict[str, Any] = {"deliveries": sorted(deliveries.values()), **scope._asdict()}
    if choice == "misspelling":
        reference = saved_source.rule_set.effective_references.get(item.column or "")
        if not (request.means and reference and request.means in reference.values):
            raise ContractError(f"Say which known {item.column} {item.value} is a misspelling of.")
        fields["means"] = request.means
    elif choice in ("replace", "more_sales"):
        runs = saved_source.snapshot.catalog.runs.filter(pl.col("id").is_in(list(deliveries)))
        fields["pair"] = (runs["delivery"][0], *runs["corrects"][0])
    elif choice.startswith(KEEP_PREFIX):
        kept_version = int(choice.removeprefix(KEEP_PREFIX))
        kept_copies, rejected_copies = split_conflict_copies(queue, item, kept_version)
        fields["set_aside"] = sorted(rejected_copies)
        fields["kept"] = sorted({delivery for delivery, _ in kept_copies})
        fields["deliveries"] = sorted({delivery for delivery, _ in kept_copies | rejected_copies})
    return Decision(
        item=item.id,
        choice=choice,
        kind=item.kind,
        text=item.text,
        by=request.user,
        at=get_current_time(),
        comment=request.comment or None,
        product=item.product,
        price=item.price,
        reference=item.reference,
        column=item.column,
        value=item.value,
        **fields,
    )


def _build_default_answer(
    queue: ReviewQueue, request: DecisionRequest, user: str | None
) -> Decision:
    """Return the decision that answers every open and future question about a correction."""
    if request.choice not in (REPLACE, MORE_SALES):
        raise ContractError(
            f"--always goes with --as {REPLACE} or --as {MORE_SALES}, not with {request.choice}."
        )
    saved_source = queue.saved_source
    runs = saved_source.snapshot.catalog.get_active_runs(saved_source.name)
    return Decision(
        item=DEFAULT_ANSWER_ITEM,
        choice=request.choice,
        kind="correction",
        text="Every file that looks like a correction",
        by=user,
        at=get_current_time(),
        comment=request.comment or None,
        deliveries=tuple(sorted(runs.filter(pl.col("corrects").list.len() > 0)["delivery"])),
    )
