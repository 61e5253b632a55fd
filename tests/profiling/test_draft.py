from datetime import date, timedelta
from itertools import chain, groupby

import pytest

import kiosko_dq
from kiosko_dq.errors import AmbiguousFormatError, ReadError
from kiosko_dq.profiling.draft.contract_draft import derive_source_name
from tests.profiling.exports import (
    SALE_LAYOUT,
    draft_from_csv,
    make_day,
    make_day_with_changed_line,
    render_csv,
)
from tests.sales import run_cli


def draft_from_rows(header, rows, name="shop", history=()):
    return draft_from_csv("\n".join([header, *rows, ""]), name=name, history=history)


@pytest.mark.parametrize(
    ("file_names", "expected_name"),
    [
        (["pos-export_2026-08-14.csv", "pos-export_2026-08-15.csv"], "pos-export"),
        (["north_orders_2026-08-14.csv", "south_orders_2026-08-14.csv"], "orders"),
        (["Airport_2026-08-14.csv", "Harbour_2026-08-14.csv"], "sales"),
    ],
)
def test_a_source_is_named_after_what_its_files_share(file_names, expected_name):
    assert derive_source_name(*file_names) == expected_name


def test_a_product_with_an_unknown_name_is_known_by_its_price():
    rows = [f"{'ab'[n % 2]},{'xyz'[n % 3]},{n % 3}.50" for n in range(30)]
    assert draft_from_rows("who,what,price", rows).roles.product == "what"


def test_a_price_with_an_unknown_name_is_known_by_its_product():
    rows = [f"{'xyz'[n % 3]},{n}.25,{n % 3}.75,{n % 3}.50" for n in range(30)]
    assert draft_from_rows("item,tip,weight,charged", rows).roles.price == "charged"


def test_a_line_total_is_not_taken_for_a_unit_price():
    rows = [f"Taco,{n % 3 + 1},{(n % 3 + 1) * 2.5}" for n in range(12)]
    contract = draft_from_rows("item,quantity,item_price", rows, history=["sales.csv"])
    assert (contract.roles.price, contract.roles.total) == (None, "item_price")
    assert contract.prices.history == ("sales.csv",)


def test_a_date_and_a_time_become_one_timestamp_and_the_conventions_are_recorded():
    contract = draft_from_rows(
        "id;date;time;price", ["a;14/08/2026;09:00;1,20", "b;01/09/2026;10:30;2,50"]
    )
    assert (contract.columns["date"].type, contract.columns["date"].time_from) == (
        "timestamp",
        "time",
    )
    assert (contract.reading.date_order, contract.reading.decimal) == ("day-first", "comma")


def test_an_open_convention_is_asked_for_only_where_a_role_needs_it():
    with pytest.raises(AmbiguousFormatError, match="--date-order"):
        draft_from_rows("id,date", ["a,08/03/2026"])
    assert draft_from_rows("id,weight", ['a,"1,200"']).columns["weight"].type == "text"


def test_what_was_only_observed_warns():
    actions = draft_from_rows("id,n", ["a,1"]).actions
    observed = [actions.price, actions.missing, actions.range, actions.pattern, actions.allowed]
    assert {*observed, actions.cross_column} == {"warn"}
    assert actions.collision == "quarantine"


def test_ranges_and_lists_leave_room_for_days_not_seen():
    rows = [f"A-{n},{n % 5 + 1},{n},{'ab'[n % 2]},{'xy'[n == 0]}" for n in range(100)]
    columns = draft_from_rows("order_id,quantity,points,channel,coupon", rows).columns
    assert (columns["quantity"].bounds, columns["order_id"].pattern) == ({"min": 1}, "A-[0-9]+")
    assert (columns["points"].type, columns["points"].bounds) == ("number", {})
    assert (columns["channel"].allowed, columns["coupon"].allowed) == (("a", "b"), None)


