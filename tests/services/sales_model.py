"""An independent model of which sales count. It imports nothing from the product."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

REFERENCE_PRICES = {
    "P001": Decimal("0.55"),
    "P002": Decimal("1.20"),
    "P003": Decimal("0.75"),
    "P004": Decimal("4.50"),
}
# A high price deviates by 0.8, which is between the two tolerances.
HIGH_PRICE_FACTOR = Decimal("1.8")
STRICT_TOLERANCE = 0.5
LENIENT_TOLERANCE = 1.0


@dataclass(frozen=True)
class Line:
    """One copy of a sale."""

    order_id: str
    store: str
    product: str
    quantity: int
    time: str
    lacks_price: bool = False
    has_high_price: bool = False

    @property
    def sale_id(self):
        return self.order_id, self.product

    @property
    def day(self):
        return date.fromisoformat(self.time[:10])

    @property
    def price(self):
        price = REFERENCE_PRICES[self.product]
        return round(price * HIGH_PRICE_FACTOR, 2) if self.has_high_price else price

    @property
    def amount(self):
        return Decimal(0) if self.lacks_price else self.price * self.quantity

    def to_cells(self):
        return {
            "order_id": self.order_id,
            "store_id": self.store,
            "product_id": self.product,
            "quantity": self.quantity,
            "unit_price": "" if self.lacks_price else self.price,
            "order_ts": self.time,
        }


@dataclass(eq=False)
class Delivery:
    """A saved file that still counts."""

    file_name: str
    lines: list
    """With its patches applied."""
    tolerance: float = STRICT_TOLERANCE
    is_pending: bool = False
    """Whether it is a suspected duplicate that waits for a decision."""
    patch_file_names: list = field(default_factory=list)

    @property
    def partitions(self):
        return {(line.day, line.store) for line in self.lines}


@dataclass
class SalesModel:
    deliveries: list = field(default_factory=list)
    approved_products: set = field(default_factory=set)
    """The products whose high price has been decided to be normal."""

    def is_valid(self, line, delivery):
        if line.lacks_price or delivery.is_pending:
            return False
        is_tolerated = delivery.tolerance == LENIENT_TOLERANCE
        return not line.has_high_price or is_tolerated or line.product in self.approved_products

    def classify_lines(self):
        """Return the lines in each state.

        Each sale is accepted once if any copy is valid, and is otherwise quarantined once. Its
        other copies are duplicates.
        """
        copies_by_sale = defaultdict(list)
        for delivery in self.deliveries:
            for line in delivery.lines:
                copies_by_sale[line.sale_id].append((self.is_valid(line, delivery), line))
        states = {"accepted": [], "quarantined": [], "duplicate": []}
        for copies in copies_by_sale.values():
            (is_valid, line), *other_copies = sorted(copies, key=lambda copy: not copy[0])
            states["accepted" if is_valid else "quarantined"].append(line)
            states["duplicate"] += [other_line for _, other_line in other_copies]
        return states

    def is_alone(self, delivery):
        """Return whether no other delivery has rows in the partitions of `delivery`."""
        others = (other for other in self.deliveries if other is not delivery)
        return all(delivery.partitions.isdisjoint(other.partitions) for other in others)
