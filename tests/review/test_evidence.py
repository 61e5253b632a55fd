import pytest

from kiosko_dq.anomalies.model import Anomaly
from kiosko_dq.review.evidence import find_evidence
from tests.sales import make_kiosko_contract, make_sale

LENIENT_CONTRACT = make_kiosko_contract(references={}, actions={"range": "warn", "missing": "warn"})
SALES = [
    make_sale("first", order_ts="2026-08-14 08:00:00"),
    make_sale("expensive", unit_price="1.50", order_ts="2026-08-14 08:10:00"),
    make_sale("many", quantity="40", product_id="P001", unit_price="0.55"),
    make_sale("large", quantity="9", product_id="P004", unit_price="4.50", store_id="S02"),
    make_sale("returned", quantity="-2"),
    make_sale("new", product_id="P777"),
    make_sale("blank", unit_price="", order_ts="2026-08-14 09:10:00"),
    make_sale("last", order_ts="2026-08-14 15:00:00"),
    make_sale("quarantined", quantity="x"),
]


@pytest.mark.parametrize(
    ("anomaly", "first_orders", "row_count"),
    [
        (Anomaly("large_line", ""), ["large", "many"], 7),
        (Anomaly("large_line", "", ("S01",)), ["many"], 6),
        (Anomaly("large_quantity", ""), ["many", "large"], 8),
        (Anomaly("returns", ""), ["returned"], 1),
        (Anomaly("price_level", ""), ["expensive"], 1),
        (Anomaly("unknown_products", ""), ["new"], 1),
        (Anomaly("hours", "", column="first"), ["first"], 8),
        (Anomaly("hours", "", column="last"), ["last"], 8),
        (Anomaly("hours", "", ("S01",)), ["blank", "last"], 7),
        (Anomaly("missing_cells", "", column="unit_price"), ["blank"], 1),
        (Anomaly("sign", "", column="quantity"), ["returned"], 1),
        (Anomaly("one_value", "", column="product_id"), ["first", "expensive", "returned"], 5),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_the_most_relevant_accepted_rows_are_listed_first(check, anomaly, first_orders, row_count):
    evidence = find_evidence(
        anomaly, check(SALES, LENIENT_CONTRACT).validation_result, LENIENT_CONTRACT
    )
    assert (
        evidence.accepted_rows["order_id"].to_list()[: len(first_orders)],
        evidence.accepted_row_count,
    ) == (first_orders, row_count)


def test_listed_amounts_tell_a_percentage_discount_from_an_amount(check):
    contract = make_kiosko_contract(
        columns=LENIENT_CONTRACT.columns | {"rebate": {"type": "number"}},
        roles=dict(LENIENT_CONTRACT.roles) | {"discount": "rebate"},
    )
    sales = [
        make_sale("rate", quantity="10", rebate="25%"),
        make_sale("amount", quantity="10", rebate="0.25"),
    ]
    result = check(sales, contract).validation_result
    rows = find_evidence(Anomaly("large_line", ""), result, contract).accepted_rows
    assert rows.select("order_id", "dq_amount").rows() == [("amount", 11.75), ("rate", 9)]


def test_a_dimension_anomaly_selects_the_flagged_rows_of_their_dimension_and_store(check):
    result = check(SALES, LENIENT_CONTRACT).validation_result

    def list_flagged_orders(*stores):
        evidence = find_evidence(
            Anomaly("faults", "", stores, column="validity"), result, LENIENT_CONTRACT
        )
        assert evidence.accepted_rows.is_empty()
        return [
            order_id
            for rows in result.iter_flagged_rows(evidence.flagged_predicate)
            for order_id in rows["order_id"]
        ]

    assert (list_flagged_orders(), list_flagged_orders("S02")) == (["returned", "quarantined"], [])
