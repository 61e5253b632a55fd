"""A draft finds what customers paid, or lists the role as unconfirmed."""

from datetime import date, timedelta

import pytest

from benchmarks.drafts import OPENING_TIME, SHAPES, render_export
from kiosko_dq import draft_contract, profile_data
from kiosko_dq.services.draft_contracts import draft_from_files, draft_from_profile
from tests.profiling.exports import (
    SALE_LAYOUT,
    draft_from_csv,
    make_day,
    profile_csv,
    render_csv,
)
from tests.sales import run_cli

GROSS_REVENUE = round(sum(float(line["total"]) for line in make_day()), 2)
NET_REVENUE = round(sum(float(line["net"]) for line in make_day()), 2)
TIMED_LAYOUT = f"{SALE_LAYOUT};sold={{when}}"


def preview_csv(*texts, **options):
    return draft_from_profile(profile_csv(*texts), **options).preview


def add_fields(**compute_by_field):
    """Return the day's lines with further fields, each computed from the line."""
    return [
        line | {field: compute(line) for field, compute in compute_by_field.items()}
        for line in make_day()
    ]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_a_draft_is_right_or_unconfirmed(shape):
    content, revenue = render_export(shape)
    preview = preview_csv(content.decode())
    if shape.name in ("unlisted language", "software store"):
        assert preview.contract.unconfirmed
    else:
        assert preview.summary.revenue == pytest.approx(revenue, abs=0.5)
        assert preview.summary.first_day == preview.summary.last_day == OPENING_TIME.date()


def test_a_plain_file_gets_no_question_and_shows_its_result():
    preview = preview_csv(render_csv(f"{TIMED_LAYOUT};total={{total}}"))
    summary = preview.summary
    assert (preview.contract.unconfirmed, preview.questions, preview.notes) == ((), [], [])
    assert (summary.revenue, summary.order_count) == (GROSS_REVENUE, 20)
    assert summary.first_day == summary.last_day == date(2026, 8, 14)


@pytest.mark.parametrize(
    ("columns", "is_before_discount", "unit"),
    [
        ("price={price};total={total};discount={off}", True, "amount"),
        ("price={price};total={net};discount={off}", False, "amount"),
        ("total={total};discount=-{off}", True, "amount"),
        ("total={net};discount={off}", False, "amount"),
        ("total={net};discount={fraction}", False, "fraction"),
        ("total={total};discount={percent}%", True, "fraction"),
        ("price={price};discount %={percent}", False, "percent"),
    ],
)
def test_the_values_show_whether_a_total_is_before_its_discount(columns, is_before_discount, unit):
    lines = add_fields(
        fraction=lambda line: 0.2 if float(line["off"]) else 0,
        percent=lambda line: 20 if float(line["off"]) else 0,
    )
    preview = preview_csv(render_csv(f"item={{item}};qty={{qty}};{columns}", lines))
    contract = preview.contract
    assert (contract.total_before_discount, contract.discount_unit) == (is_before_discount, unit)
    assert preview.summary.revenue == pytest.approx(NET_REVENUE, abs=0.02)
    assert contract.unconfirmed == ()


def test_a_discount_that_the_price_includes_is_not_subtracted_again():
    lines = add_fields(paid=lambda line: f"{float(line['net']) / line['qty']:.4f}")
    preview = preview_csv(render_csv("item={item};qty={qty};price={paid};discount={off}", lines))
    assert preview.summary.revenue == pytest.approx(NET_REVENUE, abs=0.02)


def test_a_total_that_nothing_relates_to_its_discount_is_unconfirmed():
    assert draft_from_csv(render_csv("total={net};discount={off}")).unconfirmed == ("discount",)


@pytest.mark.parametrize("columns", ["Sales={total};", "Qty={qty};Unit price={price};"])
def test_a_total_after_fees_is_not_the_revenue(columns):
    lines = add_fields(
        fee=lambda line: f"{-0.1 * float(line['total']):.3f}",
        payout=lambda line: f"{0.9 * float(line['total']):.3f}",
    )
    preview = preview_csv(
        render_csv(f"Total={{payout}};{columns}Kept={{fee}};Item={{item}}", lines)
    )
    assert (preview.summary.revenue, preview.contract.unconfirmed) == (GROSS_REVENUE, ())


def render_two_totals():
    lines = add_fields(other=lambda line: f"{float(line['total']) + 2:.2f}")
    return render_csv(f"{TIMED_LAYOUT};Subtotal={{total}};Grand total={{other}}", lines)


def test_two_plausible_totals_are_offered_with_their_revenues_until_one_is_chosen():
    (question,) = preview_csv(render_two_totals()).questions
    assert [
        (candidate.changes, candidate.summary.revenue) for candidate in question.candidates
    ] == [
        ({"total": "Subtotal"}, GROSS_REVENUE),
        ({"total": "Grand total"}, pytest.approx(GROSS_REVENUE + 2 * len(make_day()))),
    ]
    assert draft_from_csv(render_two_totals()).unconfirmed == ("total",)
    for candidate in question.candidates:
        assert draft_from_csv(render_two_totals(), roles=candidate.changes).unconfirmed == ()


