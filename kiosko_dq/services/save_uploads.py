"""Saves uploaded files from a page, and describes in sentences what a save did or would do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kiosko_dq.anomalies.partition_counts import list_business_days
from kiosko_dq.errors import StorageError
from kiosko_dq.reports import messages
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.services.apply_decisions import stage_decisions
from kiosko_dq.services.check_results import FileCheckResult
from kiosko_dq.services.commits import complete_transaction
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.intake import commit_file_results
from kiosko_dq.services.prepared_check import PreparedCheck
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.services.run_changes import RunChange
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.services.source_management import stage_source
from kiosko_dq.services.withdraw_runs import delete_run, find_removed_rows, resolve_replaceable_run
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.transaction import Transaction
from kiosko_dq.table.formatting import format_count, format_list
from kiosko_dq.validation.in_memory_result import InMemoryResult
from kiosko_dq.validation.result import ValidationResult

_MAX_OFFERED_RUNS = 500
_MAX_DESCRIBED_DAYS = 3


@dataclass(frozen=True)
class SourceDraft:
    """A source that is not saved yet, and is saved in one commit with its first files."""

    rule_set: RuleSet
    contract_text: str

    def stage(self, transaction: Transaction) -> None:
        """Stage the source. Raises StorageError if someone has taken its name meanwhile."""
        stage_source(transaction, self.rule_set, self.contract_text, expected_text="")


@dataclass(frozen=True)
class ReplacementPreview:
    """What saving one file in place of a run would do."""

    result: ValidationResult
    """The file's result, validated without that run."""
    removed_rows: pl.DataFrame

    @classmethod
    def from_upload(
        cls, snapshot: Snapshot, upload: PreparedCheck, tolerance: float, run_id: str
    ) -> ReplacementPreview:
        """Preview the replacement of `run_id` by the one file of `upload`."""
        (file_result,) = upload.stage(Transaction(snapshot), tolerance, run_id)
        result = file_result.result
        if not isinstance(result, InMemoryResult):
            raise StorageError(" ".join(file_result.notes))
        current_id = resolve_replaceable_run(snapshot, run_id)
        return cls(result, find_removed_rows(snapshot, current_id, result))


def list_replaceable_runs(snapshot: Snapshot, file_result: FileCheckResult) -> dict[str, str]:
    """Return a label for each run that a file could replace, by id.

    Its replacement candidates come first, and then the runs that are nearest in store and day.
    """
    catalog = snapshot.catalog
    counts = file_result.result.counts
    runs = catalog.get_active_runs(file_result.summary["contract"]).filter(
        pl.col("delivery") != file_result.result.delivery_id
    )
    candidate_ids = [candidate.run_id for candidate in file_result.replacement_candidates]
    same_store_ids = catalog.all_counts.filter(pl.col("store").is_in(counts["store"].implode()))[
        "id"
    ]
    is_unrelated = ~pl.col("id").is_in(same_store_ids.implode()) & (pl.col("blocked") == 0)
    day_distance = (pl.col("day") - pl.lit(counts["day"].max(), pl.Date)).abs()
    ranked_runs = runs.sort(~pl.col("id").is_in(candidate_ids), is_unrelated, day_distance, "file")

    labels = {}
    for run in ranked_runs.head(_MAX_OFFERED_RUNS).iter_rows(named=True):
        content = "blocked" if run["blocked"] else format_count(run["accepted"], "accepted row")
        labels[run["id"]] = f"{run['file']}, {content} (run {run['id']})"
    return labels


def save_upload(
    run_store: RunStore,
    upload: PreparedCheck,
    tolerance: float,
    user: str | None,
    *,
    draft: SourceDraft | None = None,
    replace_run_id: str | None = None,
) -> str:
    """Save the files of `upload` and their `draft` in one commit, and return what was saved."""
    with run_store.begin_transaction(user) as transaction:
        if draft:
            draft.stage(transaction)
        file_results = upload.stage(transaction, tolerance, replace_run_id)
        _require_storable(file_results)
        file_results = commit_file_results(transaction, upload.source, file_results, replace_run_id)
    return _describe_saved_files(file_results)


def save_as_more_sales(
    run_store: RunStore,
    upload: PreparedCheck,
    tolerance: float,
    user: str | None,
    *,
    draft: SourceDraft | None = None,
) -> str:
    """Save one file that looks like a correction and decide that it is none, in one commit."""
    with run_store.begin_transaction(user) as transaction:
        if draft:
            draft.stage(transaction)
        (file_result,) = upload.stage(transaction, tolerance)
        _require_storable([file_result])
        delivery_id = file_result.result.delivery_id
        item_ids = [
            item.id
            for item in ReviewQueue(SavedSource(transaction.snapshot, upload.source)).open_items
            if (item.kind, item.value) == ("correction", delivery_id)
        ]
        if not item_ids:
            return _describe_saved_files(
                commit_file_results(transaction, upload.source, [file_result])
            )
        stage_decisions(transaction, upload.source, item_ids, DecisionRequest("more_sales", user))
        text = f"Saved {file_result.file_name} as more sales"
        complete_transaction(transaction, upload.source, action="check", text=text)
        run_id = transaction.snapshot.catalog.find_successor(file_result.run_ids[0])
    return f"Saved as run {run_id}. Its rows count as more sales, beside the earlier file's."


