"""Counts how often a first draft is right, on synthetic exports in many shapes.

    python -m benchmarks.drafts

A shape is a header and a template for each column. A draft is right if it gives the revenue and the
day that the generated sales have.
"""

import csv
import io
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.profile import profile_tables
from kiosko_dq.readers.reader import read_table
from kiosko_dq.services.draft_contracts import draft_from_profile

Line = dict[str, Any]

OPENING_TIME = datetime(2026, 5, 19, 9)
ORDER_COUNT = 70
MENU = {
    **{"Desk lamp": 34.9, "Notebook": 4.75, "Fountain pen": 21.0, "Stapler": 8.4},
    **{"Ink bottle": 6.15, "Desk mat": 17.25, "Paper clips": 1.3, "Ruler": 2.55},
}


@dataclass(frozen=True)
class Shape:
    name: str
    layout: str
    """`Heading=template;…`, where a template formats the fields of a line."""
    paid_field: str = "gross"
    """The field that customers paid."""
    max_lines_per_order: int = 1
    order_row: str = ""
    """The cells of a further row after each order, which is not a sale, separated by `;`."""
    excludes_cancelled: bool = False


SHAPES = [
    Shape(
        "craft marketplace",
        "Sale Date={time:%m/%d/%Y};Item Name={item};Buyer={buyer};Quantity={quantity};"
        "Price={price};Coupon Code=;Discount Amount={discount};Order Shipping={shipping};"
        "Item Total={gross};Date Paid={time:%m/%d/%Y};Date Shipped={shipped:%m/%d/%Y};"
        "Transaction ID=88{row};Order ID={order}",
        "net",
    ),
    Shape(
        "card reader",
        "Date={time:%Y-%m-%d};Time={time:%H:%M};Receipt number={order};Staff={buyer};Name={item};"
        "Unit=;Quantity={quantity};Price (GBP)={price};Discount (GBP)=-{discount};"
        "Final price (GBP)={net};Cost price={cost}",
        "net",
        3,
    ),
    Shape(
        "item detail with gross and net",
        "Date={time:%Y-%m-%d};Time={time:%H:%M:%S};Category=Office;Item={item};Qty={quantity};"
        "Gross Sales=${gross};Discounts=-${discount};Net Sales=${net};Tax=${tax};"
        "Transaction ID=T{order};Location={store}",
        "net",
        3,
    ),
    Shape(
        "payment processor",
        "id=txn_{order};Type=charge;Amount={gross};Fee={fee};Net={payout};Currency=usd;"
        "Created (UTC)={time};Available On (UTC)={shipped:%Y-%m-%d}",
        order_row="po_{order};payout;-{payout};0.00;-{payout};usd;{time};{shipped:%Y-%m-%d}",
    ),
    Shape(
        "wallet activity",
        "Date={time:%d/%m/%Y};Name={buyer};Type=Website Payment;Status=Completed;Gross={gross};"
        "Fee=-{fee};Net={payout};Transaction ID=9X{order};Item Title={item};Quantity={quantity}",
        order_row="{time:%d/%m/%Y};;General Withdrawal;Completed;"
        "-{payout};0.00;-{payout};7W{order};;",
    ),
    Shape(
        "marketplace settlement",
        "date/time={time};type=Order;order id=112-{order};sku={code};description={item};"
        "quantity={quantity};product sales={gross};shipping credits={shipping};"
        "selling fees=-{fee};total={payout_with_shipping}",
        order_row="{time};Transfer;;;To account;;0;0;0;-{payout}",
    ),
    Shape(
        "web shop with order totals",
        "Order Number={order};Order Status={status};Order Date={time};Order Subtotal Amount={bill};"
        "Order Total Amount={bill};SKU={code};Item #={line};Item Name={item};Quantity={quantity};"
        "Item Cost={price}",
        max_lines_per_order=3,
        excludes_cancelled=True,
    ),
    Shape(
        "fuel by weight",
        "Ticket={order};Timestamp={time};Pump={line};Grade={item};Volume={litres};PPU={price};"
        "Sale={litre_total}",
        "litre_total",
    ),
    Shape(
        "unlisted language",
        "Stakabadhi=R{order};Tarehe={time};Bidhaa={item};Idadi={quantity};Bei={price};"
        "Punguzo={discount};Jumla={net}",
        "net",
        2,
    ),
    Shape(
        "unlisted language without a price",
        "Kvitas=K{order};Laikas={time};Preke={item};Kiekis={quantity};Verte={gross}",
        max_lines_per_order=2,
    ),
    Shape(
        "receipt totals among the lines",
        "Beleg={order};Zeit={time};Artikel={item};Menge={quantity};Betrag={gross}",
        max_lines_per_order=3,
        order_row="{order};{time};Summe;;{bill}",
    ),
    Shape(
        "typed header rows",
        "Date={time};Receipt Number={order};Line Type=Sale Line;Details={item};Quantity={quantity};"
        "Total={gross}",
        max_lines_per_order=3,
        order_row="{time};{order};Sale;Receipt;1;{bill}",
    ),
    Shape(
        "percentage discount",
        "Invoice={order};Invoice date={time:%Y-%m-%d};Due date={shipped:%Y-%m-%d};Product={item};"
        "Qty={quantity};Unit price={price};Disc.%={discount_percent}",
        "net",
        2,
    ),
    Shape(
        "cost and profit",
        "Region={store};Item Type={item};Order Date={time:%Y-%m-%d};Order ID={order};"
        "Ship Date={shipped:%Y-%m-%d};Units Sold={quantity};Unit Price={price};Unit Cost={cost};"
        "Total Revenue={gross};Total Cost={total_cost};Total Profit={profit}",
    ),
    Shape(
        "south-east Asian marketplace",
        "No. Pesanan=2605{order};Status Pesanan={indonesian_status};"
        "Waktu Pengiriman Diatur={shipped};Waktu Pesanan Dibuat={time};Nama Produk={item};"
        "Harga Awal={list_price};Harga Setelah Diskon={price};Jumlah={quantity};"
        "Total Harga Produk={gross};Total Diskon={list_saving};Voucher Ditanggung Shopee=0",
        excludes_cancelled=True,
    ),
    Shape(
        "rarely filled time first",
        "Refund requested={rare_time};Placed={time};Ref=W{order};Product={item};"
        "Amount={gross};Qty={quantity}",
    ),
    Shape(
        "hotel nights",
        "Booking ID={order};Booked on={time};Check-in={shipped:%Y-%m-%d};Room={item};"
        "Nights={quantity};Rate={price};Charge={gross};Commission={fee}",
    ),
    Shape(
        "delivery platform",
        "Store={store};Order ID={order};Order placed={time};Order status={status};"
        "Food subtotal={gross};Commission=-{fee};Total payout={payout}",
        excludes_cancelled=True,
    ),
    Shape(
        "accounting lines",
        "InvoiceNumber=INV-{order};InvoiceDate={time:%Y-%m-%d};DueDate={shipped:%Y-%m-%d};"
        "Total={bill};Description={item};Quantity={quantity};UnitAmount={price};"
        "Discount={discount_percent};LineAmount={net};TaxAmount={tax}",
        "net",
        3,
    ),
    Shape(
        "returned flag",
        "Order ID={order};Order Date={time};Product={item};Quantity={quantity};Sales={gross};"
        "Return={returned}",
        excludes_cancelled=True,
    ),
    Shape(
        "Latin American marketplace",
        "# de venta={order};Fecha de venta={time};Estado={spanish_status};Unidades={quantity};"
        "Ingresos por productos (MXN)={gross};Cargo por venta e impuestos=-{fee};"
        "Total (MXN)={payout};Título de la publicación={item}",
        excludes_cancelled=True,
    ),
    Shape(
        "pharmacy",
        "BillNo={order};BillDt={time:%Y-%m-%d};Drug={item};Pack=10;Qty={quantity};MRP={list_price};"
        "Rate={price};Value={gross};GST={tax}",
        max_lines_per_order=3,
    ),
    Shape(
        "vending telemetry",
        "machine=VM{line};vend_ts={time};selection={item};coil={code};cash_in={list_price};"
        "vend_price={price}",
        "price",
    ),
    Shape(
        "members' purchases",
        "Joined={joined:%Y-%m-%d};Visit={time};Card no={buyer};Article={item};Pieces={quantity};"
        "Spent={gross};Points={row}",
    ),
    Shape(
        "seller's discount",
        "Order ID=57{order};Seller SKU={code};Quantity={quantity};SKU Unit Original Price={price};"
        "SKU Subtotal Before Discount={gross};SKU Seller Discount={discount};"
        "SKU Subtotal After Discount={net};Created Time={time}",
        "net",
        2,
    ),
    Shape(
        "software store",
        "Begin Date={time:%m/%d/%Y};SKU={code};Title={item};Units={quantity};"
        "Developer Proceeds={cost};Customer Price={price}",
    ),
]


