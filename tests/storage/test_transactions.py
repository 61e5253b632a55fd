"""Every write is one commit: it happens whole or not at all, and its outcome is reported truly."""

import errno
import os
import shutil
import subprocess
import sys
import zipfile
from itertools import count

import polars as pl
import pytest

import kiosko_dq
from kiosko_dq.errors import StorageError
from kiosko_dq.storage.contract_file import list_contract_paths
from tests.sales import KIOSKO_DIRECTORY, S04, make_sales, run_cli, run_cli_json, write_csv
from tests.services.review_shop import HIGH_PRICE, ReviewShop, make_timed_sale
from tests.services.shop import get_run_directory, load_snapshot


@pytest.fixture
def shop(home):
    return ReviewShop(home)


def save_correction(shop, store="S01"):
    """Save a file, and then its sales under new ids with one more, which waits for a decision."""
    cells = [{"store_id": store, "order_ts": f"2026-08-14 1{hour}:00:07"} for hour in range(4)]
    old_rows = [make_timed_sale(f"{store}A{index}", **cells[index]) for index in range(3)]
    new_rows = [make_timed_sale(f"{store}B{index}", **cells[index]) for index in range(4)]
    shop.save(f"{store}_first.csv", old_rows)
    shop.save(f"{store}_corrected.csv", new_rows)


def prepare_batch(shop):
    for day in (14, 15):
        write_csv(
            shop.inbox / f"{day}.csv", [make_timed_sale("A"), make_timed_sale(f"D{day}", day)]
        )
    return ["check", shop.inbox, "--as-of", "unknown", "--save"]


def prepare_deletion(shop):
    write_csv(shop.inbox / "night" / "a.csv", [make_timed_sale("A"), make_timed_sale("B")])
    write_csv(shop.inbox / "night" / "b.csv", [make_timed_sale("A"), make_timed_sale("C", 15)])
    first, _ = shop.check_all("night", save=True)
    return ["delete", first.run_ids[0], "--yes"]


def prepare_patch(shop):
    (row,) = shop.read_quarantine(
        shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", quantity="0")])
    )
    return ["check", write_csv(shop.inbox / "fix.csv", [row | {"quantity": "1"}]), "--save"]


def prepare_bulk_replacement(shop):
    save_correction(shop, "S01")
    save_correction(shop, "S02")
    first_item, second_item = shop.list_items("correction")
    return ["decide", first_item.id, second_item.id, "--as", "replace"]


def prepare_undo(shop):
    save_correction(shop)
    item = shop.get_item("correction")
    shop.decide(item, "replace")
    return ["decide", item.id, "--as", "reopen"]


def prepare_rename(shop):
    run_cli("contract", "save", KIOSKO_DIRECTORY / "contract.yaml")
    shop.save("a.csv", make_sales(1))
    return ["contract", "rename", "kiosko", "market"]


def describe_state(shop):
    """Return all that a commit can change, without the ids that differ from run to run."""
    snapshot = shop.snapshot
    return {
        "accepted": shop.list_order_ids(),
        "counts": snapshot.catalog.active_counts["contract", "file", "accepted"]
        .sort("file")
        .rows(),
        "decisions": [entry.choice for entry in snapshot.get_decisions("kiosko").entries],
        "log": [
            (entry.action, entry.rows_added, entry.rows_removed) for entry in snapshot.list_log()
        ],
        "sources": sorted(list_contract_paths()),
        "damage": snapshot.damage_messages,
    }