def test_the_command_prints_the_option_for_every_candidate(tmp_path):
    (tmp_path / "day.csv").write_text(render_two_totals())
    process = run_cli("contract", "draft", tmp_path / "day.csv")
    assert "unconfirmed: [total]" in process.stdout
    assert f"--role total=Subtotal: revenue {GROSS_REVENUE:.2f}, 20 orders" in process.stderr
    assert "--role 'total=Grand total': revenue" in process.stderr


def test_an_amount_that_could_be_a_price_or_a_total_is_unconfirmed():
    (question,) = preview_csv("item,qty,amount\nBun,2,4.00\nTart,1,3.00\nPie,3,9.00\n").questions
    assert [candidate.summary.revenue for candidate in question.candidates] == [16, 38]


@pytest.mark.parametrize(("price_spread", "unconfirmed"), [(0.01, False), (0.4, True)])
def test_litres_are_not_taken_for_the_total_unasked(price_spread, unconfirmed):
    lines = add_fields(
        litres=lambda line: 10 + line["row"] * 17 % 45 + 0.25,
        rate=lambda line: 22 * (1 + price_spread * (line["row"] % 4)),
    )
    lines = [line | {"paid": f"{line['litres'] * line['rate']:.2f}"} for line in lines]
    preview = preview_csv(render_csv("Product={code};Amount={litres};Price={paid}", lines))
    candidates = [candidate for question in preview.questions for candidate in question.candidates]
    revenues = [candidate.summary.revenue for candidate in candidates or [preview]]
    assert bool(preview.contract.unconfirmed) == unconfirmed
    assert pytest.approx(sum(float(line["paid"]) for line in lines)) in revenues


def test_sales_with_no_amount_are_unconfirmed():
    assert draft_from_csv(render_csv("item={item};qty={qty}")).unconfirmed == ("total",)


@pytest.mark.parametrize(
    ("columns", "unconfirmed"),
    [
        pytest.param("Deadline={deadline};Placed={when}", (), id="the-earliest"),
        pytest.param("Reminded={rare};Placed={when}", (), id="nearly-always-filled"),
        pytest.param("Joined={joined};Placed={when}", ("time",), id="not-long-before"),
    ],
)
def test_the_time_is_the_earliest_that_is_nearly_always_filled(columns, unconfirmed):
    lines = add_fields(
        deadline=lambda line: line["when"] + timedelta(2),
        rare=lambda line: "" if line["row"] % 10 else line["when"] - timedelta(1),
        joined=lambda line: line["when"] - timedelta(40 + line["row"]),
    )
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};{columns}", lines))
    assert (contract.roles.time, contract.unconfirmed) == ("Placed", unconfirmed)


def test_dates_that_cannot_be_read_are_named():
    (question,) = preview_csv(render_csv(f"{SALE_LAYOUT};Date=week 33 day {{line}}")).questions
    assert question.role == "time"
    assert question.reasons[0].startswith("Date cannot be read as dates (such as week 33 day 1)")


@pytest.mark.parametrize(
    ("times", "time_zone", "unconfirmed"),
    [
        (("2025-11-02 00:30-04:00", "2025-11-02 23:30-05:00"), "America/New_York", ()),
        (("2025-06-02 10:30-04:00", "2025-06-02 10:30-07:00"), "UTC", ("time",)),
    ],
)
def test_two_offsets_never_draft_a_fixed_zone(times, time_zone, unconfirmed):
    contract = draft_from_csv("sold_at,total\n" + "".join(f"{time},2.50\n" for time in times))
    assert (contract.time_zone, contract.unconfirmed) == (time_zone, unconfirmed)


@pytest.mark.parametrize(("encoding", "recorded"), [("cp1251", "windows-1251"), ("utf-8", None)])
def test_a_legacy_encoding_is_recorded(encoding, recorded, tmp_path):
    text = render_csv("Товар=Кофе с молоком {item};Количество={qty};Цена={price}")
    (tmp_path / "day.csv").write_text(text, encoding)
    assert draft_from_files([tmp_path]).contract.reading.encoding == recorded


def test_files_of_two_shapes_give_a_draft_for_one(tmp_path):
    (tmp_path / "customers.csv").write_text(render_csv("receipt={order};buyer=B{row};city=Oslo"))
    (tmp_path / "lines.csv").write_text(render_csv(TIMED_LAYOUT))
    draft = draft_from_files([tmp_path])
    assert list(draft.contract.columns) == ["receipt", "item", "qty", "price", "sold"]
    assert draft.contract.prices.history == (str(tmp_path / "lines.csv"),)
    assert "for lines.csv, and leaves out customers.csv" in draft.preview.notes[0]
    paths = sorted(map(str, tmp_path.iterdir()))
    assert draft_contract(profile_data(tmp_path), tmp_path.name, paths) == draft.contract
