"""A shop with the actions that an analyst takes on its review items."""

import csv
import io
from datetime import date
from pathlib import Path

from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.services.apply_decisions import apply_decisions, patch_cells, preview_decisions
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.item_rows import collect_rows, iter_item_rows
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from tests.sales import make_sale
from tests.services.shop import Shop

HIGH_PRICE = {"unit_price": "3.00"}


def make_timed_sale(order_id, day=14, **cells):
    """Return a sale whose time depends on its id, so that no file resembles a correction."""
    second = sum(map(ord, order_id)) * 37 % 3_600
    time = f"2026-08-{day:02} 09:{second // 60:02}:{second % 60:02}"
    return make_sale(order_id, **{"order_ts": time, **cells})


def parse_csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


class ReviewShop(Shop):
    def __init__(self, home, contract="kiosko"):
        if isinstance(contract, str):
            contract_file = ContractFile.find(contract)
        else:
            contract_file = ContractFile(to_yaml(contract), (Path(),))
        super().__init__(home, home.parent / "inbox", contract_file)

    def load_review(self):
        return ReviewQueue(self.saved_source)

    def list_items(self, kind=None):
        return [item for item in self.load_review().open_items if kind in (None, item.kind)]

    def get_item(self, kind):
        (item,) = self.list_items(kind)
        return item

    def read_item_rows(self, item):
        return collect_rows(iter_item_rows(self.load_review(), [item]))

    def decide(self, items, choice, *, dry_run=False, **request_fields):
        """Decide `items`, which are one or a list of review items or their ids."""
        items = items if isinstance(items, list) else [items]
        item_ids = [getattr(item, "id", item) for item in items]
        source = self.contract_file.contract.name
        request = DecisionRequest(choice, **request_fields)
        if dry_run:
            return preview_decisions(self.snapshot, source, item_ids, request)
        return apply_decisions(RunStore(self.home), source, item_ids, request)

    def patch(self, file_result, cells_by_line, user=None):
        edits = {file_result.result.delivery_id: cells_by_line}
        return patch_cells(RunStore(self.home), self.contract_file.contract.name, edits, user)

    def list_accepted(self, *columns):
        rows = self.export_rows()
        return sorted(rows[list(columns)].rows() if columns else rows.to_series())

    def get_revenue(self, day=14):
        return self.saved_source.get_daily_status(date(2026, 8, day)).revenue
