from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import update_contract
from kiosko_dq.delivery.batch_statistics import compute_batch_statistics
from kiosko_dq.delivery.model import Delivery, Patch
from kiosko_dq.errors import ContractError
from kiosko_dq.rules.scorecard import Scorecard, compute_scores_by, concat_counts
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.table import Table
from kiosko_dq.validation.batch import validate_batch
from kiosko_dq.validation.history_comparison import HistoryComparison
from kiosko_dq.validation.in_memory_result import split_batch_results
from kiosko_dq.validation.result import iter_quarantine_file_rows
from tests.validation.in_memory_source import (
    CONTRACT,
    InMemorySource,
    get_flagged_indexes,
    make_priced_rows,
    make_table,
)

KEY = {"columns": ["order"], "resend_may_change": ["time"]}
INVALID_ROWS = [{}, {"price": ""}, {"price": -1, "product": ""}, {"store": "S02", "price": "abc"}]


def get_score_counts(scorecard):
    return {name: (score.flagged, score.assessed) for name, score in scorecard.dimensions.items()}


@pytest.mark.parametrize(
    ("action", "verdict", "accepted"),
    [("off", "pass", 2), ("warn", "warn", 2), ("quarantine", "quarantine", 1), ("fail", "fail", 0)],
)
def test_an_action_decides_the_verdict(action, verdict, accepted):
    result = InMemorySource.from_trusted_rows(actions={"range": action}).validate_rows(
        make_priced_rows(1.2, -1)
    )
    assert (result.scorecard.verdict, pl.concat(result.iter_accepted_rows()).height) == (
        verdict,
        accepted,
    )
    assert result.scorecard.quarantined == 2 - accepted


def test_a_rule_whose_absence_would_count_a_sale_twice_cannot_be_off():
    with pytest.raises(ContractError, match=r"actions\.resend"):
        InMemorySource.from_trusted_rows(actions={"resend": "off"})


@pytest.mark.parametrize(("limit", "verdict"), [(0.75, "quarantine"), (0.74, "fail")])
def test_too_many_invalid_rows_block_a_file(limit, verdict):
    assert (
        InMemorySource.from_trusted_rows(max_quarantined=limit)
        .validate_rows(INVALID_ROWS)
        .scorecard.verdict
        == verdict
    )


def test_a_row_counts_once_in_each_dimension_that_it_fails():
    scores = get_score_counts(
        InMemorySource.from_trusted_rows().validate_rows(INVALID_ROWS).scorecard
    )
    assert (scores["completeness"], scores["validity"]) == ((2, 4), (2, 4))
    assert scores["accuracy"] == scores["freshness"] == (0, 0)


def test_the_scores_of_stores_and_files_add_up():
    counts = concat_counts(
        InMemorySource.from_trusted_rows().validate_rows(rows).counts
        for rows in (INVALID_ROWS, make_priced_rows(1.2, 1.2, store="S02"))
    )
    assert (Scorecard.from_counts(counts).accepted, Scorecard.from_counts(counts).rows) == (3, 6)
    assert compute_scores_by(counts, "store")["usable"].to_list() == pytest.approx([1 / 3, 2 / 3])


def test_a_quarantined_row_has_its_cells_as_they_came_with_codes_and_an_origin():
    result = InMemorySource.from_trusted_rows().validate_rows(INVALID_ROWS)
    quarantined = pl.concat(iter_quarantine_file_rows(result))
    assert quarantined.select("price", "dq_line", "dq_rules").rows() == [
        ("", 3, "missing:price"),
        ("-1", 4, "missing:product|range:price"),
        ("abc", 5, "unparseable:price"),
    ]
    assert quarantined["dq_origin"].to_list() == [
        f"{result.delivery_id}-L{line}" for line in (3, 4, 5)
    ]


def test_a_patch_is_applied_to_its_delivery():
    source = InMemorySource.from_trusted_rows()
    result = source.validate_rows(INVALID_ROWS, patches=[Patch(3, {"price": ""}, {"price": "2.5"})])
    assert pl.concat(result.iter_accepted_rows()).select("dq_line", "price").rows() == [
        (2, 1.2),
        (3, 2.5),
    ]
    assert result.delivery_id == source.validate_rows(INVALID_ROWS).delivery_id


def test_one_copy_of_a_resend_is_kept_and_no_copy_of_a_key_conflict():
    rows = (
        make_priced_rows(1.2, order="A")
        + make_priced_rows(1.2, order="A", time="10:00")
        + make_priced_rows(1.2, 1.3, order="B")
    )
    result = InMemorySource.from_trusted_rows(key=KEY).validate_rows(rows)
    assert (get_flagged_indexes(result, "resend"), get_flagged_indexes(result, "collision")) == (
        [1],
        [2, 3],
    )
    assert (result.scorecard.accepted, result.scorecard.money["counted_twice"]) == (1, 1.2)


def test_without_a_key_a_repeated_batch_is_quarantined_and_one_repeated_line_is_a_second_item():
    batch = [{"order": name, "time": f"10:0{index}"} for index, name in enumerate("ABC")]
    result = InMemorySource.from_trusted_rows().validate_rows(
        [*make_priced_rows(1.2, 1.2, order="Z"), *batch, {"order": "D"}, *batch]
    )
    assert get_flagged_indexes(result, "duplicated_batch") == [6, 7, 8]
    assert result.scorecard.accepted == 6


def compute_file_statistics(contract_fields, *files):
    contract = Contract.model_validate({"name": "shop", **contract_fields})
    deliveries = [Delivery(Table.from_frame(pl.DataFrame(columns))) for columns in files]
    return compute_batch_statistics(deliveries, RuleSet(contract))


