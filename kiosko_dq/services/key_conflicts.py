"""The copies behind a key conflict, and which of them a decision keeps."""

import polars as pl

from kiosko_dq.errors import StorageError
from kiosko_dq.review import conflict_groups
from kiosko_dq.review.conflict_groups import RowReference
from kiosko_dq.review.review_items import ReviewItem
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.table import dq_columns


def load_conflict_versions(queue: ReviewQueue, item: ReviewItem) -> tuple[pl.DataFrame, pl.Series]:
    """Return every copy in the conflict of `item`, stored ones too, and each copy's version."""
    run_ids = queue.find_run_ids([item])[item.id]
    if not run_ids:
        raise StorageError(f"{item.text}: its run can no longer be read.")
    run = queue.saved_source.snapshot.open_run(run_ids[0], verify=False)
    copies, versions = conflict_groups.find_open_conflicts(run)
    first_line = int((item.value or "").rpartition("-L")[2])
    is_selected = versions[conflict_groups.FIRST_LINE] == first_line
    return copies.filter(is_selected), versions[conflict_groups.VERSION].filter(is_selected)


def split_conflict_copies(
    queue: ReviewQueue, item: ReviewItem, chosen_version: int
) -> tuple[set[RowReference], set[RowReference]]:
    """Return the copies that a decision on `item` keeps, and those that it rejects.

    A duplicate of a rejected stored copy would take its place, and so is rejected with it.
    """
    copies, versions = load_conflict_versions(queue, item)
    locations = copies.select(dq_columns.DELIVERY, dq_columns.LINE)
    chosen = set(locations.filter(versions == chosen_version).rows())
    rejected = set(locations.filter(versions != chosen_version).rows())
    rejected_stored = set(locations.filter(copies[dq_columns.IS_EARLIER]).rows()) & rejected
    if not rejected_stored:
        return chosen, rejected - chosen

    snapshot = queue.saved_source.snapshot
    delivery_ids = {delivery_id for delivery_id, _ in rejected_stored}
    owners = snapshot.catalog.runs.filter("is_active", pl.col("delivery").is_in(delivery_ids))
    for run_id in {*owners["id"], *snapshot.catalog.find_dependents(delivery_ids)["id"]}:
        run = snapshot.open_run(run_id, verify=False)
        rejected |= conflict_groups.find_copies_of(run, rejected_stored)
    return chosen, rejected - chosen