def iter_orders(shape: Shape) -> Iterator[list[Line]]:
    """Yield the lines of each order. The same shape always gets the same sales."""
    generator = random.Random(shape.name)
    row_number = 0
    for order_index in range(ORDER_COUNT):
        time = OPENING_TIME + timedelta(minutes=9 * order_index, seconds=generator.randrange(60))
        is_cancelled = shape.excludes_cancelled and generator.random() < 0.1
        order = {
            "order": 41_000 + order_index,
            "time": time,
            "shipped": time + timedelta(days=generator.randint(1, 4)),
            "joined": time - timedelta(days=generator.randint(20, 900)),
            "rare_time": time + timedelta(hours=30) if generator.random() < 0.08 else "",
            "buyer": f"user{generator.randrange(300)}",
            "store": generator.choice(["North", "South"]),
            "is_cancelled": is_cancelled,
            "status": "Cancelled by customer" if is_cancelled else "Completed",
            "indonesian_status": "Batal" if is_cancelled else "Selesai",
            "spanish_status": "Cancelada por el comprador" if is_cancelled else "Entregado",
            "returned": "Yes" if is_cancelled else "No",
        }
        lines: list[Line] = []
        for line_number in range(1, generator.randint(1, shape.max_lines_per_order) + 1):
            row_number += 1
            lines.append(order | {"line": line_number, "row": row_number} | draw_item(generator))
        bill = f"{sum(float(line['gross']) for line in lines):.2f}"
        yield [line | {"bill": bill} for line in lines]