@pytest.mark.parametrize(
    ("cells", "quantity", "price", "judge_zero"),
    [
        ({}, {"min": 1}, {"above": 0}, True),
        ({"qty": -1}, {}, {"above": 0}, True),
        ({"price": -4.25}, {}, {}, True),
        ({"price": 0}, {"min": 1}, {"min": 0}, False),
        ({"qty": 0.25}, {"above": 0}, {"above": 0}, True),
    ],
)
def test_no_bound_makes_a_return_or_a_free_item_invalid(cells, quantity, price, judge_zero):
    contract = draft_from_csv(render_csv(SALE_LAYOUT, make_day_with_changed_line(**cells)))
    assert (contract.columns["qty"].bounds, contract.columns["price"].bounds) == (quantity, price)
    assert contract.prices.judge_zero == judge_zero


@pytest.mark.parametrize("columns", ["when={when}", "date={when:%Y-%m-%d};time={when:%H:%M}"])
@pytest.mark.parametrize(("a_file_a_night", "starts_at"), [(True, 4), (False, 0)])
def test_a_bars_day_starts_after_its_night(columns, a_file_a_night, starts_at):
    # From 22:12 to 01:41.
    nights = [
        [line | {"when": line["when"] + timedelta(night, hours=13)} for line in make_day()]
        for night in range(3)
    ]
    by_date = groupby(chain(*nights), lambda line: line["when"].date())
    files = nights if a_file_a_night else [list(lines) for _, lines in by_date]
    contract = draft_from_csv(*(render_csv(f"{SALE_LAYOUT};{columns}", lines) for lines in files))
    assert contract.day_starts_at == starts_at


@pytest.mark.parametrize(
    ("hours_east", "orders", "name"),
    [
        pytest.param(11, 62, "sales.csv", id="Sydney"),
        pytest.param(13, 44, "sales_2026-08-14.csv", id="Auckland"),
        pytest.param(-11, 44, "sales_2026-08-14.csv", id="Samoa"),
        pytest.param(-14, 62, "sales_2026-08-14.csv", id="Honolulu from 13:12"),
        pytest.param(-7, 62, "sales.csv", id="Los Angeles"),
        pytest.param(-7, 62, "exported_2026-08-15.csv", id="Los Angeles, named later"),
    ],
)
def test_a_day_that_crosses_midnight_in_utc_is_the_shops_day(hours_east, orders, name, tmp_path):
    lines = [
        line | {"when": line["when"] - timedelta(hours=hours_east)} for line in make_day(orders)
    ]
    (file := tmp_path / name).write_text(render_csv(f"{SALE_LAYOUT};when={{when}}Z", lines))
    contract = kiosko_dq.draft_contract(kiosko_dq.profile_data(file), "shop")
    counts = kiosko_dq.check(file, contract, as_of=None).validation_result.counts
    assert counts["day"].to_list() == [date(2026, 8, 14)]


@pytest.mark.parametrize(
    ("columns", "currency"),
    [
        ("price=£{price}", "£"),
        ("price={price} zł", "zł"),
        ("Price (SEK)={price}", "SEK"),
        ("price=${price};currency=CAD", "CAD"),
        ("price={price}", None),
    ],
)
def test_the_currency_is_found_where_it_is_written(columns, currency):
    assert draft_from_csv(render_csv(f"item={{item}};{columns}")).currency == currency


@pytest.mark.parametrize("order", ["{order}", "^{order}"])
def test_an_orders_fields_reach_all_its_lines(order, tmp_path):
    text = render_csv(f"Order={order};At=^{{when}};Shop=^{{shop}};Total=^{{bill}};Item={{item}}")
    (tmp_path / "day.csv").write_text(text)
    # No line has an amount of its own, so the total is unconfirmed until it is cleared.
    contract = draft_from_csv(text, roles={"total": None})
    result = kiosko_dq.check(tmp_path / "day.csv", contract, as_of="2026-08-15 06:00")
    assert (result.scorecard.verdict, result.accepted.height) == ("pass", len(make_day()))
    assert [column.name for column in result.accepted if column.has_nulls()] == ["Total"]


@pytest.mark.parametrize(
    ("columns", "zone_from", "time_zone"),
    [
        ("at={when};Time Zone=Pacific Time (US & Canada)", "Time Zone", "America/Los_Angeles"),
        ("at={when};Time Zone=Ours", None, "UTC"),
        ("at={when} -0500", None, "Etc/GMT+5"),
        ("at={when} +0545", None, "Asia/Katmandu"),
    ],
)
def test_the_time_zone_comes_from_the_file(columns, zone_from, time_zone):
    contract = draft_from_csv(render_csv(f"item={{item}};{columns}"))
    assert (contract.columns["at"].zone_from, contract.time_zone) == (zone_from, time_zone)