def delete_and_describe(run_store: RunStore, run_id: str, user: str | None) -> str:
    """Delete `run_id`, and return what that changed."""
    changes = delete_run(run_store, run_id, user)
    return " ".join([f"Run {run_id} is deleted.", *_describe_changes(changes)])


def describe_patch(
    snapshot: Snapshot, upload: PreparedCheck, tolerance: float, file_index: int
) -> list[str]:
    """Return what the patch file at `file_index` of `upload` fixes, and what its days become."""
    transaction = Transaction(snapshot)
    file_results = upload.stage(transaction, tolerance)
    complete_transaction(transaction, upload.source, action="fix", text="")

    # The original may be among the uploaded files instead of the saved runs.
    accepted_before = dict(snapshot.catalog.runs.filter("is_active")["delivery", "accepted"].rows())
    for earlier_result in file_results[:file_index]:
        results: Sequence[ValidationResult] = earlier_result.patched_results
        for result in results or [earlier_result.result]:
            accepted_before[result.delivery_id] = result.scorecard.accepted

    sentences = []
    patched_results = file_results[file_index].patched_results
    for result in patched_results:
        sentences += _describe_patched_delivery(result, accepted_before.get(result.delivery_id, 0))
    days = {day for result in patched_results for day in list_business_days(result.counts)}
    saved_source = SavedSource(transaction.snapshot, upload.source)
    for day in sorted(days)[-_MAX_DESCRIBED_DAYS:]:
        headline = messages.format_daily_headline(saved_source.get_daily_status(day))
        sentences.append(f"{day:%A} {day}, once it is saved: {headline}")
    return sentences


def _describe_patched_delivery(result: InMemoryResult, accepted_before: int) -> list[str]:
    fixed_count = result.scorecard.accepted - accepted_before
    quarantined_count = result.scorecard.quarantined
    fixed = format_count(fixed_count, "row") if fixed_count > 0 else "no further row"
    remaining = (
        format_count(quarantined_count, "stays", "stay") if quarantined_count else "None stays"
    )
    if result.delivery.is_complete:
        return [f"It fixes {fixed} of {result.delivery.name}. {remaining} in quarantine."]
    return [
        f"It fixes {fixed} of a file that is not saved. {remaining} in quarantine.",
        "Save that file too, or its other rows will count nowhere.",
    ]


def _require_storable(file_results: Sequence[FileCheckResult]) -> None:
    """Raise if a file cannot be saved, or if no file counts, so that nothing is committed."""
    problems = [
        f"{file_result.file_name}: {file_result.read_error}"
        for file_result in file_results
        if file_result.is_counted and not file_result.run_ids
    ]
    if not any(file_result.is_counted for file_result in file_results):
        problems = _list_uncounted_notes(file_results)
    if problems:
        raise StorageError("Nothing was saved. " + format_list(problems, separator="\n"))


def _describe_saved_files(file_results: Sequence[FileCheckResult]) -> str:
    counted_results = [file_result for file_result in file_results if file_result.is_counted]
    new_results = [result for result in counted_results if not result.was_already_saved]
    run_ids = [run_id for result in new_results or counted_results for run_id in result.run_ids]
    superseded_ids = [run_id for result in new_results for run_id in result.superseded_run_ids]
    sentences = []
    if new_results or len(file_results) == 1:
        sentences.append(messages.format_saved_runs(run_ids, not new_results, superseded_ids))
    already_saved_count = len(counted_results) - len(new_results)
    if already_saved_count and len(file_results) > 1:
        files = format_count(already_saved_count, "file was", "files were")
        sentences.append(f"{files} already saved.")
    sentences += _list_uncounted_notes(file_results)
    sentences += _describe_changes(file_results[-1].changes)
    return " ".join(sentences)


def _list_uncounted_notes(file_results: Sequence[FileCheckResult]) -> list[str]:
    return [
        f"{file_result.file_name}: {note}"
        for file_result in file_results
        if not file_result.is_counted
        for note in file_result.notes
    ]


def _describe_changes(changes: Sequence[RunChange]) -> list[str]:
    accepted_changes: Counter[str] = Counter()
    for change in sorted(changes, key=lambda change: change.file_name):
        accepted_changes[change.file_name] += change.accepted_change
    return messages.format_accepted_changes(accepted_changes)