def inject_failure(patcher, call_index):
    """Make one flush or rename fail. Return a list that has the error once it has been raised."""
    call_counter = count()
    raised_errors = []

    def wrap_function(function):
        def call_or_fail(*arguments, **options):
            if next(call_counter) == call_index:
                raised_errors.append(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
                raise raised_errors[0]
            return function(*arguments, **options)

        return call_or_fail

    for name in ("fsync", "rename", "replace"):
        patcher.setattr(os, name, wrap_function(getattr(os, name)))
    return raised_errors


@pytest.mark.parametrize(
    "prepare",
    [
        prepare_batch,
        prepare_deletion,
        prepare_patch,
        prepare_bulk_replacement,
        prepare_undo,
        prepare_rename,
    ],
)
def test_a_failure_at_any_write_leaves_the_old_state_or_the_new(
    shop, home, tmp_path, monkeypatch, prepare
):
    command = prepare(shop)
    home.mkdir(exist_ok=True)
    old_state = describe_state(shop)
    backup = shutil.copytree(home, tmp_path / "backup")
    success_code = run_cli(*command).returncode
    new_state = describe_state(shop)
    assert new_state != old_state

    # A failed command is repeated on what it left behind, with the failure one write later.
    failure_count = 0
    is_committed = True
    for call_index in count():
        if is_committed:
            shutil.rmtree(home)
            shutil.copytree(backup, home)
        with monkeypatch.context() as patcher:
            raised_errors = inject_failure(patcher, call_index)
            process = run_cli(*command)
        is_committed = process.returncode == success_code
        assert describe_state(shop) == (new_state if is_committed else old_state), process.stderr
        if not is_committed:
            failure_count += 1
            assert (process.returncode, "No space left" in process.stderr) == (4, True)
        if not raised_errors:
            break
    assert failure_count > 3


@pytest.mark.parametrize(
    ("function", "is_committed"),
    [("write_runs", False), ("_publish_directory", False), ("apply_file_changes", True)],
)
def test_a_killed_deletion_leaves_the_old_state_or_the_new(shop, home, function, is_committed):
    command = prepare_deletion(shop)
    script = (
        "import os, kiosko_dq.storage.transaction as transaction, kiosko_dq.cli as cli\n"
        f"transaction.{function} = lambda *_: os._exit(9)\n"
        "cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, *command], check=False).returncode == 9
    assert shop.list_order_ids() == (["A", "C"] if is_committed else ["A", "B", "C"])
    assert run_cli(*command).returncode == (2 if is_committed else 0)
    assert sorted(pl.read_parquet(home / "runs/*/accepted.parquet")["order_id"]) == ["A", "C", "C"]
    assert run_cli("runs").stderr == ""


def test_every_file_and_directory_of_a_commit_is_flushed(shop, home, flushed):
    run_cli("contract", "save", KIOSKO_DIRECTORY / "contract.yaml")
    for store in "ABC":
        write_csv(shop.inbox / f"{store}.csv", make_sales(2, store, store_id=store))
    assert len(shop.check_all("", save=True)) == 3
    roots = [home / name for name in ("runs", "rules", "sources")]
    paths = [home, *roots, *(path for root in roots for path in root.rglob("*"))]
    assert [path for path in paths if path.stat().st_ino not in flushed] == []
    assert len(list(home.glob("runs/*/accepted.parquet"))) == 1


def test_a_failed_save_still_gives_the_result(shop, home, monkeypatch):
    inject_failure(monkeypatch, 0)
    file_result = shop.check("a.csv", make_sales(2), save=True)
    assert "The run was not saved" in file_result.errors[0]
    assert "No space left" in file_result.errors[0]
    assert (file_result.summary["accepted"], "run" in file_result.summary) == (2, False)
    assert list(home.glob("runs/*")) == []


def test_a_deletion_takes_the_rows_off_the_disk_and_keeps_the_rest_of_their_commit(shop, home):
    write_csv(
        shop.inbox / "a.csv", [make_timed_sale("SECRET"), make_timed_sale("SECRET2", quantity="")]
    )
    write_csv(
        shop.inbox / "b.csv",
        [make_timed_sale("B", store_id="S02", **HIGH_PRICE), make_timed_sale("C", store_id="S02")],
    )
    first, _ = shop.check_all("", save=True)
    shop.delete(first.run_ids[0])

    texts = [pl.read_parquet(path).write_json() for path in home.glob("runs/*/*.parquet")]
    texts += [path.read_text() for path in home.glob("runs/*/*.json*")]
    with zipfile.ZipFile(*home.glob("runs/*/originals.zip")) as archive:
        texts += [archive.read(name).decode() for name in archive.namelist()]
    assert [text for text in texts if "SECRET" in text] == []
    shop.decide(shop.get_item("price"), "normal")
    assert shop.list_order_ids() == ["B", "C"]


def test_an_original_is_stored_once_and_until_its_last_run_is_deleted(shop, home):
    (first_id,) = shop.save(
        "a.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)]
    ).run_ids
    item = shop.get_item("price")
    shop.decide(item, "normal")
    shop.delete(first_id)
    shop.decide(item, "reopen")
    assert (shop.list_order_ids(), len(list(home.glob("runs/*/originals.zip")))) == (["A"], 1)
    for run_id in shop.snapshot.catalog.runs["id"]:
        shop.delete(run_id)
    assert {path.name for path in home.glob("runs/*/*")} == {"run.json"}


def test_review_is_complete_again_once_an_unreadable_file_is_restored(shop, home):
    (run_id,) = shop.save(
        "a.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)]
    ).run_ids
    path = get_run_directory(home, run_id) / "flagged.parquet"
    content = path.read_bytes()
    path.write_bytes(bytes(len(content)))
    process = run_cli("review", "--json")
    assert process.stdout.strip() == "[]"
    assert f"{path} has changed. Restore that file" in process.stderr
    path.write_bytes(content)
    assert [item["kind"] for item in run_cli_json("review")[0]] == ["price"]


def test_a_decision_is_refused_if_an_original_has_changed(shop, home):
    (run_id,) = shop.save(
        "a.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)]
    ).run_ids
    item = shop.get_item("price")
    path = get_run_directory(home, run_id) / "originals.zip"
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(StorageError, match=r"originals\.zip has changed\. Restore"):
        shop.decide(item, "normal")
    assert shop.load_review().decisions.entries == ()


def test_damaged_stored_rules_are_named_and_repaired_by_the_next_save(shop, home):
    shop.save("a.csv", [make_timed_sale("A")])
    (path,) = home.glob("rules/*/contract.yaml")
    path.write_text("")
    assert f"{path} has changed" in run_cli("day").stderr
    shop.save("b.csv", [make_timed_sale("B", 15)])
    assert run_cli_json("day", "2026-08-14")[0]["accepted"] == 1


def test_a_restored_run_is_superseded_by_its_own_successor(shop):
    run_cli(*prepare_undo(shop))
    (runs,) = run_cli_json("runs")
    first_run, *later_runs = [run for run in runs if run["file"] == "S01_first.csv"]
    assert first_run["superseded_by"] == later_runs[0]["id"]
    assert later_runs[-1]["superseded_by"] is None


def test_a_patch_can_be_undone_after_the_run_before_it_is_deleted(shop):
    saved = shop.save(
        "a.csv", [make_timed_sale("A"), make_timed_sale("B", quantity="0", unit_price="")]
    )
    first_patch = shop.patch(saved, {3: {"quantity": "4"}})
    (second_patch,) = shop.patch(saved, {3: {"unit_price": "1.20"}}).decisions
    shop.delete(first_patch.changes[0].run_id)
    shop.decide(second_patch.item, "reopen")
    assert shop.export_rows(quarantined=True)["quantity", "unit_price"].rows() == [("4", "")]


def test_the_python_api_reads_no_saved_decision(shop, home):
    shop.save(S04)
    shop.decide(shop.get_item("orphan"), "add")
    assert len(load_snapshot(home).get_decisions("kiosko").entries) == 1
    assert kiosko_dq.check(S04, as_of="unknown").accepted.height == 7
