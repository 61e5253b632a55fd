"""Each delivery has one active run, which keeps its findings and is reported if it is damaged."""

import gzip
import json
import shutil
import subprocess

import polars as pl
import pytest

from kiosko_dq.storage import transaction
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.table.reading import Reading
from kiosko_dq.validation.row_filters import IS_QUARANTINED
from kiosko_dq.validation.row_outcomes import RowOutcomes
from tests.sales import (
    COMMAND,
    make_sale,
    make_sales,
    run_cli,
    run_cli_json,
    write_csv,
    write_workbook,
)
from tests.services.shop import NO_KEY, get_run_directory, make_contract_file


def test_the_same_rows_under_the_same_rules_are_one_run(shop):
    first = shop.save("a.csv", make_sales(2, store_id="Piña"))
    text = (shop.inbox / "a.csv").read_text("utf-8")
    copies = {
        "renamed.csv": text.replace("\n", "\r\n").encode(),
        "packed.csv.gz": gzip.compress(text.encode()),
        "european.csv": ("Sales\n" + text.replace(",", ";")).encode("utf-16"),
    }
    for name, content in copies.items():
        (shop.inbox / name).write_bytes(content)
        copy = shop.save(name)
        assert (copy.run_ids, copy.was_already_saved) == (first.run_ids, True)
        assert copy.summary["accepted"] == 2
    assert shop.snapshot.catalog.run_listing.height == 1
    assert shop.snapshot.commit_number == 1


def test_each_sheet_of_a_workbook_is_its_own_delivery(shop):
    sheets = {"Monday": make_sales(2), "Tuesday": [make_sale("B", quantity="2")]}
    write_workbook(shop.inbox / "week.xlsx", **sheets)
    for sheet in sheets:
        assert not shop.save("week.xlsx", read_options=Reading(sheet=sheet)).superseded_run_ids
    assert shop.list_order_ids() == ["A0", "A1", "B"]


def test_a_new_validation_supersedes_the_old_and_can_be_reverted(shop):
    rows = [make_sale("A"), make_sale("B", unit_price="2.00")]
    for tolerance, order_ids in ((0.5, ["A"]), (0.9, ["A", "B"]), (0.5, ["A"])):
        shop.save("a.csv", rows, tolerance=tolerance)
        assert shop.list_order_ids() == order_ids
    is_active = shop.snapshot.catalog.run_listing["superseded_by"].is_null()
    assert is_active.to_list() == [False, False, True]


def test_a_blocked_validation_supersedes_nothing(shop):
    shop.save("a.csv", make_sales(2))
    shop.contract_file = ContractFile.find("qsr_pos")
    shop.save("a.csv")
    assert shop.list_order_ids() == ["A0", "A1"]
    assert shop.snapshot.catalog.active_counts["rows"].sum() == 2


@pytest.mark.parametrize("has_cache", [True, False])
@pytest.mark.parametrize("changes", [{}, {"look_back_days: 30": ""}], ids=["stated", "default"])
def test_a_key_that_an_earlier_run_accepted_is_quarantined(shop, home, has_cache, changes):
    shop.contract_file = make_contract_file(changes)
    shop.save("monday.csv", [*make_sales(3), make_sale("held", quantity="0")])
    if not has_cache:
        shutil.rmtree(home / "cache")
    later_rows = [
        make_sale("A0", order_ts="2026-09-13 09:00"),
        make_sale("A1", quantity="2"),
        make_sale("A2", order_ts="2026-09-14 09:00"),
        make_sale("held"),
    ]
    summary = shop.save("later.csv", later_rows).summary
    assert (summary["repeated_keys"]["resends"], summary["repeated_keys"]["collisions"]) == (1, 1)
    assert summary["money"]["counted_twice"] == 1.2
    # A2 is one day past look_back_days.
    assert shop.list_order_ids() == ["A0", "A1", "A2", "A2", "held"]


