"""Commands where the disk is full, nobody reads the output, or the system is Windows-like."""

import json
import os
import subprocess
import time

import pytest

from kiosko_dq.readers.spool import MAX_IN_MEMORY_BYTES
from kiosko_dq.storage.contract_file import ContractFile
from tests.sales import (
    COMMAND,
    KIOSKO_DIRECTORY,
    S04,
    make_sale,
    make_sales,
    run_cli_subprocess,
    write_csv,
)
from tests.services.commands import save_source

resource = pytest.importorskip("resource")
NOT_WRITTEN = "The output or a temporary file was not written"


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def run_with_stdout(stdout, *arguments, **options):
    process = subprocess.run(
        [*COMMAND, *arguments], stdout=stdout, stderr=subprocess.PIPE, **options
    )
    return process.returncode, process.stderr.decode()


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["--version"], ["check", S04, "--json"]],
    ids=lambda arguments: arguments[0],
)
def test_a_closed_pipe_exits_4(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert run_with_stdout(pipe, *arguments) == (4, f"{NOT_WRITTEN}: Broken pipe.\n")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_does_not_fit_exits_4(tmp_path, unbuffered):
    options = {
        "preexec_fn": limit_file_size(100),
        "env": os.environ | {"PYTHONUNBUFFERED": unbuffered},
    }
    with (tmp_path / "kiosko.odcs.yaml").open("w") as file:
        outcome = run_with_stdout(file, "contract", "export", "kiosko", **options)
    assert (outcome[0], outcome[1].splitlines()[-1]) == (4, f"{NOT_WRITTEN}: File too large.")


def test_a_source_that_does_not_fit_exits_4(home):
    process = run_cli_subprocess(
        "contract", "save", KIOSKO_DIRECTORY / "contract.yaml", preexec_fn=limit_file_size(100)
    )
    assert (process.returncode, "cannot be written: File too large" in process.stderr) == (4, True)
    assert [path for path in home.rglob("*") if path.is_file() and path.stat().st_size] == []


def test_a_full_temporary_directory_exits_4(tmp_path):
    long_rows = [
        make_sale(f"A{number}", note=f"{number:01000}")
        for number in range(2 * MAX_IN_MEMORY_BYTES // 1000)
    ]
    path = write_csv(tmp_path / "large.csv", long_rows)
    process = run_cli_subprocess("check", path, preexec_fn=limit_file_size(100))
    assert (process.returncode, "Traceback" in process.stderr) == (4, False)
    assert "temporary directory: File too large" in process.stdout


def test_a_bad_temporary_directory_is_refused_and_no_other_is_used(tmp_path):
    process = run_cli_subprocess(
        "check", S04, env=os.environ | {"TMPDIR": str(tmp_path / "absent")}
    )
    assert (process.returncode, process.stdout) == (4, "")
    assert "TMPDIR" in process.stderr


def test_a_windows_1252_console_takes_any_text(tmp_path):
    day = write_csv(tmp_path / "東京.csv", make_sales(2, store_id="東京"))
    (tmp_path / "own.yaml").write_text("{name: 東京, columns: {id: {}}}", "utf-8")
    console = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for command in (["check", day], ["profile", day], ["contract", "save", tmp_path / "own.yaml"]):
        process = subprocess.run([*COMMAND, *command], capture_output=True, env=console)
        assert (process.returncode, rb"\u6771\u4eac" in process.stdout) == (0, True), process.stderr


def test_a_contract_with_windows_line_ends_is_the_same_contract(home):
    contract_file = ContractFile.find("kiosko")
    save_source(contract_file.load(), contract_file.text)
    path = home / "sources" / "kiosko" / "contract.yaml"
    text = ContractFile.from_path(path).text
    path.write_bytes(text.replace("\n", "\r\n").encode())
    save_source(contract_file.load(), ContractFile.from_path(path).text, expected_text=text)
    assert path.read_bytes() == text.encode()


def test_json_stays_valid_when_money_overflows(tmp_path):
    day = write_csv(
        tmp_path / "day.csv", [make_sale("A"), make_sale("B", quantity="9", unit_price="1e308")]
    )
    summary = json.loads(
        run_cli_subprocess("check", day, "--json").stdout, parse_constant=pytest.fail
    )
    assert (summary["quarantined"], summary["money"]["overcharged"]) == (1, 0)


def test_what_a_killed_process_left_is_removed_after_a_week(tmp_path):
    ages = {"kiosko-dq-temporary-old": 8, "kiosko-dq-temporary-new": 6, "kiosko-dq-reports": 8}
    for name, days in ages.items():
        write_csv(tmp_path / name / "rows.csv", make_sales(1))
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)
    run_cli_subprocess("runs", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert [(tmp_path / name).exists() for name in ages] == [False, True, True]


@pytest.mark.parametrize("directory", ["sources", "sources/kiosko", "decisions"])
def test_rules_that_may_not_be_read_are_not_replaced_by_others(home, directory):
    save_source(ContractFile.find("kiosko").load())
    (home / "decisions").mkdir()
    # Root reads everything, unless it gives that right up.
    drop_privileges = []
    if os.geteuid() == 0:
        drop_privileges = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    (home / directory).chmod(0)
    process = subprocess.run(
        [*drop_privileges, *COMMAND, "check", S04], capture_output=True, text=True
    )
    (home / directory).chmod(0o700)
    assert (process.returncode in (2, 4), process.stdout) == (True, "")
    assert str(home / directory) in process.stderr
    assert "cannot be read" in process.stderr
