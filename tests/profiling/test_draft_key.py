import pytest

import kiosko_dq
from kiosko_dq.services.draft_contracts import draft_from_profile
from tests.profiling.exports import draft_from_csv, make_day, profile_csv, render_csv


def make_csv(*runs, header="receipt,store,date"):
    """Each run is a store's day: its first number, its store and its day."""
    rows = [
        f"{first + step},{store},2026-08-{day}" for first, store, day in runs for step in range(9)
    ]
    return "\n".join([header, *rows, ""])


def draft_key_scopes(*texts):
    key = draft_from_csv(*texts).key
    return key and {scope for scope in ("store", "day", "file") if getattr(key, f"per_{scope}")}


NO_STORE = "receipt,till,date"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        pytest.param([make_csv((80_000, "A", 14), header=NO_STORE)], set(), id="large-numbers"),
        pytest.param([make_csv((80_000, "A", 14))], {"store"}, id="one-store-proves-no-chain"),
        pytest.param([make_csv((301, "A", 14), header=NO_STORE)], {"file"}, id="a-small-counter"),
        pytest.param(
            [make_csv((301, "A", 14), (310, "B", 15), (319, "A", 16))], set(), id="that-runs-on"
        ),
        pytest.param(
            [make_csv((1, "A", 14), (10, "B", 15), (19, "A", 16))], {"file"}, id="unless-from-one"
        ),
        pytest.param(
            [make_csv((20, "A", 14)), make_csv((29, "B", 15)), make_csv((38, "A", 16))],
            set(),
            id="and-over-files",
        ),
        pytest.param(
            [make_csv((80_000, "A", 14), (80_000, "B", 14))], {"store"}, id="seen-in-each-store"
        ),
        pytest.param(
            [make_csv((101, "A", 14), (101, "A", 15))], {"store", "day"}, id="seen-on-each-day"
        ),
        pytest.param(
            [make_csv((80_000, till, 14), header=NO_STORE) for till in "AB"],
            {"file"},
            id="seen-in-each-file",
        ),
        pytest.param(
            [make_csv((1, "A", 14), (9, "B", 14))], {"store", "file"}, id="one-stray-repeat"
        ),
    ],
)
def test_numbering_that_may_restart_is_scoped(texts, expected):
    assert draft_key_scopes(*texts) == expected


def test_a_date_in_an_id_never_comes_again():
    assert (
        draft_key_scopes("receipt,n\n" + "".join(f"20260814-{n},5\n" for n in range(1, 9))) == set()
    )


def test_a_row_number_restarts_per_file():
    key = draft_from_csv("Lp,item\n" + "".join(f"{n},Bun\n" for n in range(1, 9))).key
    assert (key.columns, key.per_file) == (("Lp",), True)


def test_an_order_and_its_line_are_a_key_but_not_an_order_and_its_product():
    rows = "A,1,x\nA,2,y\nB,1,x\n"
    assert draft_from_csv(f"order_id,line,product\n{rows}").key.columns == ("order_id", "line")
    assert draft_from_csv(f"order_id,customer_id,product\n{rows}").key is None


def test_an_id_that_is_often_missing_is_no_key():
    assert draft_from_csv("order_id,n\n,1\n2,1\n").key is None


def test_a_resend_may_change_only_what_records_the_sending():
    rows = "".join(
        f"{n},K{n * 7},2026-08-14 09:0{n},2026-08-15 02:00,2026-08-16\n" for n in range(1, 6)
    )
    key = draft_from_csv(f"row,order_id,sold_at,exported_at,shipped\n{rows}").key
    assert (key.columns, key.resend_may_change) == (("order_id",), ("row", "exported_at"))


SALES_HEADER = "order_id,sold_at,item,qty,price,status"


def make_sales(first, count, *, day=14, status="paid"):
    return [
        f"{70_000 + number},2026-08-{day} {8 + number % 600 // 60:02}:{number % 60:02},"
        f"Item {number % 7},1,2.50,{status}"
        for number in range(first, first + count)
    ]


def render_sales(*rows):
    return "\n".join([SALES_HEADER, *rows, ""])


def test_a_resend_and_a_conflict_keep_the_key_and_count_at_most_once(tmp_path):
    rows = make_sales(0, 200)
    text = render_sales(*rows, rows[5], rows[9].replace(",1,", ",4,"))
    contract = draft_from_csv(text)
    assert contract.key.columns == ("order_id",)
    (tmp_path / "day.csv").write_text(text)
    assert kiosko_dq.check(tmp_path / "day.csv", contract, as_of=None).accepted.height == 199


def test_orders_that_seldom_have_a_second_line_have_no_key():
    rows = make_sales(0, 300)
    for index in (10, 100, 200):
        rows.insert(index, rows[index].replace("Item", "Other"))
    assert draft_from_csv(render_sales(*rows)).key is None


def test_a_chosen_key_replaces_the_inferred_one():
    profile = profile_csv(render_sales(*make_sales(0, 30)))
    chosen = draft_from_profile(profile, key_columns=["sold_at", "item"]).contract
    assert chosen.key.columns == ("sold_at", "item")
    assert draft_from_profile(profile, key_columns=[]).contract.key is None


FIRST_DAY = make_sales(0, 20)
SECOND_DAY = make_sales(20, 20, day=15)


@pytest.mark.parametrize(
    ("later_rows", "load_mode", "sale_count"),
    [
        pytest.param(SECOND_DAY, "append", 40, id="daily-files"),
        pytest.param(make_sales(200, 20), "append", 40, id="a-second-till"),
        pytest.param(FIRST_DAY[-2:] + SECOND_DAY, "append", 40, id="a-few-resent-rows"),
        pytest.param(FIRST_DAY + SECOND_DAY, "replace", 40, id="month-to-date"),
        pytest.param(make_sales(0, 3, status="sent") + SECOND_DAY, "merge", 40, id="new-statuses"),
    ],
)
def test_overlapping_files_keep_their_key_and_get_a_load_mode(later_rows, load_mode, sale_count):
    draft = draft_from_profile(profile_csv(render_sales(*FIRST_DAY), render_sales(*later_rows)))
    assert (draft.contract.load_mode, draft.contract.compares_keys) == (load_mode, True)
    assert draft.preview.summary.revenue == 2.5 * sale_count


@pytest.mark.parametrize(("time", "load_mode"), [("{when}", "replace"), ("2026-08-14", "append")])
def test_files_without_a_key_overlap_only_if_their_times_show_it(time, load_mode):
    layout = f"sold={time};item={{item}};price={{price}}"
    texts = [render_csv(layout, make_day(order_count)) for order_count in (15, 20)]
    assert draft_from_csv(*texts).load_mode == load_mode