@pytest.mark.parametrize("max_rows_in_memory", [1_000_000, 50], ids=["in-memory", "spilled"])
@pytest.mark.parametrize("save", [True, False])
def test_duplicates_are_found_among_many_small_files(
    shop, home, monkeypatch, save, max_rows_in_memory
):
    monkeypatch.setattr(transaction, "_MAX_ROWS_IN_MEMORY", max_rows_in_memory)
    for index in range(24):
        rows = [*make_sales(index + 1, f"F{index}-"), make_sale(f"F{index // 2}-0")]
        write_csv(shop.inbox / f"{index:02}.csv", rows)
    file_results = shop.check_all("", save=save)
    assert [file_result.summary["quarantined"] for file_result in file_results] == [1] * 24
    order_ids = shop.list_order_ids()
    assert len(order_ids) == len(set(order_ids)) == (24 * 25 // 2 if save else 0)
    assert home.exists() == save


def test_files_validated_together_get_the_same_results_as_one_by_one(shop):
    days = {"a": "2026-08-14", "b": "14/08/2026", "c": "2026-08-14", "d": "03/08/2026"}
    for name, day in days.items():
        cells = {"store_id": name, "order_ts": f"{day} 09:00"}
        failing_rows = [
            make_sale(f"{name}x", unit_price="60", **cells),
            make_sale("a0", **cells),
            make_sale("", **cells),
        ]
        write_csv(shop.inbox / f"{name}.csv", [*make_sales(3, name, **cells), *failing_rows])
    (shop.inbox / "c.csv").write_text((shop.inbox / "c.csv").read_text() + "cut,c\n")
    shop.contract_file = make_contract_file({"time_zone: UTC": "max_quarantined: 0.55"})
    together = [file_result.summary for file_result in shop.check_all("")]
    one_by_one = [shop.save(f"{name}.csv").summary for name in days]
    assert together == [{key: summary[key] for key in together[0]} for summary in one_by_one]
    verdicts = [summary["verdict"] for summary in together]
    assert verdicts == ["quarantine", "quarantine", "fail", "fail"]


def test_a_run_keeps_its_findings_without_being_validated_again(shop, monkeypatch):
    first = shop.save("a.csv", make_sales(2))
    rows = [make_sale("A0"), make_sale("B", quantity="3"), make_sale("C", unit_price="1.50")]
    second = shop.save("b.csv", rows, tolerance=0.1)
    monkeypatch.delattr(RowOutcomes, "from_comparison")
    run = shop.snapshot.open_run(second.run_ids[0])
    assert run.summary == second.result.summary
    assert pl.concat(run.iter_flagged_rows(IS_QUARANTINED))["dq_rules"].to_list() == [
        "resend:order_id|repeated_key:order_id",
        "price:unit_price",
    ]
    assert run.get_duplicate_rows()["dq_file"].to_list() == [first.file_name, second.file_name]


@pytest.mark.parametrize("changes", [{}, NO_KEY], ids=["key", "no-key"])
def test_any_column_name_is_saved_and_compared(shop, changes):
    shop.contract_file = make_contract_file(changes)
    cells = dict.fromkeys(["^a.*$", "*", "row", "part", "cells", "dq_line", "a:b|c"], "x")
    rows = [
        make_sale(f"A{index}", order_ts=f"2026-08-14 09:0{index}:07", **cells) for index in range(3)
    ]
    shop.save("a.csv", rows)
    new_rows = [make_sale("B", quantity="0", **cells), make_sale("C", **cells)]
    quarantined_rows = shop.read_quarantine(shop.save("b.csv", [*rows[1:], *new_rows]))
    shop.save("fix.csv", [row | {"quantity": "1"} for row in quarantined_rows])
    assert sorted(shop.export_rows()["order_id"]) == ["A0", "A1", "A2", "B", "C"]


def test_runs_with_other_columns_share_a_commit_and_keep_their_own_columns(shop):
    write_csv(shop.inbox / "a.csv", make_sales(2, "A", note="x"))
    write_csv(shop.inbox / "b.csv", make_sales(1, "B", store_id="S02", **{"^c$": "y"}))
    first, second = shop.check_all("", save=True)
    for file_result, column in ((first, "note"), (second, "^c$")):
        run = shop.snapshot.open_run(file_result.run_ids[0])
        assert pl.concat(run.iter_accepted_rows()).columns[6:] == [column, "dq_line"]
    assert shop.query_accepted()["note"].to_list() == ["x", "x", None]


def test_concurrent_saves_accept_each_order_once(shop, tmp_path):
    paths = [
        write_csv(tmp_path / f"{index}.csv", [*make_sales(50), make_sale(f"own{index}")])
        for index in range(3)
    ]
    processes = [
        subprocess.Popen([*COMMAND, "check", path, "--save", "--json"], stdout=subprocess.PIPE)
        for path in (*paths, *paths[:2])
    ]
    run_ids = {json.loads(process.communicate(timeout=180)[0])["run"] for process in processes}
    assert len(run_ids) == 3
    shared_ids = [f"A{index}" for index in range(50)]
    assert shop.list_order_ids() == sorted([*shared_ids, "own0", "own1", "own2"])
    assert [entry.commit for entry in shop.snapshot.list_log()] == [1, 2, 3]


@pytest.mark.parametrize(
    "file_name", ["run.json", "records.jsonl", "counts.parquet", "accepted.parquet"]
)
def test_a_damaged_run_is_named_and_hides_no_other(shop, home, file_name):
    (damaged_id,) = shop.save("a.csv", make_sales(2)).run_ids
    (intact_id,) = shop.save("b.csv", make_sales(2, "B")).run_ids
    path = get_run_directory(home, damaged_id) / file_name
    path.write_text("{")
    process = run_cli("runs", "--json")
    assert [run["id"] for run in json.loads(process.stdout)] == [intact_id]
    assert f"Run {damaged_id} is damaged: {path}" in process.stderr

    summary = shop.save("c.csv", [make_sale("B0"), make_sale("C")]).summary
    assert summary["accepted"] == 1
    assert damaged_id in summary["notes"][0]
    assert run_cli("delete", damaged_id, "--yes").returncode == 0
    assert (len(run_cli_json("runs")[0]), run_cli("runs").stderr) == (2, "")
    assert shop.list_order_ids() == ["B0", "B1", "C"]


def test_a_change_that_keeps_the_size_is_found_by_its_checksum(shop, home, tmp_path):
    (run_id,) = shop.save("a.csv", make_sales(2)).run_ids
    path = get_run_directory(home, run_id) / "accepted.parquet"
    content = bytearray(path.read_bytes())
    content[30] ^= 1
    path.write_bytes(content)
    assert f"{path} has changed" in run_cli("runs").stderr
    export = run_cli("export", "--out", tmp_path / "rows.csv")
    assert (export.returncode != 0, f"{path} has changed" in export.stderr) == (True, True)
    assert not (tmp_path / "rows.csv").exists()


def test_the_sales_of_a_damaged_run_are_not_accepted_again_until_it_is_saved_again(shop, home):
    (damaged_id,) = shop.save("a.csv", make_sales(2)).run_ids
    (get_run_directory(home, damaged_id) / "originals.zip").unlink()
    shop.save("b.csv", [make_sale("A0"), make_sale("B", quantity="2")])
    assert shop.save("a.csv").superseded_run_ids == (damaged_id,)
    assert shop.list_order_ids() == ["A0", "A1", "B"]


def test_stray_files_in_the_runs_directory_are_ignored(shop, home):
    shop.save("a.csv", make_sales(2))
    (home / "runs" / "desktop.ini").write_text("[.ShellClassInfo]")
    (home / "runs" / "@eaDir").mkdir()
    process = run_cli("runs", "--json")
    assert (len(json.loads(process.stdout)), process.stderr) == (1, "")


def test_the_index_cache_follows_a_home_that_is_restored_from_a_backup(shop, home):
    for prefix in "AB":
        shutil.rmtree(home / "runs", ignore_errors=True)
        for index in range(20):
            rows = make_sales(1, f"{prefix}{index}-", store_id=f"S{index}")
            write_csv(shop.inbox / f"{index}.csv", rows)
        shop.check_all("", save=True)
        assert set(shop.export_rows()["order_id"].str.head(1)) == {prefix}
        assert (home / "cache" / "runs-3.zip").exists()


def test_a_missing_final_newline_is_named_if_the_other_files_have_one(shop):
    def save_day(day, *, is_truncated):
        rows = [make_sale(day, order_ts=f"2026-08-{day} 09:00")]
        path = write_csv(shop.inbox / f"{day}.csv", rows)
        if is_truncated:
            path.write_bytes(path.read_bytes().rstrip())
        return [finding["rule"] for finding in shop.save(path).summary["findings"]]

    rules_by_day = [save_day(day, is_truncated=day == 13) for day in range(10, 14)]
    assert rules_by_day == [[], [], [], ["cut_off"]]