def draw_item(generator: random.Random) -> Line:
    item = generator.choice(list(MENU))
    price = MENU[item]
    quantity = generator.choice([1, 1, 1, 2, 2, 3, 5])
    gross = price * quantity
    discount_percent = generator.choice([0, 0, 0, 0, 10, 25])
    discount = round(gross * discount_percent / 100, 2)
    fee = round(0.3 + gross * 0.11, 2)
    shipping = generator.choice([0, 3.99])
    litres = round(generator.uniform(5, 60), 2)
    cost = round(price * 0.6, 2)
    list_price = round(price * 1.25, 2)
    amounts = {
        "price": price,
        "gross": gross,
        "discount": discount,
        "net": gross - discount,
        "tax": (gross - discount) * 0.08,
        "fee": fee,
        "payout": gross - fee,
        "shipping": shipping,
        "payout_with_shipping": gross - fee + shipping,
        "litres": litres,
        "litre_total": litres * price,
        "cost": cost,
        "total_cost": cost * quantity,
        "profit": gross - cost * quantity,
        "list_price": list_price,
        "list_saving": (list_price - price) * quantity,
    }
    return {
        "item": item,
        "code": f"A{list(MENU).index(item) + 100}",
        "quantity": quantity,
        "discount_percent": discount_percent,
        **{field: f"{amount:.2f}" for field, amount in amounts.items()},
    }


def render_export(shape: Shape) -> tuple[bytes, float]:
    """Return the CSV of a shape, and what its customers paid."""
    columns = [column.split("=") for column in shape.layout.split(";")]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(heading for heading, _ in columns)
    revenue = 0.0
    for lines in iter_orders(shape):
        for line in lines:
            writer.writerow(template.format(**line) for _, template in columns)
            if not line["is_cancelled"]:
                revenue += float(line[shape.paid_field])
        if shape.order_row:
            writer.writerow(shape.order_row.format(**lines[0]).split(";"))
    return buffer.getvalue().encode(), revenue


def main() -> None:
    outcomes: Counter[str] = Counter()
    for shape in SHAPES:
        content, revenue = render_export(shape)
        profile = profile_tables([read_table(InputFile("export.csv", content))])
        preview = draft_from_profile(profile).preview
        summary = preview.summary
        has_revenue = abs((summary.revenue or 0) - revenue) < 0.5
        has_day = summary.first_day == summary.last_day == OPENING_TIME.date()
        outcome = "right" if has_revenue and has_day else "wrong"
        if preview.contract.unconfirmed:
            outcome += ", unconfirmed"
        outcomes[outcome] += 1
        print(f"{shape.name:<36}{outcome:<20}expected {revenue:,.2f}; {summary}")
    print(", ".join(f"{count} ({outcome})" for outcome, count in outcomes.most_common()))


if __name__ == "__main__":
    main()