def test_only_what_a_sale_needs_is_required_despite_a_blank():
    layout = "sku={code};description={item};price={price};channel=till"
    columns = draft_from_csv(
        render_csv(layout, make_day_with_changed_line(item="", price=""))
    ).columns
    assert [column.required for column in columns.values()] == [True, False, True, True]


def test_identical_lines_warn_unless_orders_often_have_them():
    lines = make_day()
    twice = [line for line in lines for _ in range(1 + (line["line"] == 3))]
    assert draft_from_csv(render_csv(SALE_LAYOUT, twice)).actions.identical_rows == "off"
    assert (
        draft_from_csv(render_csv(SALE_LAYOUT, lines + lines[:15])).actions.identical_rows == "warn"
    )


def test_a_time_alone_makes_the_files_history():
    assert draft_from_csv(render_csv("at={when};n=1"), history=["a.csv"]).prices.history == (
        "a.csv",
    )
    assert draft_from_csv(render_csv("item={item};n=1"), history=["a.csv"]).prices.history == ()


@pytest.mark.parametrize("columns", ["total={net}", "total={total};discount=0"])
def test_no_rule_flags_a_discounted_line(columns):
    contract = draft_from_csv(render_csv(f"{SALE_LAYOUT};{columns}"))
    assert (contract.roles.total, contract.rules) == ("total", ())


def test_a_rule_leaves_room_for_a_rounded_weight():
    lines = [
        line | {"qty": f"{kilos:.2f}", "total": f"{kilos * float(line['price']):.2f}"}
        for line in make_day()
        for kilos in [0.5 + line["row"] * 0.0371]
    ]
    (rule,) = draft_from_csv(render_csv(f"{SALE_LAYOUT};total={{total}}", lines)).rules
    assert 6.40 * 0.005 + 0.005 < rule.within < 0.1


def test_the_command_shows_the_sales_and_takes_corrections(tmp_path):
    (tmp_path / "day.csv").write_text(render_csv(SALE_LAYOUT))
    process = run_cli(
        "contract", "draft", tmp_path / "day.csv", "--role", "order=", "--role", "total=price"
    )
    assert "2 × Rye loaf at 2.12, 4.25 in all\n" in process.stderr
    revenue = sum(float(line["price"]) for line in make_day())
    assert f"In all: revenue {revenue:.2f}, 41 lines, no dates.\n" in process.stderr
    assert "roles: {product: item, quantity: qty, total: price}" in process.stdout
    assert run_cli("contract", "draft", tmp_path / "day.csv", "--role", "price").returncode == 2


def test_null_words_become_markers_but_an_answer_does_not():
    columns = draft_from_rows(
        "n,note,sauce,store", ["1,NULL,None,NA", "N/A,hi,Hot,S1", "2,ho,Hot,S1"]
    ).columns
    assert [column.missing for column in columns.values()] == [("N/A",), ("NULL",), (), ()]


def test_only_cross_rules_that_hold_are_proposed():
    rows = [f"{n},2.50,{n * 2.5},{n * 3},2026-08-1{n},2026-08-2{n}" for n in range(1, 9)]
    total, shipped = draft_from_rows("qty,price,subtotal,total,date,ship_date", rows).rules
    assert (total.column, total.equals_product_of) == ("subtotal", ("qty", "price"))
    assert (shipped.column, shipped.not_before) == ("ship_date", "date")


@pytest.mark.parametrize(
    ("stem", "name"),
    [("Sales (May).v2", "Sales_May_v2"), ("../..", "my_source"), ("x" * 99, "x" * 64)],
)
def test_any_file_name_gives_a_valid_name(stem, name):
    assert draft_from_rows("id,n", ["a,1"], stem).name == name


def test_a_file_without_rows_gives_no_draft():
    with pytest.raises(ReadError, match="no rows"):
        draft_from_rows("id,n", [])
