import json
from contextlib import chdir

import polars as pl
import pytest

from tests.sales import NEXT_MORNING, S04, make_sale, read_csv, run_cli, run_cli_json, write_csv


def write_store_files(directory, day, stores):
    for store in stores:
        time = f"2026-08-{day} 09:00:00"
        write_csv(
            directory / f"{store}.csv", [make_sale(f"{store}-{day}", store_id=store, order_ts=time)]
        )
    return directory


def test_a_saved_folder_ends_with_its_day_and_the_day_sets_the_exit_code(tmp_path):
    for day in (10, 11, 12):
        write_store_files(tmp_path / "first" / str(day), day, ["S01", "S02"])
    assert (
        "2026-08-12: trust"
        in run_cli("check", tmp_path / "first", "--save", "--as-of", "unknown").stdout
    )
    last = run_cli(
        "check", write_store_files(tmp_path / "last", 13, ["S01"]), "--save", "--as-of", "unknown"
    )
    assert (last.returncode, "S02 sent nothing" in last.stdout) == (0, True)

    done = run_cli("day", "--json", "--report", tmp_path / "day.html")
    found = json.loads(done.stdout)
    assert (done.returncode, found["day"], found["answer"]) == (3, "2026-08-13", "look")
    assert (found["missing_stores"], found["accepted"], found["revenue"]) == (["S02"], 1, 1.2)
    assert "S02 sent nothing" in (tmp_path / "day.html").read_text("utf-8")
    assert [run_cli("day", day).returncode for day in ("2026-08-12", "2026-08-14", "today")] == [
        0,
        4,
        2,
    ]


def test_till_totals_are_read_as_people_save_them(tmp_path):
    run_cli(
        "check",
        write_store_files(tmp_path / "night", 14, ["S01", "S02"]),
        "--save",
        "--as-of",
        NEXT_MORNING,
    )
    (tmp_path / "z.csv").write_text("Shop;Date;Takings\nS01;14.08.2026;1,20\nS02;14.08.2026;9,70\n")
    (status,) = run_cli_json("day", "2026-08-14", "--totals", tmp_path / "z.csv")
    (gap,) = status["unusual"]
    assert (gap["kind"], gap["stores"], gap["money"]) == ("till_total", ["S02"], 8.5)


def test_export_writes_the_days_asked_for_in_the_format_of_its_name(shop, tmp_path):
    for day in (13, 15, 16):
        shop.check_all(write_store_files(tmp_path / str(day), day, ["S01"]), save=True)
    shop.save(S04)
    days = ["--contract", "kiosko", "--from", "2026-08-14", "--to", "2026-08-15"]
    assert "Wrote 8 rows" in run_cli("export", *days, "--out", tmp_path / "rows.parquet").stdout
    assert pl.read_parquet(tmp_path / "rows.parquet")["order_ts"].dt.day().to_list() == [14] * 7 + [
        15
    ]
    run_cli("export", *days, "--quarantined", "--out", tmp_path / "held.csv")
    assert [row["dq_line"] for row in read_csv(tmp_path / "held.csv")] == ["4", "6", "7", "9", "11"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "rows.txt"], "must end in"),
        (["--from", "2026-08-15", "--to", "2026-08-14", "--out", "rows.csv"], "is after the last"),
        (["--out", "rows.csv"], "No run of kiosko is saved"),
    ],
)
def test_an_export_that_cannot_be_made_says_why_and_writes_nothing(tmp_path, options, message):
    with chdir(tmp_path):
        done = run_cli("export", *options)
    assert (done.returncode, message in done.stderr) == (2, True)
    assert not list(tmp_path.glob("*rows*"))