def list_typed_values(batches, column_name):
    blocks = (block for batch in batches for block in batch.typed_table.iter_blocks())
    return [value for block in blocks for value in block.get_typed(column_name).to_series()]


def test_one_file_of_serial_dates_is_parsed_apart_from_the_others():
    iso_file = {"day": ["2026-08-14"] * 2}
    stray_serial_file = {"day": ["2026-08-14", "2026-08-14", "46248"]}
    batches = compute_file_statistics(
        {"columns": {"day": {"type": "date"}}},
        iso_file,
        stray_serial_file,
        iso_file,
        {"day": ["46248"]},
    )
    assert [len(batch.deliveries) for batch in batches] == [2, 1, 1]
    day = date(2026, 8, 14)
    assert list_typed_values(batches, "day") == [day] * 4 + [None] + [day] * 3


def test_an_order_does_not_continue_in_the_next_file_of_a_batch():
    columns = {"order": {"per_order": True}, "shop": {"per_order": True}, "item": {}}
    batches = compute_file_statistics(
        {"columns": columns, "roles": {"order": "order"}},
        {"order": ["A", ""], "shop": ["North", ""], "item": ["tea", "bun"]},
        {"order": ["", "A"], "shop": ["", ""], "item": ["gum", "pie"]},
    )
    assert len(batches) == 1
    assert list_typed_values(batches, "order") == ["A", "A", None, "A"]
    assert list_typed_values(batches, "shop") == ["North", "North", None, None]


def test_deliveries_have_the_same_results_in_one_batch_as_alone():
    source = InMemorySource.from_trusted_rows(make_priced_rows(1.2), key=KEY)
    files = [
        INVALID_ROWS,
        make_priced_rows(9.0, 1.2),
        make_priced_rows(1.2, 1.2, order="A"),
        make_priced_rows("", -1.5),
    ]
    deliveries = [Delivery(make_table(rows, day)) for day, rows in enumerate(files)]

    def validate_deliveries(batch):
        (statistics,) = compute_batch_statistics(batch, source.rule_set)
        results = split_batch_results(validate_batch(HistoryComparison(statistics)))
        return [
            (
                item.summary,
                pl.concat(item.iter_accepted_rows()).rows(),
                pl.concat(iter_quarantine_file_rows(item)).rows(),
            )
            for item in results
        ]

    assert validate_deliveries(deliveries) == [
        validate_deliveries([item])[0] for item in deliveries
    ]


def test_returns_are_subtracted_and_voids_count_for_nothing():
    columns = {**CONTRACT.columns, "kind": {}}
    source = InMemorySource.from_trusted_rows(
        columns=columns, returns={"kind": ["refund"]}, voids={"kind": ["void"]}
    )
    kinds = (
        make_priced_rows(10.0, kind="sale", quantity=3)
        + make_priced_rows(2.0, kind="REFUND")
        + make_priced_rows(5.0, kind="void")
    )
    source.commit_day(kinds + make_priced_rows(1.0, kind="sale", quantity=-4))
    assert (source.get_daily_status().revenue, source.get_daily_status().scorecard.accepted) == (
        30.0 - 2.0 - 4.0,
        4,
    )


def make_source_with_totals():
    columns = CONTRACT.columns | {"price": {"type": "number"}}
    roles = dict(CONTRACT.roles) | {"price": None, "total": "price"}
    return InMemorySource.from_trusted_rows(
        columns=columns, roles=roles, actions={"missing": "warn"}
    )


def test_a_quantity_below_0_is_a_return_whatever_the_sign_of_its_amount():
    source = make_source_with_totals()
    source.commit_day(make_priced_rows(10.0) + make_priced_rows(2.0, -4.0, quantity=-1))
    assert source.get_daily_status().revenue == 10.0 - 2.0 - 4.0


def test_a_subtotal_among_the_rows_is_quarantined_where_missing_cells_only_warn():
    subtotal = make_priced_rows(3.0, order="Subtotal", product="", quantity="")
    source = make_source_with_totals()
    roles = dict(source.rule_set.contract.roles) | {"time": None}
    source.rule_set = replace(
        source.rule_set, contract=update_contract(source.rule_set.contract, roles=roles)
    )
    result = source.validate_rows(
        make_priced_rows(1.0, 2.0) + subtotal + make_priced_rows(4.0, product="")
    )
    assert (get_flagged_indexes(result, "no_sale"), result.summary["quarantined"]) == ([2], 1)


def test_a_marker_in_any_of_its_columns_makes_a_void():
    markers = {"void": ["y"], "refunded": ["y"]}
    source = InMemorySource.from_trusted_rows(
        columns=CONTRACT.columns | {name: {} for name in markers}, voids=markers
    )
    source.commit_day(
        make_priced_rows(1.0, void="n", refunded="n")
        + make_priced_rows(2.0, void="Y")
        + make_priced_rows(4.0, refunded="Y")
    )
    assert source.get_daily_status().revenue == 1.0


def test_a_rule_can_apply_to_some_rows_only():
    quantity = {"type": "number", "min": 1, "when": {"kind": ["sale"]}}
    source = InMemorySource.from_trusted_rows(
        columns={**CONTRACT.columns, "quantity": quantity, "kind": {}}
    )
    rows = [{"quantity": -1, "kind": kind} for kind in ("return", "Sale", "")]
    assert get_flagged_indexes(source.validate_rows(rows), "range") == [1]
