"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from datetime import date
from pathlib import Path

import duckdb
import pytest

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS
from kiosko_dq.contract.serialization import parse_contract
from tests.sales import COMMAND, ROOT, S04, run_cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if find_code_blocks(page, language)]


def run_commands(page):
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        command, _, target = line.partition(" > ")
        program, *arguments = shlex.split(command)
        process = run_cli(*arguments)
        assert (program, process.returncode in (0, 3)) == ("kiosko-dq", True), process.stderr
        assert process.stdout
        if target:
            Path(target).write_text(process.stdout, "utf-8")


@pytest.fixture(autouse=True)
def sample_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list_pages_with("sh"))
def test_the_commands_run(page):
    run_commands(page)


@pytest.mark.parametrize("page", list_pages_with("python"))
def test_the_python_runs_with_its_assertions(page):
    exec("\n".join(find_code_blocks(page, "python")), {})


def test_the_sql_counts_each_accepted_order_once(home, monkeypatch):
    page = ROOT / "docs" / "team.md"
    run_commands(page)
    run_cli("check", "data/kiosko/orders_2026-08-15.csv", "--tolerance", "0.7", "--save")
    monkeypatch.chdir(home)
    # 7 orders for 17.40 on the 14th, and 9 for 27.65 on the 15th.
    all_sources_query, one_source_query = find_code_blocks(page, "sql")
    assert duckdb.connect().execute(all_sources_query).fetchall() == [("S04", 16, 45.05)]
    assert duckdb.connect().execute(one_source_query).fetchall() == [("S04", 16)]


def test_the_contract_reference_is_valid_and_complete():
    page = ROOT / "docs" / "contract.md"
    assert parse_contract(*find_code_blocks(page, "yaml")).model_fields_set == set(
        Contract.model_fields
    )
    assert all(f"`{rule}`" in page.read_text("utf-8") for rule in RULE_KINDS)


def test_the_nightly_job_fills_a_table_that_polars_reads(tmp_path):
    page = ROOT / "docs" / "warehouse.md"
    (crontab,) = find_code_blocks(page, "cron")
    *_, job = crontab.splitlines()[-1].split(maxsplit=5)
    # cron removes the backslash before a percent sign.
    job = job.replace(r"\%", "%").replace("/srv/", "./").replace("kiosko-dq", shlex.join(COMMAND))
    inbox = tmp_path / "inbox" / date.today().isoformat()
    inbox.mkdir(parents=True)
    shutil.copy(S04, inbox)
    subprocess.run(job, shell=True, check=True)
    variables = {}
    exec(*find_code_blocks(page, "py"), variables)
    assert variables["sales"]["dq_amount"].sum() == pytest.approx(17.40)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []
