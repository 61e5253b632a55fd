import json
import os
import subprocess
import sys
from unittest import mock

import pytest

from kiosko_dq.readers import reader
from tests.sales import (
    NEXT_MORNING,
    S04,
    make_sale,
    make_sales,
    read_csv,
    run_cli,
    run_cli_json,
    run_cli_subprocess,
    write_csv,
    write_workbook,
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tolerance", "nan"], "tolerance must be"),
        (["--as-of", "08/03/2026"], "not understood"),
        (["--contract", "nobody"], "one of: kiosko"),
        (["--reference", "colour=x.csv"], "no column colour"),
        (["--history", "absent.csv"], "absent.csv cannot be read"),
        (["--decimal", "dot"], "--decimal should be"),
        (["--replace", "nothing"], "no run nothing"),
    ],
)
def test_a_wrong_option_exits_2_and_says_why(options, message):
    process = run_cli("check", S04, *options)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr


def test_a_blocked_file_exits_4_and_leaves_earlier_outputs_alone(tmp_path):
    assert run_cli("check", S04, "--out", tmp_path / "out").returncode == 3
    (tmp_path / "empty.csv").touch()
    process = run_cli("check", tmp_path / "empty.csv", "--out", tmp_path / "out", "--json")
    assert process.returncode == 4
    assert "empty" in json.loads(process.stdout)["blocked"][0]
    assert len(read_csv(tmp_path / "out" / "quarantine.csv")) == 5


def test_an_ambiguous_file_names_the_option_that_resolves_it(tmp_path):
    day = write_csv(tmp_path / "day.csv", [make_sale("A", order_ts="08/03/2026 09:00")])
    ambiguous = run_cli("check", day)
    assert ambiguous.returncode == 4
    assert "--date-order" in ambiguous.stdout
    assert run_cli("check", day, "--date-order", "month-first").returncode == 0


def test_the_json_is_the_same_in_any_time_zone():
    outputs = {
        run_cli_subprocess(
            "check", S04, "--as-of", NEXT_MORNING, "--json", env=os.environ | {"TZ": zone}
        ).stdout
        for zone in ("UTC", "Pacific/Auckland")
    }
    assert len(outputs) == 1
    assert json.loads(outputs.pop())["rows"] == 12


def test_a_directory_continues_after_a_bad_file_and_finds_duplicates_between_files(tmp_path, home):
    inbox = tmp_path / "night[1]"
    output_directory = tmp_path / "out"
    write_csv(inbox / "a" / "day.csv", make_sales(2))
    (inbox / "b.csv").write_bytes(bytes(range(256)))
    write_csv(
        inbox / "c" / "day.csv", [make_sale("A0"), make_sale("A1", quantity="2"), make_sale("C")]
    )
    results = run_cli_json("check", inbox, "--as-of", NEXT_MORNING, "--out", output_directory)
    assert [result["verdict"] for result in results] == ["pass", "fail", "quarantine"]
    assert [
        row["dq_reasons"] for row in read_csv(output_directory / "c_day" / "quarantine.csv")
    ] == [
        "order_id is a resend: it repeats line 2 of day.csv",
        "order_id is repeated with other values on line 3 of day.csv (a collision)",
    ]
    process = run_cli("check", inbox, "--report", tmp_path / "night.html")
    assert process.returncode == 4
    assert "3 files. 3 of 5 rows are usable." in process.stdout
    assert "3 of 5 rows are usable." in (tmp_path / "night.html").read_text("utf-8")
    assert not home.exists()


def test_terminal_escapes_in_a_file_are_shown_not_run(tmp_path):
    process = run_cli(
        "check", write_csv(tmp_path / "day.csv", make_sales(2, store_id="\x1b[2J[red]S"))
    )
    assert "\x1b" not in process.stdout
    assert r"\x1b[2J[red]S" in process.stdout


def test_a_drafted_contract_can_be_saved_exported_and_imported(tmp_path):
    week = write_csv(tmp_path / "week.csv", make_sales(30))
    (tmp_path / "own.yaml").write_text(run_cli("contract", "draft", week, "--name", "own").stdout)
    assert run_cli("contract", "save", tmp_path / "own.yaml").returncode == 0
    (tmp_path / "own.odcs.yaml").write_text(run_cli("contract", "export", "own").stdout)
    (tmp_path / "back.yaml").write_text(
        run_cli("contract", "import", tmp_path / "own.odcs.yaml").stdout
    )
    week.unlink()
    assert tmp_path.name not in (tmp_path / "own.odcs.yaml").read_text()
    for contract in ("own", tmp_path / "back.yaml"):
        assert run_cli_json("check", S04, "--contract", contract)[0]["money"]["overcharged"] == 58.8


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from kiosko_dq.cli.commands import cli", "polars pyarrow numpy pandera duckdb pydantic"),
        ("from kiosko_dq import *", "streamlit"),
    ],
)
def test_imports_stay_light(code, absent):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "kiosko_dq" in loaded
    assert not set(loaded) & set(absent.split())


def test_reading_starts_before_validation_and_storage_are_imported():
    script = """
import sys
from unittest import mock
from kiosko_dq import cli
from kiosko_dq.readers import prefetch

def print_modules_and_exit(*_, **__):
    print(*sys.modules)
    sys.exit()

prefetch.prefetch_tables = print_modules_and_exit
cli.main()
"""
    output = subprocess.check_output([sys.executable, "-c", script, "check", S04], text=True)
    loaded = set(output.split())
    assert "kiosko_dq.services.source_detection" in loaded
    assert not loaded & {"pandera", "kiosko_dq.validation", "kiosko_dq.storage.run_store"}


def test_an_alert_has_counts_and_no_cells(alert_server, tmp_path):
    address, messages = alert_server
    run_cli("check", write_csv(tmp_path / "clean.csv", make_sales(2)), "--notify", address)
    assert not messages
    assert run_cli("check", S04, "--notify", address).returncode == 3
    assert "7 of 12 rows are usable" in messages[0]
    assert not any(cell in messages[0] for cell in ("ORD-", "P099", "S04", "60.00"))


def test_a_cluster_lost_half_way_still_sums_up_and_alerts(alert_server, tmp_path):
    script = """
from kiosko_dq import cli, errors
from kiosko_dq.services import check_files as checking, cluster

def failing(work, items, shared, *_):
    yield work(next(iter(items)), shared)
    raise errors.ClusterError("The cluster is gone.")

cluster.map_on_cluster, checking._WORKER_BYTES = failing, 1
cli.main()
"""
    others = [write_csv(tmp_path / f"{name}.csv", make_sales(2, name)) for name in "AB"]
    options = ["--save", "--scheduler", "tcp://127.0.0.1:1", "--notify", alert_server[0]]
    command = [sys.executable, "-c", script, "check", S04, *others, *options]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, "1 file. 7 of 12 rows are usable" in process.stdout) == (4, True)
    (message,) = alert_server[1]
    for text in ("2 files were not checked", "The cluster is gone.", "7 of 12 rows are usable"):
        assert text in message
    assert "The cluster is gone. 2 files were not checked." in process.stderr


def test_a_file_that_was_not_assessed_for_lateness_is_not_called_late(tmp_path):
    write_csv(tmp_path / "night" / "a.csv", make_sales(2))
    write_csv(tmp_path / "night" / "b.csv", make_sales(2, "B", order_ts=""))
    process = run_cli("check", tmp_path / "night", "--as-of", "2026-08-20")
    assert "2 are quarantined, and 1 delivery is late." in process.stdout


def test_a_failed_alert_loses_no_result_and_prints_no_secret(alert_server):
    process = run_cli(
        "check", S04, "--save", "--notify", alert_server[0] + "/refuse", "--notify", "what://s3cret"
    )
    assert process.returncode == 3
    assert process.stderr.count("was not delivered") == 2
    assert "s3cret" not in process.stdout + process.stderr
    assert len(run_cli_json("runs")[0]) == 1


def test_two_copies_of_a_file_count_once_and_an_empty_directory_stops_nothing(tmp_path):
    (tmp_path / "empty").mkdir()
    copies = [write_csv(tmp_path / name, make_sales(2)) for name in ("a.csv", "b.csv")]
    process = run_cli("check", tmp_path / "empty", *copies)
    assert "b.csv: It has the same rows as a.csv" in process.stderr
    assert (process.returncode, "The directory has no file" in process.stdout) == (4, True)
    assert "All 2 rows are usable" in process.stdout


def test_a_workbook_is_read_once_although_its_source_is_detected(tmp_path):
    path = write_workbook(tmp_path / "day.xlsx", Sales=read_csv(S04))
    with mock.patch.object(reader, "read_workbook", wraps=reader.read_workbook) as read_workbook:
        (summary,) = run_cli_json("check", path)
    assert (summary["contract"], summary["accepted"]) == ("kiosko", 7)
    assert read_workbook.call_count == 1
