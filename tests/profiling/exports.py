"""Builds one synthetic day of sales, and renders it in the layouts of different exports."""

import csv
import io
from datetime import datetime, timedelta

from kiosko_dq.contract.serialization import parse_contract, to_yaml
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.draft.contract_draft import draft_contract
from kiosko_dq.profiling.profile import profile_tables
from kiosko_dq.readers.reader import read_table

MENU = {"Rye loaf": 4.25, "Bun": 0.95, "Tart": 3.10, "Mocha": 2.85, "Quiche": 6.40}
QUANTITIES = (2, 1, 1, 3, 1, 1, 2)
SALE_LAYOUT = "receipt={order};item={item};qty={qty};price={price}"


def make_day(orders=20):
    """Return the lines of orders that have one, two and three lines."""
    lines = []
    for order in range(orders):
        order_lines = []
        for line in range(1, (order + 1) % 3 + 2):
            index = len(lines) + len(order_lines)
            item, price = list(MENU.items())[index % len(MENU)]
            qty = QUANTITIES[index % len(QUANTITIES)]
            off = round(price * qty / 5, 2) if index % 6 == 5 else 0
            when = datetime(2026, 8, 14, 9, 12) + timedelta(minutes=11 * order)
            sale = {"order": 50_100 + order, "line": line, "row": index + 1, "when": when}
            sale |= {"shop": f"Shop {order % 2 + 1}", "item": item, "code": 700 + index % len(MENU)}
            money = {"price": price, "total": price * qty, "off": off, "net": price * qty - off}
            order_lines.append(
                sale | {"qty": qty, **{name: f"{amount:.2f}" for name, amount in money.items()}}
            )
        bill = f"{sum(float(line['total']) for line in order_lines):.2f}"
        lines += [line | {"bill": bill} for line in order_lines]
    return lines


def make_day_with_changed_line(**cells):
    first, *other_lines = make_day()
    return [*other_lines, first | {"order": 60_000} | cells]


def render_csv(layout, lines=None):
    """Render lines as CSV.

    `layout` is `Heading={field};…`. A `^` writes the cell on an order's first line only.
    """
    columns = [column.split("=") for column in layout.split(";")]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(name for name, _ in columns)
    for line in lines or make_day():
        writer.writerow(
            "" if "^" in cell and line["line"] > 1 else cell.lstrip("^").format(**line)
            for _, cell in columns
        )
    return buffer.getvalue()


def profile_csv(*texts):
    files = (InputFile(f"sales{number}.csv", text.encode()) for number, text in enumerate(texts))
    return profile_tables([read_table(file) for file in files])


def draft_from_csv(*texts, name="shop", **options):
    contract = draft_contract(profile_csv(*texts), name, **options)
    assert parse_contract(to_yaml(contract)) == contract
    return contract
